package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
)

// Image is the kept part of a manifest graph, and what is attached to it.
type Image struct {
	*manifest.Graph
	// Attached has no lists of referrers, which Commit makes. Of those that share a tag, the newest is first.
	Attached []Attached
	// Public says that anyone could pull the image. Find takes the newest hold's word.
	Public bool
	// Damage names the attachments that Find left out, so that they do not cost the image itself.
	Damage error
}

// Attached is an attachment with its content.
type Attached struct {
	manifest.Attachment
	*manifest.Graph
}

// Contents is all that a hold keeps in its repository, each thing once.
type Contents struct {
	// Manifests has children before their parents.
	Manifests []*manifest.Manifest
	Blobs     []ocispec.Descriptor
	// Tags is what this hold wrote. A later export may have moved a tag on.
	Tags map[string]digest.Digest
}

// Reach reads the manifests of a hold and returns all that it keeps, without looking at the blobs.
// With an error for which Lacks is true the contents are incomplete, and must not drive a deletion.
func (s *Store) Reach(ctx context.Context, hold Hold) (Contents, error) {
	graph, err := s.graph(ctx, hold.Reference, hold.Digest, hold.Omitted)
	if err != nil {
		return Contents{}, err
	}
	image := Image{Graph: graph}
	err = image.attach(ctx, hold.Attachments, func(ctx context.Context, a manifest.Attachment) (*manifest.Graph, error) {
		if !a.IsList() {
			return s.graph(ctx, hold.Reference, a.Digest, nil)
		}
		// With its children, a list may be over the limits of one graph.
		list, err := s.Manifest(ctx, hold.Reference, a.Digest)
		return manifest.Alone(list), err
	})
	if err != nil {
		return Contents{}, err
	}
	return image.Contents(hold.Reference), image.Damage
}

// Contents flattens the image as a reference names it.
func (i Image) Contents(ref imageref.Ref) Contents {
	c := Contents{Manifests: i.Manifests(), Blobs: slices.Clone(i.Blobs), Tags: map[string]digest.Digest{}}
	for _, attached := range i.Attached {
		c.Manifests, c.Blobs = append(c.Manifests, attached.Manifests()...), append(c.Blobs, attached.Blobs...)
		if attached.Tag != "" && c.Tags[attached.Tag] == "" {
			c.Tags[attached.Tag] = attached.Digest
		}
	}
	// Beside a digest, a tag is only a remark: it must not change what the plain tag means.
	if ref.Digest == "" {
		c.Tags[ref.Tag] = i.Root.Digest
	}
	c.Manifests = distinct(c.Manifests, func(m *manifest.Manifest) digest.Digest { return m.Digest })
	c.Blobs = distinct(c.Blobs, func(blob ocispec.Descriptor) digest.Digest { return blob.Digest })
	return c
}

// Size is the sum of the manifests and blobs.
func (c Contents) Size() (size int64) {
	for _, m := range c.Manifests {
		size += int64(len(m.Body))
	}
	for _, blob := range c.Blobs {
		size += blob.Size
	}
	return size
}

// findAttached adds the candidates that are about the image, then those about these, and so on.
func (s *Store) findAttached(ctx context.Context, ref imageref.Ref, image *Image, candidates []manifest.Attachment) error {
	load := func(ctx context.Context, a manifest.Attachment) (*manifest.Graph, error) {
		graph, err := s.graph(ctx, ref, a.Digest, nil)
		if err != nil {
			return nil, err
		}
		return graph, s.checkBlobs(ctx, ref, graph.Blobs)
	}
	for {
		var about, rest []manifest.Attachment
		subjects := image.Contents(ref).Manifests
		for _, a := range candidates {
			if !a.IsList() && slices.ContainsFunc(subjects, func(m *manifest.Manifest) bool { return m.Digest == a.Subject }) {
				about = append(about, a)
			} else {
				rest = append(rest, a)
			}
		}
		if err := image.attach(ctx, about, load); err != nil || len(about) == 0 {
			return err
		}
		candidates = rest
	}
}

// attach adds the attachments that can be loaded, and names the others in Damage.
func (i *Image) attach(ctx context.Context, attachments []manifest.Attachment, load func(context.Context, manifest.Attachment) (*manifest.Graph, error)) error {
	graphs, damage := make([]*manifest.Graph, len(attachments)), make([]error, len(attachments))
	err := inParallel(ctx, len(attachments), func(ctx context.Context, n int) (err error) {
		if graphs[n], err = load(ctx, attachments[n]); Lacks(err) {
			damage[n], err = fmt.Errorf("attachment %s: %w", attachments[n].Digest, err), nil
		}
		return err
	})
	if err != nil {
		return err
	}
	for n, attachment := range attachments {
		if damage[n] == nil {
			i.Attached = append(i.Attached, Attached{attachment, graphs[n]})
		}
	}
	i.Damage = errors.Join(append(damage, i.Damage)...)
	return nil
}

// distinct keeps the first item of each key.
func distinct[T any, K comparable](items []T, key func(T) K) (kept []T) {
	seen := map[K]bool{}
	for _, item := range items {
		if k := key(item); !seen[k] {
			seen[k], kept = true, append(kept, item)
		}
	}
	return kept
}
