package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
)

// Find returns what a reference means in the store, with its manifests, blobs and links all present.
// A tag means the held digest that it points to. A digest is found if any hold of its repository
// reaches it. Where several hold the image, it has all that any of them keeps.
func (s *Store) Find(ctx context.Context, ref imageref.Ref) (Image, error) {
	hold, err := s.cover(ctx, ref)
	if err != nil {
		return Image{}, err
	}
	image := Image{Public: hold.Public}
	if image.Graph, err = s.graph(ctx, ref, cmp.Or(ref.Digest, hold.Digest), hold.Omitted); err != nil {
		return Image{}, err
	}
	if err := s.checkBlobs(ctx, ref, image.Blobs); err != nil {
		return Image{}, err
	}
	err = s.findAttached(ctx, ref, &image, hold.Attachments)
	return image, err
}

// Salvage is Find for a digest that has lost its hold and has not been pruned. Nothing says any more
// that it was public, or what was attached to it.
func (s *Store) Salvage(ctx context.Context, ref imageref.Ref, platforms []string) (Image, error) {
	fetch := func(ctx context.Context, d digest.Digest) (*manifest.Manifest, error) { return s.Manifest(ctx, ref, d) }
	root, err := fetch(ctx, ref.Digest)
	if err != nil {
		return Image{}, err
	}
	graph, err := manifest.LoadPlatforms(ctx, root, fetch, platforms, func(digest.Digest) bool { return false })
	if err != nil {
		return Image{}, err
	}
	return Image{Graph: graph}, s.checkBlobs(ctx, ref, graph.Blobs)
}

// Manifest reads a manifest of the reference's repository.
func (s *Store) Manifest(ctx context.Context, ref imageref.Ref, d digest.Digest) (*manifest.Manifest, error) {
	if linked, err := s.contains(ctx, revisionKey(ref, d), []byte(d)); err != nil {
		return nil, err
	} else if !linked {
		return nil, fmt.Errorf("manifest %s: %w", d, ErrNotFound)
	}
	body, err := read(ctx, s.backend, blobKey(d))
	if err != nil {
		return nil, err
	}
	m, err := manifest.Parse(d, body)
	if err != nil {
		return nil, failure(Damaged, "manifest %s is damaged in %s: export the image again", d, s.backend)
	}
	return m, nil
}

func (s *Store) graph(ctx context.Context, ref imageref.Ref, d digest.Digest, omitted []digest.Digest) (*manifest.Graph, error) {
	root, err := s.Manifest(ctx, ref, d)
	if err != nil {
		return nil, err
	}
	fetch := func(ctx context.Context, d digest.Digest) (*manifest.Manifest, error) { return s.Manifest(ctx, ref, d) }
	return manifest.LoadPart(ctx, root, fetch, func(_ *manifest.Manifest, child ocispec.Descriptor) bool {
		return slices.Contains(omitted, child.Digest)
	})
}

func (s *Store) checkBlobs(ctx context.Context, ref imageref.Ref, blobs []ocispec.Descriptor) error {
	return inParallel(ctx, len(blobs), func(ctx context.Context, i int) error {
		blob := blobs[i]
		present, err := s.HasBlob(ctx, blob)
		if present {
			present, err = s.Linked(ctx, ref, blob.Digest)
		}
		if err == nil && !present {
			return failure(Damaged, "blob %s or its link is missing or damaged in %s: export the image again", blob.Digest, s.backend)
		}
		return err
	})
}
