package store

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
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
	c, err := w.newCommit(Hold{Reference: ref, Digest: image.Root.Digest, Holder: holder, Public: image.Public}, image)
	if err != nil {
		return Hold{}, err
	}
	var platforms []string
	check := func() error {
		return atOnce(func() error { return c.checkBlobs(ctx) }, func() (err error) {
			platforms, err = image.Platforms(func(config ocispec.Descriptor) (io.ReadCloser, error) { return w.store.OpenBlob(ctx, config) })
			return err
		})
	}
	err = c.write(ctx, check, func() error {
		c.hold.Platforms, c.hold.Time = platforms, time.Now().UTC()
		data, err := objects.Encode(c.hold)
		if err != nil {
			return err
		}
		return w.lease.Put(ctx, c.hold.Key(), data)
	})
	if err != nil {
		return Hold{}, err
	}
	return c.hold, nil
}

// atOnce runs two functions concurrently. If both fail, it returns the error of the first.
func atOnce(first, second func() error) error {
	secondErr := make(chan error, 1)
	go func() { secondErr <- second() }()
	return cmp.Or(first(), <-secondErr)
}

// commit is the writing of one hold, with its manifests and tags.
type commit struct {
	writer   *Writer
	hold     Hold
	contents Contents

	// isNew is set if the top manifest was found missing under this lease. It and its links are then written without
	// a look at them. A release mark needs no cancelling either, since the links will be newer.
	isNew bool
	// addsLink is set if the top manifest's link, or its entry in the tag's history, is missing.
	addsLink bool
	// records has the size of the image's commit notice and release marks, where they exist.
	records map[string]int64
}

// newCommit fills in the fields of hold that describe the image.
func (w *Writer) newCommit(hold Hold, image Image) (*commit, error) {
	lists, err := referrerLists(image.Attached)
	if err != nil {
		return nil, err
	}
	image.Attached = slices.Concat(image.Attached, lists)
	contents := image.Contents(hold.Reference)
	hold.Size = contents.Size()
	hold.Omitted = image.Omitted
	hold.Incomplete = len(image.Omitted) > 0 && (hold.Incomplete || image.Incomplete || len(image.Missing) > 0)
	hold.Attachments = nil
	for _, attached := range image.Attached {
		hold.Attachments = append(hold.Attachments, attached.Attachment)
	}
	return &commit{writer: w, hold: hold, contents: contents, isNew: image.New, addsLink: image.New}, nil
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

// checkBlobs makes sure that the store still has the blobs.
func (c *commit) checkBlobs(ctx context.Context) error {
	return c.writer.checkBlobs(ctx, c.hold.Reference, c.contents.Blobs)
}

// findRecords finds out which of the links and records exist.
func (c *commit) findRecords(ctx context.Context) (err error) {
	b, ref, id := c.writer.store.backend, c.hold.Reference, c.hold.ID()
	if _, err := b.Size(ctx, layout.Blob(c.hold.Digest)); errors.Is(err, ErrNotFound) {
		c.isNew, c.addsLink = true, true
		return nil
	} else if err != nil {
		return err
	}
	links := []string{layout.ManifestLink(ref, c.hold.Digest)}
	if ref.Digest == "" && c.contents.Tags[ref.Tag] != "" {
		links = append(links, layout.TagHistoryLink(ref, c.hold.Digest))
	}
	c.records, err = objects.Sizes(ctx, b, slices.Concat(links, id.ReleaseMarks(), []string{id.CommitNotice()}))
	c.addsLink = slices.ContainsFunc(links, func(link string) bool {
		_, found := c.records[link]
		return !found
	})
	return err
}

// write writes the manifests and tags, and then calls putHold. It links nothing unless check passes.
//
// It also maintains the two records that tell why an image has links but no hold. A commit notice lists
// the manifests while they are being linked, so that an interrupted export does not look like a lost
// image. Release marks are cancelled once the hold exists, so that a later loss does not look like a
// release. For an image that is already held, it writes neither.
func (c *commit) write(ctx context.Context, check, putHold func() error) error {
	// A new image needs no look at its records, so its check can run beside its first writes.
	mayLink := func() error { return atOnce(check, func() error { return c.putNotice(ctx) }) }
	if !c.isNew {
		if err := atOnce(check, func() error { return c.findRecords(ctx) }); err != nil {
			return err
		}
		mayLink = func() error { return c.putNotice(ctx) }
	}
	if err := c.putManifests(ctx, mayLink); err != nil {
		return err
	}
	if err := c.putTags(ctx); err != nil {
		return err
	}
	if err := putHold(); err != nil {
		return err
	}
	// The image is held now, so finish the records even if ctx ends.
	ctx = context.WithoutCancel(ctx)
	id := c.hold.ID()
	for _, mark := range id.ReleaseMarks() {
		if size, found := c.records[mark]; found && size == 0 {
			if err := c.writer.lease.Put(ctx, mark, []byte(notReleased)); err != nil {
				return err
			}
		}
	}
	if c.addsLink || c.records[id.CommitNotice()] > 0 {
		return c.writer.lease.Clear(ctx, id.CommitNotice())
	}
	return nil
}

func (c *commit) putNotice(ctx context.Context) error {
	if !c.addsLink {
		return nil
	}
	var manifests []digest.Digest
	for _, m := range c.contents.Manifests {
		manifests = append(manifests, m.Digest)
	}
	data, err := objects.Encode(manifests)
	if err != nil {
		return err
	}
	return c.writer.lease.Put(ctx, c.hold.ID().CommitNotice(), data)
}

// putManifests writes the manifests in parallel rounds, and meanwhile calls mayLink. Only their links wait for its answer.
func (c *commit) putManifests(ctx context.Context, mayLink func() error) error {
	var refusal error
	answered := make(chan struct{})
	ask := func() error {
		defer close(answered)
		refusal = mayLink()
		return refusal
	}
	put := func(ctx context.Context, key string, data []byte) error {
		if !strings.HasPrefix(key, layout.BlobsPrefix) {
			if <-answered; refusal != nil {
				return refusal
			}
		}
		return c.writer.lease.Put(ctx, key, data)
	}
	return atOnce(ask, func() error {
		for _, round := range inRounds(c.contents.Manifests) {
			err := objects.Parallel(ctx, len(round), func(ctx context.Context, i int) error {
				m := round[i]
				content := objects.Entry{Key: layout.Blob(m.Digest), Data: m.Body}
				return c.ensure(ctx, m.Digest, put, content, objects.Link(layout.ManifestLink(c.hold.Reference, m.Digest), m.Digest))
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// inRounds puts each manifest in a later round than its children.
func inRounds(childrenFirst []*manifest.Manifest) (rounds [][]*manifest.Manifest) {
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
	return rounds
}

func (c *commit) putTags(ctx context.Context) error {
	names := slices.Collect(maps.Keys(c.contents.Tags))
	return objects.Parallel(ctx, len(names), func(ctx context.Context, i int) error {
		d := c.contents.Tags[names[i]]
		return c.ensure(ctx, d, c.writer.lease.Put, objects.TagLinks(layout.WithTag(c.hold.Reference, names[i]), d)...)
	})
}

// ensure is objects.Ensure for the entries of the manifest d. It does not look for those of a new top manifest.
func (c *commit) ensure(ctx context.Context, d digest.Digest, put objects.PutFunc, entries ...objects.Entry) error {
	if c.isNew && d == c.hold.Digest {
		return objects.PutInOrder(ctx, put, entries...)
	}
	return objects.Ensure(ctx, c.writer.store.backend, put, entries...)
}
