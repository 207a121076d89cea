package registry

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store"
)

// errNotPublic is the one answer for all that is private or absent, so that it does not tell the two apart.
var errNotPublic = &apiError{http.StatusNotFound, "NAME_UNKNOWN", "the store has no such public image"}

// servePublic serves a request that has no valid credentials.
func (g *Registry) servePublic(w http.ResponseWriter, r *http.Request, req route) error {
	err := g.withStore(w, r, req, g.servePublicRoute)
	if !errors.Is(err, errNotPublic) && !errors.Is(err, errNoRepository) && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if g.passwords != nil {
		return errUnauthorized
	}
	return errNotPublic
}

func (g *Registry) servePublicRoute(w http.ResponseWriter, r *http.Request, req route, s *store.Store) error {
	ctx := r.Context()
	if req.kind == catalogRoute {
		return serveCatalog(w, r, func(ctx context.Context) ([]string, error) { return publicRepositories(ctx, s) })
	}
	repository, err := resolve(r, s, req.name)
	if err != nil {
		return err
	}
	require := func(has func(publicPart) bool) error { return g.requirePublic(ctx, s, repository, has) }
	target := digest.Digest(req.target)
	switch {
	case req.kind == tagsRoute:
		return serveTags(w, r, req.name, func(ctx context.Context) ([]string, error) { return publicTags(ctx, s, repository) })
	case req.kind == blobRoute:
		if err := require(func(p publicPart) bool { return p.Blobs[target] }); err != nil {
			return err
		}
		return g.serveBlob(w, r, s, repository, req.target)
	case req.kind == referrersRoute:
		if err := require(func(p publicPart) bool { return p.Manifests[target] }); err != nil {
			return err
		}
		list, err := g.publicTag(ctx, s, repository, manifest.FallbackTag(target))
		if err != nil && !errors.Is(err, errNotPublic) {
			return err
		}
		return writeReferrers(w, r, s, repository, list.String())
	case validTag.MatchString(req.target):
		target, err = g.publicTag(ctx, s, repository, req.target)
	default:
		err = require(func(p publicPart) bool { return p.Manifests[target] })
	}
	if err != nil {
		return err
	}
	return serveManifest(w, r, s, repository, target.String())
}

// requirePublic returns nil if has is true of the repository's public part. The cache can only allow a request, never
// deny it, since the image may have been exported a moment ago.
func (g *Registry) requirePublic(ctx context.Context, s *store.Store, repository imageref.Ref, has func(publicPart) bool) error {
	if part, _ := g.public.get(repository); has(part) {
		return nil
	}
	part, err := readPublicPart(ctx, s, repository)
	if err != nil {
		return err
	}
	if len(part.Manifests) > 0 {
		g.public.put(repository, part, len(part.Manifests)+len(part.Blobs))
	}
	if !has(part) {
		return errNotPublic
	}
	return nil
}

// publicTag returns the digest that a tag points to, if a public hold gave the tag that digest.
func (g *Registry) publicTag(ctx context.Context, s *store.Store, repository imageref.Ref, tag string) (digest.Digest, error) {
	tagged := repository
	tagged.Tag = tag
	d, err := s.Tagged(ctx, tagged)
	if err != nil && !store.Lacks(err) {
		return "", err
	}
	if err := g.requirePublic(ctx, s, repository, func(p publicPart) bool { return slices.Contains(p.Tags[tag], d) }); err != nil {
		return "", err
	}
	return d, nil
}

func publicTags(ctx context.Context, s *store.Store, repository imageref.Ref) ([]string, error) {
	part, err := readPublicPart(ctx, s, repository)
	if err != nil {
		return nil, err
	} else if len(part.Manifests) == 0 {
		return nil, errNotPublic
	}
	var tags []string
	for tag, digests := range part.Tags {
		repository.Tag = tag
		if d, err := s.Tagged(ctx, repository); err != nil && !store.Lacks(err) {
			return nil, err
		} else if slices.Contains(digests, d) {
			tags = append(tags, tag)
		}
	}
	slices.Sort(tags)
	return tags, nil
}
