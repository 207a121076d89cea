package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
)

// The methods in this file see the store as a stock registry does: through its links, whatever is held.

// Manifest reads a manifest of ref's repository, and checks it against its digest.
func (s *Store) Manifest(ctx context.Context, ref imageref.Ref, d digest.Digest) (*manifest.Manifest, error) {
	if linked, err := objects.Equal(ctx, s.backend, layout.ManifestLink(ref, d), []byte(d)); err != nil {
		return nil, err
	} else if !linked {
		return nil, fmt.Errorf("manifest %s: %w", d, ErrNotFound)
	}
	return s.UnlinkedManifest(ctx, d)
}

// UnlinkedManifest reads a manifest without checking that a repository links to it. The caller must check that its
// user may read the manifest.
func (s *Store) UnlinkedManifest(ctx context.Context, d digest.Digest) (*manifest.Manifest, error) {
	body, err := objects.Read(ctx, s.backend, layout.Blob(d))
	if err != nil {
		return nil, err
	}
	m, err := manifest.Parse(d, body)
	if err != nil {
		return nil, backend.Errorf(Damaged, "manifest %s is damaged in %s: export the image again", d, s.backend)
	}
	return m, nil
}

// Tagged returns the digest that ref's tag points to.
func (s *Store) Tagged(ctx context.Context, ref imageref.Ref) (digest.Digest, error) {
	link, err := objects.Read(ctx, s.backend, layout.TagLink(ref))
	if err != nil {
		return "", err
	}
	d, err := digest.Parse(string(link))
	if err != nil {
		return "", backend.Errorf(Damaged, "%s/%s is damaged: export the image again", s.backend, layout.TagLink(ref))
	}
	return d, nil
}

// DigestSet is a set of manifests and blobs.
type DigestSet struct{ Manifests, Blobs map[digest.Digest]bool }

// Descendants returns ref's digest and everything that it refers to, as far as the repository has the
// manifests. It reads no hold, checks no blob, and leaves out attachments.
func (s *Store) Descendants(ctx context.Context, ref imageref.Ref) (DigestSet, error) {
	set := DigestSet{Manifests: map[digest.Digest]bool{ref.Digest: true}, Blobs: map[digest.Digest]bool{}}
	for level := []digest.Digest{ref.Digest}; len(level) > 0; {
		found := make([]*manifest.Manifest, len(level))
		err := objects.Parallel(ctx, len(level), func(ctx context.Context, i int) (err error) {
			if found[i], err = s.Manifest(ctx, ref, level[i]); Lacks(err) {
				return nil // the store need not keep every platform
			}
			return err
		})
		if err != nil {
			return DigestSet{}, err
		}
		level = set.add(slices.DeleteFunc(found, func(m *manifest.Manifest) bool { return m == nil }))
	}
	return set, nil
}

// add adds the blobs and children of manifests, and returns the children that were not in the set.
func (set DigestSet) add(manifests []*manifest.Manifest) (children []digest.Digest) {
	for _, m := range manifests {
		for _, blob := range m.Blobs {
			set.Blobs[blob.Digest] = true
		}
		for _, child := range m.Children {
			if !set.Manifests[child.Digest] {
				set.Manifests[child.Digest] = true
				children = append(children, child.Digest)
			}
		}
	}
	return children
}

// ResolveRepository is like layout.ParseRepository, but also resolves a long name through its holds. For a
// name that imagevault cannot have written, the error is ErrNotFound.
func (s *Store) ResolveRepository(ctx context.Context, name string) (imageref.Ref, error) {
	if ref, ok := layout.ParseRepository(name); ok {
		return ref, nil
	}
	if hash, long := layout.ParseLongName(name); long {
		hold, err := firstHold(ctx, s.backend, layout.RepositoryHoldsPrefix(hash), isHold)
		if err != nil {
			return imageref.Ref{}, err
		}
		if hold.Digest != "" && layout.Repository(hold.Reference) == name {
			return hold.Reference.At(""), nil
		}
	}
	return imageref.Ref{}, fmt.Errorf("repository: %w", ErrNotFound)
}

// Repositories returns the sorted names, as stored, of the repositories that have a manifest.
func (s *Store) Repositories(ctx context.Context) ([]string, error) {
	return namesBetween(ctx, s.backend, layout.RepositoriesPrefix, "/_manifests/revisions/")
}

// Tags returns the sorted tags of ref's repository. If that has no manifest, the error is ErrNotFound.
func (s *Store) Tags(ctx context.Context, ref imageref.Ref) ([]string, error) {
	manifests := layout.ManifestsPrefix(ref)
	tags, err := namesBetween(ctx, s.backend, manifests+"tags/", "/current/link")
	if err != nil || len(tags) > 0 {
		return tags, err
	}
	if exists, err := objects.Any(ctx, s.backend, manifests+"revisions/"); err != nil || exists {
		return nil, err
	}
	return nil, fmt.Errorf("repository %s: %w", ref.Repository(), ErrNotFound)
}

// namesBetween returns the distinct, sorted parts of keys that lie between prefix and end.
func namesBetween(ctx context.Context, b backend.Backend, prefix, end string) ([]string, error) {
	names := map[string]bool{}
	for key, err := range b.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		if name, _, found := strings.Cut(strings.TrimPrefix(key, prefix), end); found {
			names[name] = true
		}
	}
	return slices.Sorted(maps.Keys(names)), nil
}
