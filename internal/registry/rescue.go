package registry

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/ticket"
)

func parseRescueKey(files [][]byte) (ticket.Key, error) {
	if len(files[0]) < ticket.MinKeyBytes {
		return nil, fmt.Errorf("it has %d bytes, want at least %d", len(files[0]), ticket.MinKeyBytes)
	}
	return files[0], nil
}

// serveTicket serves a request whose repository name is a signed ticket. Access depends only on the
// manifests of the ticket's image, so a refusal reveals nothing about the rest of the store.
func (g *Registry) serveTicket(w http.ResponseWriter, r *http.Request, req route) error {
	key, valid := g.rescueKey.get()
	granted, err := key.Check(req.name, time.Now())
	if !valid || err != nil || req.kind != manifestRoute && req.kind != blobRoute {
		return errDenied
	}
	if name := cmp.Or(granted.Store, ticket.DefaultStore); name != g.config.Store {
		return g.forward(w, r, req, name)
	}
	if granted.Repository == ticket.Canary {
		return g.serveCanary(w, r, req)
	}
	return g.withStore(w, r, req, func(w http.ResponseWriter, r *http.Request, req route, s *store.Store) error {
		repository, err := s.ResolveRepository(r.Context(), granted.Repository)
		if err != nil {
			return notFoundAs(err, errDenied)
		}
		if err := g.checkGranted(r.Context(), s, repository.At(granted.Digest), req); err != nil {
			return err
		}
		if req.kind == manifestRoute {
			return serveManifest(w, r, s, repository, req.target)
		}
		return g.serveBlob(w, r, s, repository, req.target)
	})
}

// checkGranted returns nil if the requested digest is part of the ticket's image. The cache can only allow
// a request, never deny it, because a missing platform may have been exported since.
func (g *Registry) checkGranted(ctx context.Context, s *store.Store, root imageref.Ref, req route) error {
	d, err := digest.Parse(req.target)
	if err != nil {
		return errDenied
	}
	reaches := func(set store.DigestSet) bool {
		return req.kind == manifestRoute && set.Manifests[d] || req.kind == blobRoute && set.Blobs[d]
	}
	if set, _ := g.descendants.get(root); reaches(set) || req.kind == manifestRoute && d == root.Digest {
		return nil
	}
	set, err := s.Descendants(ctx, root)
	if err != nil {
		return err
	}
	g.descendants.put(root, set, len(set.Manifests)+len(set.Blobs))
	if !reaches(set) {
		return errDenied
	}
	return nil
}
