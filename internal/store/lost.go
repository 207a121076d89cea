package store

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
)

// HarmlessLoss names what else looks like a lost hold, for messages that report one.
const HarmlessLoss = "the cause may be harmless, since a forget by an earlier version looks the same, " +
	"as does a store that was copied without its modification times"

// LostImage is in the store with no hold, although nobody released it and no export of it was interrupted.
type LostImage struct {
	// Reference is zero if the repository has a long name, which only the hold could undo.
	Reference imageref.Ref
	Digest    digest.Digest

	repository *repositoryLinks
	link       manifestLink
}

// String is the reference and the digest, with the repository as stored if its own name is unknown.
func (l LostImage) String() string {
	switch {
	case !l.repository.named():
		return l.repository.name + "@" + l.Digest.String()
	case l.Reference.Digest != "":
		return l.Reference.String()
	}
	return l.Reference.String() + " " + l.Digest.String()
}

// mark is the one that a release of the image would have written.
func (l LostImage) mark() string {
	if l.link.tag != "" {
		return l.repository.id(l.link).referenceMark()
	}
	return l.repository.id(l.link).manifestMark()
}

// LostImages lists the images that have lost their holds, in order. It writes nothing.
func LostImages(ctx context.Context, s *Store) ([]LostImage, error) {
	a, err := auditHolds(ctx, s.backend)
	if err != nil {
		return nil, err
	}
	return a.lost, nil
}

// holdAudit compares a store's links with its holds, and with the records that explain a missing hold.
// It reads no hold, so a damaged one is not also taken for a lost one.
type holdAudit struct {
	backend      Backend
	repositories map[string]*repositoryLinks
	holds        map[string]imageID
	// held, released and interrupted are by the key of a release mark. The times are those of the newest
	// link that each record explains, since an image can be pruned and exported again by a program that
	// knows nothing of these records.
	held                  map[string]bool
	released, interrupted map[string]time.Time
	// marks has every release mark, the cancelled ones too.
	marks []string
	// heldImages counts references and digests, however many holders each has.
	heldImages int
	lost       []LostImage
}

// auditHolds reads in an order that is safe beside other processes: a release marks before it deletes
// a hold, and an export writes its hold before it empties its notice.
func auditHolds(ctx context.Context, backend Backend) (_ *holdAudit, err error) {
	a := &holdAudit{backend: backend, held: map[string]bool{}, released: map[string]time.Time{}, interrupted: map[string]time.Time{}}
	if a.repositories, err = scanLinks(ctx, backend, repositoriesPrefix); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{a.readTags, a.readNotices, a.readHolds, a.readMarks, a.findLost} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return a, nil
}

// readTags counts a tag's own link as part of its history, where the history lacks that digest.
func (a *holdAudit) readTags(ctx context.Context) error {
	var links []*manifestLink
	for _, r := range a.repositories {
		for i := range r.current {
			links = append(links, &r.current[i])
		}
	}
	err := inParallel(ctx, len(links), func(ctx context.Context, i int) error {
		data, err := read(ctx, a.backend, links[i].key)
		if Lacks(err) {
			return nil
		}
		links[i].digest = digest.Digest(data)
		return err
	})
	for _, r := range a.repositories {
		known := map[manifestLink]bool{}
		for _, link := range r.tags {
			known[manifestLink{tag: link.tag, digest: link.digest}] = true
		}
		for _, link := range r.current {
			if _, linked := r.manifests[link.digest]; linked && !known[manifestLink{tag: link.tag, digest: link.digest}] {
				r.tags = append(r.tags, link)
			}
		}
	}
	return err
}

func (a *holdAudit) readNotices(ctx context.Context) error {
	for object, err := range a.backend.Scan(ctx, commitNotices) {
		if err != nil {
			return err
		}
		if object.Size == 0 || !commitNoticeShape.MatchString(object.Key) {
			continue
		}
		data, err := read(ctx, a.backend, object.Key)
		if err != nil && !Lacks(err) {
			return err
		}
		var manifests []digest.Digest
		if json.Unmarshal(data, &manifests) != nil {
			continue // emptied or deleted meanwhile
		}
		name := strings.TrimPrefix(object.Key, commitNotices)
		marks := []string{releasedPrefix + name}
		for _, d := range manifests {
			if d.Validate() == nil {
				marks = append(marks, imageID{repositoryHash: name[:40], digest: d}.manifestMark())
			}
		}
		for _, mark := range marks {
			if until := object.Modified.Add(commitLife); until.After(a.interrupted[mark]) {
				a.interrupted[mark] = until
			}
		}
	}
	return nil
}

func (a *holdAudit) readHolds(ctx context.Context) (err error) {
	a.holds, err = listHoldKeys(ctx, a.backend, holdsPrefix)
	for _, id := range a.holds {
		if !a.held[id.referenceMark()] {
			a.heldImages++
		}
		a.held[id.referenceMark()] = true
		a.held[id.manifestMark()] = true
	}
	return err
}

func (a *holdAudit) readMarks(ctx context.Context) error {
	for object, err := range a.backend.Scan(ctx, releasedPrefix) {
		if err != nil {
			return err
		}
		if !releaseMarkShape.MatchString(object.Key) {
			continue
		}
		a.marks = append(a.marks, object.Key)
		if object.Size == 0 {
			a.released[object.Key] = object.Modified
		}
	}
	return nil
}

func (a *holdAudit) isReleased(mark string, link manifestLink) bool {
	at, marked := a.released[mark]
	return marked && !link.written.After(at)
}

// explains reports whether a link has a hold, or a reason to have none.
func (a *holdAudit) explains(mark string, link manifestLink) bool {
	until, interrupted := a.interrupted[mark]
	return a.held[mark] || a.isReleased(mark, link) || interrupted && !link.written.After(until)
}

func (a *holdAudit) findLost(ctx context.Context) error {
	repositories := slices.Collect(maps.Values(a.repositories))
	found := make([][]LostImage, len(repositories))
	err := inParallel(ctx, len(repositories), func(ctx context.Context, i int) (err error) {
		found[i], err = a.lostIn(ctx, repositories[i])
		return err
	})
	if err != nil {
		return err
	}
	// A prune may have deleted a link, and then its mark, since the link was listed.
	suspects := slices.Concat(found...)
	var links []string
	for _, image := range suspects {
		links = append(links, image.link.key)
	}
	present, err := sizesOf(ctx, a.backend, links)
	for _, image := range suspects {
		if _, linked := present[image.link.key]; linked {
			a.lost = append(a.lost, image)
		}
	}
	slices.SortFunc(a.lost, func(x, y LostImage) int { return cmp.Compare(x.String(), y.String()) })
	return err
}
