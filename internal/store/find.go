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

// cover finds the holds that vouch for a reference, as one. A damaged hold vouches for nothing.
func (s *Store) cover(ctx context.Context, ref imageref.Ref) (Hold, error) {
	if ref.Digest == "" {
		return s.coverTag(ctx, ref)
	}
	holds, err := s.holdsOfDigest(ctx, ref, ref.Digest)
	if err != nil || len(holds) > 0 {
		return unite(holds, ref.Digest), err
	}
	return s.reaching(ctx, ref)
}

func (s *Store) coverTag(ctx context.Context, ref imageref.Ref) (Hold, error) {
	holds, err := s.HoldsOn(ctx, ref)
	if err != nil || len(holds) == 0 {
		return Hold{}, cmp.Or(err, ErrNotFound)
	}
	hold := unite(holds, holds[0].Digest)
	if len(hold.Omitted) == 0 {
		return hold, nil
	}
	others, err := s.holdsOfDigest(ctx, ref, hold.Digest) // one under another name may keep the rest
	return unite(append([]Hold{hold}, others...), hold.Digest), err
}

// reaching finds the holds of an image that has the digest as a child or an attachment.
func (s *Store) reaching(ctx context.Context, ref imageref.Ref) (Hold, error) {
	if _, err := s.Manifest(ctx, ref, ref.Digest); err != nil {
		return Hold{}, err // spares the search
	}
	holds, err := s.HoldsBeside(ctx, ref)
	if err != nil && !Lacks(err) {
		return Hold{}, err
	}
	slices.SortFunc(holds, newestFirst)
	for _, hold := range holds {
		// Damage elsewhere in the hold does not hide what can still be reached.
		contents, err := s.Reach(ctx, hold)
		if err != nil && !Lacks(err) {
			return Hold{}, err
		}
		if slices.ContainsFunc(contents.Manifests, func(m *manifest.Manifest) bool { return m.Digest == ref.Digest }) {
			return unite(holds, hold.Digest), nil
		}
	}
	return Hold{}, ErrNotFound
}

// unite widens the first hold of a digest by what the later ones keep.
func unite(holds []Hold, d digest.Digest) (united Hold) {
	for _, hold := range holds {
		if hold.Digest != d {
			continue
		}
		if united.Digest == "" {
			united = hold
		}
		united.Omitted = slices.DeleteFunc(slices.Clone(united.Omitted), func(d digest.Digest) bool { return !slices.Contains(hold.Omitted, d) })
		united.Attachments = distinct(slices.Concat(united.Attachments, hold.Attachments), func(a manifest.Attachment) manifest.Attachment { return a })
	}
	return united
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
