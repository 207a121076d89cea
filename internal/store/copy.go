package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/manifest"
)

// Arrival is another store's hold whose blobs are here, and which is still to be committed.
type Arrival struct {
	// Image has all that the hold keeps, and all that the same holder kept here before.
	Image
	to, from *Store
	// hold is the newer of the two.
	hold Hold
}

// MoveBlobs stores and links those of the blobs that the target lacks.
type MoveBlobs func(context.Context, []ocispec.Descriptor) error

// Receive brings in the blobs of another store's hold. An attachment that is damaged there is left
// out and named in Damage.
func (s *Store) Receive(ctx context.Context, from *Store, theirs Hold, move MoveBlobs) (*Arrival, error) {
	ours, err := s.Held(ctx, theirs.Reference, theirs.Digest, theirs.Holder)
	if err != nil {
		return nil, err
	}
	holds := []Hold{theirs}
	if ours.Time.After(theirs.Time) {
		holds = []Hold{ours, theirs}
	} else if ours.Digest != "" {
		holds = []Hold{theirs, ours}
	}
	a := &Arrival{to: s, from: from, hold: unite(holds)}
	load := func(omitted []digest.Digest) (*manifest.Graph, error) { return a.load(ctx, theirs.Digest, omitted) }
	if a.hold.Omitted, err = omittedByAll(holds, load); err != nil {
		return nil, err
	}
	if a.Graph, err = load(a.hold.Omitted); err != nil {
		return nil, err
	}
	if err := move(ctx, a.Blobs); err != nil {
		return nil, err
	}
	attachments := slices.DeleteFunc(a.hold.Attachments, manifest.Attachment.IsList)
	err = a.attach(ctx, attachments, func(ctx context.Context, attachment manifest.Attachment) (*manifest.Graph, error) {
		graph, err := a.load(ctx, attachment.Digest, nil)
		if err != nil {
			return nil, err
		}
		return graph, move(ctx, graph.Blobs)
	})
	if err != nil {
		return nil, err
	}
	for _, kept := range ours.Attachments {
		if !kept.IsList() && !slices.ContainsFunc(a.Attached, func(attached Attached) bool { return attached.Attachment == kept }) {
			return nil, fmt.Errorf("neither store has all that the target's hold keeps: %w", a.Damage)
		}
	}
	return a, nil
}

// load reads manifests from whichever store has them.
func (a *Arrival) load(ctx context.Context, d digest.Digest, omitted []digest.Digest) (*manifest.Graph, error) {
	fetch := func(ctx context.Context, d digest.Digest) (*manifest.Manifest, error) {
		m, err := a.from.Manifest(ctx, a.hold.Reference, d)
		if Lacks(err) {
			if m, ourErr := a.to.Manifest(ctx, a.hold.Reference, d); !Lacks(ourErr) {
				return m, ourErr
			}
		}
		return m, err
	}
	root, err := fetch(ctx, d)
	if err != nil {
		return nil, err
	}
	return manifest.LoadPart(ctx, root, fetch, func(_ *manifest.Manifest, child ocispec.Descriptor) bool {
		return slices.Contains(omitted, child.Digest)
	})
}

// Commit is Store.Commit, except that the hold keeps its time, and the reference's own tag is
// written only if setTag says so. Repeating it writes nothing.
func (a *Arrival) Commit(ctx context.Context, setTag bool) error {
	return a.to.Write(ctx, func(ctx context.Context) error { return a.commit(ctx, setTag) })
}

func (a *Arrival) commit(ctx context.Context, setTag bool) error {
	s, ref, image, hold := a.to, a.hold.Reference, a.Image, a.hold
	contents, err := s.prepare(ctx, &hold, image)
	if err != nil {
		return err
	}
	if image.Root.Config == nil { // a lone image's platform is in its config, and cannot change
		if hold.Platforms, err = image.Platforms(nil); err != nil {
			return err
		}
	}
	if !setTag && ref.Digest == "" {
		delete(contents.Tags, ref.Tag)
	}
	if err := s.spareNewerTags(ctx, hold, contents.Tags); err != nil {
		return err
	}
	data, err := encode(hold)
	if err != nil {
		return err
	}
	return commitHold(ctx, s, hold, contents, func() error { return s.ensure(ctx, entry{holdKey(hold), data}) })
}

// spareNewerTags drops the tags of attachments that a newer hold of the repository has set.
func (s *Store) spareNewerTags(ctx context.Context, hold Hold, tags map[string]digest.Digest) error {
	current := map[string]digest.Digest{}
	for _, attachment := range hold.Attachments {
		if attachment.Tag == "" {
			continue
		}
		link, err := read(ctx, s.backend, tagKey(withTag(hold.Reference, attachment.Tag)))
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		} else if err == nil && digest.Digest(link) != tags[attachment.Tag] {
			current[attachment.Tag] = digest.Digest(link)
		}
	}
	if len(current) == 0 {
		return nil // spares the listing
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
