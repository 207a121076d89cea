package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
)

// ResolveRepository is ParseRepository that also undoes a long name. For a name that Repository
// cannot have given, the error is ErrNotFound.
func (s *Store) ResolveRepository(ctx context.Context, name string) (imageref.Ref, error) {
	if ref, ok := ParseRepository(name); ok {
		return ref, nil
	}
	if hash, long := strings.CutPrefix(name, "long_name/"); long && digest.SHA256.Validate(hash) == nil {
		holds, err := s.holdsWhere(ctx, holdsPrefix+hash[:40]+"/", anyKey) // shortHash is the start of the same hash
		if err != nil && !Lacks(err) {
			return imageref.Ref{}, err
		}
		if len(holds) > 0 && Repository(holds[0].Reference) == name {
			return holds[0].Reference.At(""), nil
		}
	}
	return imageref.Ref{}, fmt.Errorf("repository: %w", ErrNotFound)
}

// Repositories lists, in order, the stored names of the repositories that have a manifest.
func (s *Store) Repositories(ctx context.Context) ([]string, error) {
	return s.namesBetween(ctx, repositoriesPrefix, "/_manifests/revisions/")
}

// Tags lists a repository's tags in order. If it has no manifest either, the error is ErrNotFound.
func (s *Store) Tags(ctx context.Context, ref imageref.Ref) ([]string, error) {
	manifests := repositoriesPrefix + Repository(ref) + "/_manifests/"
	tags, err := s.namesBetween(ctx, manifests+"tags/", "/current/link")
	if err != nil || len(tags) > 0 {
		return tags, err
	}
	if exists, err := hasKeys(ctx, s.backend, manifests+"revisions/"); err != nil || exists {
		return nil, err
	}
	return nil, fmt.Errorf("repository %s: %w", ref.Repository(), ErrNotFound)
}

func (s *Store) namesBetween(ctx context.Context, prefix, end string) ([]string, error) {
	names := map[string]bool{}
	for key, err := range s.backend.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		if name, _, found := strings.Cut(strings.TrimPrefix(key, prefix), end); found {
			names[name] = true
		}
	}
	return slices.Sorted(maps.Keys(names)), nil
}
