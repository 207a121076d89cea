// Package recovery finds the images and snapshots that have lost their holds, for example to a bucket's
// lifecycle rule, and writes those holds again.
package recovery

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
	"github.com/imagevault/imagevault/internal/store/internal/scan"
)

// HarmlessLossHint ends a message about lost holds. It names the harmless causes that look the same.
const HarmlessLossHint = "the cause may be harmless, since a forget by an earlier version looks the same, " +
	"as does a store that was copied without its modification times, or a forget in a full store"

// maxCommitDuration is how long after its commit notice an export may still write a link.
const maxCommitDuration = time.Hour

// LostImage is an image that has links but no hold, although nobody released it and no export of it was
// interrupted.
type LostImage struct {
	// Reference is zero if the repository has a long name, which only the hold could resolve.
	Reference imageref.Ref
	Digest    digest.Digest

	repository *scan.Repository
	link       scan.Link
}

// String returns the reference and the digest. If the repository's original name is unknown, it uses the
// stored one.
func (l LostImage) String() string {
	switch {
	case !l.repository.Named():
		return l.repository.Name + "@" + l.Digest.String()
	case l.Reference.Digest != "":
		return l.Reference.String()
	}
	return l.Reference.String() + " " + l.Digest.String()
}

// Mark returns the release mark that releasing the image would have written.
func (l LostImage) Mark() string {
	if l.link.Tag != "" {
		return l.repository.ID(l.link).ReferenceMark()
	}
	return l.repository.ID(l.link).ManifestMark()
}

// LostImages returns the images that have lost their holds, sorted. It writes nothing.
func LostImages(ctx context.Context, s *store.Store) ([]LostImage, error) {
	a, err := RunAudit(ctx, s)
	if err != nil {
		return nil, err
	}
	return a.Lost, nil
}

// Audit is the result of comparing a store's links with its holds, and with the release marks and commit
// notices that explain a missing hold. It reads no hold, so a damaged one does not also count as lost.
type Audit struct {
	// Lost are the images that have lost their holds, sorted.
	Lost []LostImage
	// HeldImages counts the held pairs of reference and digest, however many holders each has.
	HeldImages int
	// Marks has the key of every release mark, including the cancelled ones.
	Marks []string

	store        *store.Store
	repositories map[string]*scan.Repository
	holds        map[string]layout.ImageID
	// held, released and interrupted are indexed by the key of a release mark. Each time is that of the
	// newest link that the record explains. A newer link may come from an export by an older version,
	// which does not update these records.
	held, unwritten       map[string]bool
	released, interrupted map[string]time.Time
}

// RunAudit audits a store and writes nothing. It needs no lease, because of the order in which it reads:
// commit notices, holds, and then release marks. A release writes its mark before it deletes the hold,
// and an export writes its hold before it ends its commit notice.
//
// The unwritten release marks are those that the caller found no room for. They count as present.
func RunAudit(ctx context.Context, s *store.Store, unwritten ...string) (_ *Audit, err error) {
	a := &Audit{store: s, held: map[string]bool{}, released: map[string]time.Time{}, interrupted: map[string]time.Time{}}
	a.unwritten = map[string]bool{}
	for _, mark := range unwritten {
		a.unwritten[mark] = true
	}
	if a.repositories, err = scan.Repositories(ctx, s.Backend(), layout.RepositoriesPrefix); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{a.readTags, a.readNotices, a.readHolds, a.readMarks, a.findLost} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return a, nil
}

// readTags reads the digest of each tag, and adds it to the tag's history if it is missing there.
func (a *Audit) readTags(ctx context.Context) error {
	var links []*scan.Link
	for _, r := range a.repositories {
		for i := range r.Tags {
			links = append(links, &r.Tags[i])
		}
	}
	err := objects.Parallel(ctx, len(links), func(ctx context.Context, i int) error {
		data, err := objects.Read(ctx, a.store.Backend(), links[i].Key)
		if store.Lacks(err) {
			return nil
		}
		links[i].Digest = digest.Digest(data)
		return err
	})
	for _, r := range a.repositories {
		known := map[scan.Link]bool{}
		for _, link := range r.History {
			known[scan.Link{Tag: link.Tag, Digest: link.Digest}] = true
		}
		for _, link := range r.Tags {
			if _, linked := r.Manifests[link.Digest]; linked && !known[scan.Link{Tag: link.Tag, Digest: link.Digest}] {
				r.History = append(r.History, link)
			}
		}
	}
	return err
}

// Tagged returns the content of each tag's current link, by its key.
func (a *Audit) Tagged() map[string]digest.Digest {
	tagged := map[string]digest.Digest{}
	for _, r := range a.repositories {
		for _, link := range r.Tags {
			tagged[link.Key] = link.Digest
		}
	}
	return tagged
}

