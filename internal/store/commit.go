package store

import (
	"context"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
)

// SetTag points ref's tag at a manifest of its repository, and adds that to the tag's history.
func (w *Writer) SetTag(ctx context.Context, ref imageref.Ref, d digest.Digest) error {
	return w.lease.Ensure(ctx, objects.TagLinks(ref, d)...)
}

// notReleased is the content that cancels a release mark. A writer may have no right to delete the mark.
const notReleased = "held again\n"

// Commit finishes an image whose blobs are stored and linked. It writes the manifests, the tags and last
// the hold, so that a crash leaves no dangling link. The new hold replaces the one that Store.Held
// returns, so the image must include everything that the old hold keeps.
func (w *Writer) Commit(ctx context.Context, ref imageref.Ref, image Image, holder string) (Hold, error) {
	hold := Hold{Reference: ref, Digest: image.Root.Digest, Holder: holder, Public: image.Public}
	contents, err := w.prepare(ctx, &hold, image)
	if err != nil {
		return Hold{}, err
	}
	hold.Platforms, err = image.Platforms(func(config ocispec.Descriptor) (io.ReadCloser, error) { return w.store.OpenBlob(ctx, config) })
	if err != nil {
		return Hold{}, err
	}
	err = w.commit(ctx, hold, contents, func() error {
		hold.Time = time.Now().UTC()
		data, err := objects.Encode(hold)
		if err != nil {
			return err
		}
		return w.lease.Put(ctx, hold.Key(), data)
	})
	if err != nil {
		return Hold{}, err
	}
	return hold, nil
}

// prepare fills in the fields of hold that describe the image, and returns what the hold will keep.
func (w *Writer) prepare(ctx context.Context, hold *Hold, image Image) (Contents, error) {
	lists, err := referrerLists(image.Attached)
	if err != nil {
		return Contents{}, err
	}
	image.Attached = slices.Concat(image.Attached, lists)
	contents := image.Contents(hold.Reference)
	hold.Size = contents.Size()
	hold.Omitted = image.Omitted
	hold.Attachments = nil
	for _, attached := range image.Attached {
		hold.Attachments = append(hold.Attachments, attached.Attachment)
	}
	// An export can take long, and the store may have been emptied since its first blob was written.
	return contents, w.store.CheckBlobs(ctx, hold.Reference, contents.Blobs)
}

// referrerLists builds the index that goes under each subject's fallback tag. A stock registry has no
// other way to show referrers.
func referrerLists(attached []Attached) (lists []Attached, err error) {
	referrers := map[digest.Digest][]*manifest.Manifest{}
	for _, a := range attached {
		if a.Tag == "" {
			referrers[a.Subject] = append(referrers[a.Subject], a.Root)
		}
	}
	for _, subject := range slices.Sorted(maps.Keys(referrers)) {
		list, err := manifest.ListReferrers(referrers[subject])
		if err != nil {
			return nil, err
		}
		lists = append(lists, Attached{manifest.Attachment{Subject: subject, Digest: list.Digest, Tag: manifest.FallbackTag(subject)}, manifest.Alone(list)})
	}
	return lists, nil
}

// commit writes a hold's manifests and tags, and then calls putHold.
//
// It also maintains the two records that tell why an image has links but no hold. A commit notice lists
// the manifests while they are being linked, so that an interrupted export does not look like a lost
// image. Release marks are cancelled once the hold exists, so that a later loss does not look like a
// release. For an image that is already held, it writes neither.
func (w *Writer) commit(ctx context.Context, hold Hold, contents Contents, putHold func() error) error {
	id := hold.ID()
	sizes, err := objects.Sizes(ctx, w.store.backend, append(id.ReleaseMarks(), id.CommitNotice(), layout.Blob(hold.Digest)))
	if err != nil {
		return err
	}
	addsLink := true // a manifest that is not stored cannot be linked yet
	if _, stored := sizes[layout.Blob(hold.Digest)]; stored {
		if addsLink, err = w.needsLink(ctx, hold, contents); err != nil {
			return err
		}
	}
	if addsLink {
		if err := w.putCommitNotice(ctx, id, contents); err != nil {
			return err
		}
	}
	if err := w.putManifests(ctx, hold.Reference, contents.Manifests); err != nil {
		return err
	}
	if err := w.putTags(ctx, hold.Reference, contents.Tags); err != nil {
		return err
	}
	if err := putHold(); err != nil {
		return err
	}
	// The image is held now, so finish the records even if ctx ends.
	ctx = context.WithoutCancel(ctx)
	for _, mark := range id.ReleaseMarks() {
		if size, found := sizes[mark]; found && size == 0 {
			if err := w.lease.Put(ctx, mark, []byte(notReleased)); err != nil {
				return err
			}
		}
	}
	if addsLink || sizes[id.CommitNotice()] > 0 {
		return w.lease.Clear(ctx, id.CommitNotice())
	}
	return nil
}

// needsLink reports whether the link of the image's top manifest, or its entry in the tag's history, is
// missing.
func (w *Writer) needsLink(ctx context.Context, hold Hold, contents Contents) (bool, error) {
	links := []string{layout.ManifestLink(hold.Reference, hold.Digest)}
	if hold.Reference.Digest == "" && contents.Tags[hold.Reference.Tag] != "" {
		links = append(links, layout.TagHistoryLink(hold.Reference, hold.Digest))
	}
	found, err := objects.Sizes(ctx, w.store.backend, links)
	return len(found) < len(links), err
}

func (w *Writer) putCommitNotice(ctx context.Context, id layout.ImageID, contents Contents) error {
	var manifests []digest.Digest
	for _, m := range contents.Manifests {
		manifests = append(manifests, m.Digest)
	}
	data, err := objects.Encode(manifests)
	if err != nil {
		return err
	}
	return w.lease.Put(ctx, id.CommitNotice(), data)
}

// putManifests writes manifests in parallel rounds, each manifest in a later round than its children.
func (w *Writer) putManifests(ctx context.Context, ref imageref.Ref, childrenFirst []*manifest.Manifest) error {
	var rounds [][]*manifest.Manifest
	roundAfter := map[digest.Digest]int{}
	for _, m := range childrenFirst {
		round := 0
		for _, child := range m.Children {
			round = max(round, roundAfter[child.Digest])
		}
		if round == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[round] = append(rounds[round], m)
		roundAfter[m.Digest] = round + 1
	}
	for _, round := range rounds {
		err := objects.Parallel(ctx, len(round), func(ctx context.Context, i int) error {
			m := round[i]
			return w.lease.Ensure(ctx, objects.Entry{Key: layout.Blob(m.Digest), Data: m.Body}, objects.Link(layout.ManifestLink(ref, m.Digest), m.Digest))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) putTags(ctx context.Context, ref imageref.Ref, tags map[string]digest.Digest) error {
	names := slices.Collect(maps.Keys(tags))
	return objects.Parallel(ctx, len(names), func(ctx context.Context, i int) error {
		return w.SetTag(ctx, layout.WithTag(ref, names[i]), tags[names[i]])
	})
}
