package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
)

// Incoming is a hold from another store whose blobs have been copied. Commit finishes the copy.
type Incoming struct {
	// Image is the union of what the hold keeps and what the same holder already keeps in the target.
	Image
	to   *Writer
	from *Store
	// hold is the newer of the source's and the target's, with the attachments and platforms of both.
	hold Hold
}

// CopyBlobs stores and links those of the blobs that the target does not have.
type CopyBlobs func(context.Context, []ocispec.Descriptor) error

// Receive merges another store's hold with the same holder's hold in this one, and calls copyBlobs for the
// blobs. An attachment that is damaged in the source is left out and named in Damage.
func (w *Writer) Receive(ctx context.Context, from *Store, theirs Hold, copyBlobs CopyBlobs) (*Incoming, error) {
	ours, err := w.store.Held(ctx, theirs.Reference, theirs.Digest, theirs.Holder)
	if err != nil {
		return nil, err
	}
	holds := []Hold{theirs}
	if ours.Time.After(theirs.Time) {
		holds = []Hold{ours, theirs}
	} else if ours.Digest != "" {
		holds = []Hold{theirs, ours}
	}
	in := &Incoming{to: w, from: from, hold: mergeAttachments(holds)}
	load := func(omitted []digest.Digest) (*manifest.Graph, error) { return in.load(ctx, theirs.Digest, omitted) }
	if in.hold.Omitted, err = omittedByAll(holds, load); err != nil {
		return nil, err
	}
	if in.Graph, err = load(in.hold.Omitted); err != nil {
		return nil, err
	}
	if err := copyBlobs(ctx, in.Blobs); err != nil {
		return nil, err
	}
	attachments := slices.DeleteFunc(in.hold.Attachments, manifest.Attachment.IsList)
	err = in.attach(ctx, attachments, func(ctx context.Context, attachment manifest.Attachment) (*manifest.Graph, error) {
		graph, err := in.load(ctx, attachment.Digest, nil)
		if err != nil {
			return nil, err
		}
		return graph, copyBlobs(ctx, graph.Blobs)
	})
	if err != nil {
		return nil, err
	}
	for _, kept := range ours.Attachments {
		if !kept.IsList() && !slices.ContainsFunc(in.Attached, func(attached Attached) bool { return attached.Attachment == kept }) {
			return nil, fmt.Errorf("neither store has all that the target's hold keeps: %w", in.Damage)
		}
	}
	return in, nil
}

// load reads a graph, each manifest from the source or else from the target.
func (in *Incoming) load(ctx context.Context, d digest.Digest, omitted []digest.Digest) (*manifest.Graph, error) {
	fetch := func(ctx context.Context, d digest.Digest) (*manifest.Manifest, error) {
		m, err := in.from.Manifest(ctx, in.hold.Reference, d)
		if Lacks(err) {
			if m, ourErr := in.to.store.Manifest(ctx, in.hold.Reference, d); !Lacks(ourErr) {
				return m, ourErr
			}
		}
		return m, err
	}
	return loadGraph(ctx, fetch, d, omitted)
}

// Commit is like Writer.Commit, except that the hold keeps its time, and the reference's own tag is
// written only if setTag is true. Repeating it writes nothing.
func (in *Incoming) Commit(ctx context.Context, setTag bool) error {
	c, err := in.to.newCommit(in.hold, in.Image)
	if err != nil {
		return err
	}
	if in.Root.Config == nil { // merging can add platforms only to an index
		if c.hold.Platforms, err = in.Platforms(nil); err != nil {
			return err
		}
	}
	if !setTag && c.hold.Reference.Digest == "" {
		delete(c.contents.Tags, c.hold.Reference.Tag)
	}
	if err := dropSupersededTags(ctx, in.to.store, c.hold, c.contents.Tags); err != nil {
		return err
	}
	data, err := objects.Encode(c.hold)
	if err != nil {
		return err
	}
	check := func() error { return c.checkBlobs(ctx) }
	return c.write(ctx, check, func() error { return in.to.lease.Ensure(ctx, objects.Entry{Key: c.hold.Key(), Data: data}) })
}

// dropSupersededTags removes from tags the attachment tags that a newer hold in the repository has pointed
// elsewhere, so that copying an old hold does not move them back.
func dropSupersededTags(ctx context.Context, s *Store, hold Hold, tags map[string]digest.Digest) error {
	current := map[string]digest.Digest{}
	for _, attachment := range hold.Attachments {
		if attachment.Tag == "" {
			continue
		}
		link, err := objects.Read(ctx, s.backend, layout.TagLink(layout.WithTag(hold.Reference, attachment.Tag)))
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		} else if err == nil && digest.Digest(link) != tags[attachment.Tag] {
			current[attachment.Tag] = digest.Digest(link)
		}
	}
	if len(current) == 0 {
		return nil // no need to list the holds
	}
	others, err := s.HoldsBeside(ctx, hold.Reference)
	if err != nil && !Lacks(err) {
		return err
	}
	for _, other := range others {
		for _, attachment := range other.Attachments {
			if other.Time.After(hold.Time) && current[attachment.Tag] == attachment.Digest {
				delete(tags, attachment.Tag)
			}
		}
	}
	return nil
}