func (a *Audit) readNotices(ctx context.Context) error {
	for object, err := range a.store.Backend().Scan(ctx, layout.CommitNoticesPrefix) {
		if err != nil {
			return err
		}
		referenceMark, isNotice := layout.ParseCommitNotice(object.Key)
		if object.Size == 0 || !isNotice {
			continue
		}
		data, err := objects.Read(ctx, a.store.Backend(), object.Key)
		if err != nil && !store.Lacks(err) {
			return err
		}
		var manifests []digest.Digest
		if json.Unmarshal(data, &manifests) != nil {
			continue // emptied or deleted meanwhile
		}
		marks := []string{referenceMark}
		for _, d := range manifests {
			if d.Validate() == nil {
				marks = append(marks, layout.ImageID{RepositoryHash: layout.MarkRepository(referenceMark), Digest: d}.ManifestMark())
			}
		}
		for _, mark := range marks {
			if until := object.Modified.Add(maxCommitDuration); until.After(a.interrupted[mark]) {
				a.interrupted[mark] = until
			}
		}
	}
	return nil
}

func (a *Audit) readHolds(ctx context.Context) (err error) {
	a.holds, err = scan.Holds(ctx, a.store.Backend(), layout.HoldsPrefix)
	for _, id := range a.holds {
		if !a.held[id.ReferenceMark()] {
			a.HeldImages++
		}
		a.held[id.ReferenceMark()] = true
		a.held[id.ManifestMark()] = true
	}
	return err
}

func (a *Audit) readMarks(ctx context.Context) error {
	for object, err := range a.store.Backend().Scan(ctx, layout.ReleaseMarksPrefix) {
		if err != nil {
			return err
		}
		if !layout.IsReleaseMark(object.Key) {
			continue
		}
		a.Marks = append(a.Marks, object.Key)
		if object.Size == 0 {
			a.released[object.Key] = object.Modified
		}
	}
	return nil
}

func (a *Audit) isReleased(mark string, link scan.Link) bool {
	at, marked := a.released[mark]
	return marked && !link.Written.After(at)
}

// explains reports whether a link is held, was released, or belongs to an interrupted export.
func (a *Audit) explains(mark string, link scan.Link) bool {
	until, interrupted := a.interrupted[mark]
	return a.held[mark] || a.unwritten[mark] || a.isReleased(mark, link) || interrupted && !link.Written.After(until)
}

func (a *Audit) findLost(ctx context.Context) error {
	repositories := slices.Collect(maps.Values(a.repositories))
	found := make([][]LostImage, len(repositories))
	err := objects.Parallel(ctx, len(repositories), func(ctx context.Context, i int) (err error) {
		found[i], err = a.lostIn(ctx, repositories[i])
		return err
	})
	if err != nil {
		return err
	}
	// Check the links again: since they were listed, a prune may have deleted one and then its mark.
	suspects := slices.Concat(found...)
	var links []string
	for _, image := range suspects {
		links = append(links, image.link.Key)
	}
	present, err := objects.Sizes(ctx, a.store.Backend(), links)
	for _, image := range suspects {
		if _, linked := present[image.link.Key]; linked {
			a.Lost = append(a.Lost, image)
		}
	}
	slices.SortFunc(a.Lost, func(x, y LostImage) int { return cmp.Compare(x.String(), y.String()) })
	return err
}

// MissingMarks returns the release marks that must be written before a prune deletes the given manifest
// links: those of the lost images, and of each such manifest that is not marked yet.
func (a *Audit) MissingMarks(unlinked map[string]bool) []string {
	var marks []string
	for _, image := range a.Lost {
		marks = append(marks, image.Mark())
	}
	for _, repository := range a.repositories {
		for _, link := range repository.Manifests {
			if mark := repository.ID(link).ManifestMark(); unlinked[link.Key] && !a.isReleased(mark, link) {
				marks = append(marks, mark)
			}
		}
	}
	slices.Sort(marks)
	return slices.Compact(marks)
}

// LostBlobs returns the digests of the lost images' manifests and blobs.
func (a *Audit) LostBlobs(ctx context.Context) (map[digest.Digest]bool, error) {
	var roots []digest.Digest
	for _, image := range a.Lost {
		roots = append(roots, image.Digest)
	}
	return Contents(ctx, a.store.Backend(), roots)
}

// Contents returns the digests of some manifests and of all that they refer to, as far as that can be read.
func Contents(ctx context.Context, b backend.Backend, roots []digest.Digest) (map[digest.Digest]bool, error) {
	manifests := map[digest.Digest]bool{}
	blobs := map[digest.Digest]bool{}
	_, err := walkManifests(ctx, b, roots, manifests, func(_ digest.Digest, m *manifest.Manifest) (children []digest.Digest) {
		for _, blob := range m.Blobs {
			blobs[blob.Digest] = true
		}
		for _, child := range m.Children {
			children = append(children, child.Digest)
		}
		return children
	})
	maps.Copy(blobs, manifests)
	return blobs, err
}

// attachmentTag matches cosign's tags and the fallback tag of the referrers API.
var attachmentTag = regexp.MustCompile(`^\w+-[0-9a-f]{64}(\.sig|\.att|\.sbom)?$`)

// lostIn returns the lost images of one repository: first the unexplained digests of tags, and then the
// unexplained manifests that are not part of another image.
func (a *Audit) lostIn(ctx context.Context, r *scan.Repository) (lost []LostImage, _ error) {
	accounted := map[digest.Digest]bool{}
	for _, link := range r.History {
		switch {
		case attachmentTag.MatchString(link.Tag):
			accounted[link.Digest] = true
		case r.Named() && !a.explains(r.ID(link).ReferenceMark(), link):
			accounted[link.Digest] = true
			lost = append(lost, LostImage{layout.WithTag(r.Ref, link.Tag), link.Digest, r, link})
		case r.Manifests[link.Digest].Key == "":
			accounted[link.Digest] = true // its own link is missing, but its children still belong to it
		}
	}
	suspects := map[digest.Digest]bool{}
	for d, link := range r.Manifests {
		if accounted[d] || a.explains(r.ID(link).ManifestMark(), link) {
			accounted[d] = true
		} else {
			suspects[d] = true
		}
	}
	if err := a.dropParts(ctx, slices.Collect(maps.Keys(accounted)), suspects); err != nil {
		return nil, err
	}
	for d := range suspects {
		image := LostImage{Digest: d, repository: r, link: r.Manifests[d]}
		if r.Named() {
			image.Reference = r.Ref.At(d)
		}
		lost = append(lost, image)
	}
	return lost, nil
}

// dropParts removes from suspects the manifests that are a child or an attachment of another. It reads
// each manifest at most once.
func (a *Audit) dropParts(ctx context.Context, accounted []digest.Digest, suspects map[digest.Digest]bool) error {
	if len(suspects) == 0 {
		return nil
	}
	seen := map[digest.Digest]bool{}
	visit := func(d digest.Digest, m *manifest.Manifest) (indexes []digest.Digest) {
		if isAttachment(m) {
			delete(suspects, d)
		}
		for _, child := range m.Children {
			delete(suspects, child.Digest)
			if child.MediaType != ocispec.MediaTypeImageManifest && !strings.HasSuffix(child.MediaType, ".manifest.v2+json") {
				indexes = append(indexes, child.Digest)
			}
		}
		return indexes
	}
	unreadable, err := walkManifests(ctx, a.store.Backend(), accounted, seen, visit)
	if unreadable {
		clear(suspects) // any of them may be a child of the manifest that cannot be read
	}
	if err == nil {
		_, err = walkManifests(ctx, a.store.Backend(), slices.Collect(maps.Keys(suspects)), seen, visit)
	}
	return err
}

// walkManifests reads manifests breadth first, starting with level and skipping those in seen. Each visit
// returns the digests to read next. Missing and damaged manifests are skipped, and unreadable says whether
// there was one in the first level.
func walkManifests(ctx context.Context, b backend.Backend, level []digest.Digest, seen map[digest.Digest]bool,
	visit func(digest.Digest, *manifest.Manifest) []digest.Digest) (unreadable bool, _ error) {
	for first := true; len(level) > 0; first = false {
		level = slices.DeleteFunc(level, func(d digest.Digest) bool {
			again := seen[d]
			seen[d] = true
			return again
		})
		var next []digest.Digest
		for batch := range slices.Chunk(level, 4*objects.Concurrency) { // bounds the manifests in memory
			found := make([]*manifest.Manifest, len(batch))
			err := objects.Parallel(ctx, len(batch), func(ctx context.Context, i int) error {
				body, err := objects.Read(ctx, b, layout.Blob(batch[i]))
				if err != nil && !store.Lacks(err) {
					return err
				}
				found[i], _ = manifest.Parse(batch[i], body)
				return nil
			})
			if err != nil {
				return false, err
			}
			for i, m := range found {
				if m != nil {
					next = append(next, visit(batch[i], m)...)
				} else if first {
					unreadable = true
				}
			}
		}
		level = next
	}
	return unreadable, nil
}

// isAttachment recognises an attachment by its content, for those that have no tag: a referrer, a list of
// referrers, or a superseded cosign signature or attestation.
func isAttachment(m *manifest.Manifest) bool {
	var fields struct{ Subject *ocispec.Descriptor }
	if json.Unmarshal(m.Body, &fields) == nil && fields.Subject != nil {
		return true
	}
	isReferrer := func(child ocispec.Descriptor) bool { return child.Platform == nil && child.ArtifactType != "" }
	isCosign := func(blob ocispec.Descriptor) bool {
		return strings.HasPrefix(blob.MediaType, "application/vnd.dev.cosign.") || strings.HasPrefix(blob.MediaType, "application/vnd.dsse.")
	}
	return slices.ContainsFunc(m.Children, isReferrer) || slices.ContainsFunc(m.Blobs, isCosign)
}
