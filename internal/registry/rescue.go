package registry

import (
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

// serveTicket decides from the ticket's own manifests alone, so a refusal says nothing of what else is stored.
func (g *Registry) serveTicket(w http.ResponseWriter, r *http.Request, asked route) error {
	key, valid := g.rescueKey.get()
	granted, err := key.Check(asked.name, time.Now())
	if !valid || err != nil || asked.kind != manifestRoute && asked.kind != blobRoute {
		return errDenied
	}
	if granted.Repository == ticket.Canary {
		return g.serveCanary(w, r, asked)
	}
	s, err := g.store(r.Context())
	if err != nil {
		return err
	}
	repository, err := s.ResolveRepository(r.Context(), granted.Repository)
	if err != nil {
		return missing(err, errDenied)
	}
	if err := g.checkReach(r.Context(), s, repository.At(granted.Digest), asked); err != nil {
		return err
	}
	if asked.kind == manifestRoute {
		return serveManifest(w, r, s, repository, asked.target)
	}
	return g.serveBlob(w, r, s, repository, asked.target)
}

// checkReach trusts its memory only to allow: a platform that was missing may have been exported since.
func (g *Registry) checkReach(ctx context.Context, s *store.Store, root imageref.Ref, asked route) error {
	d, err := digest.Parse(asked.target)
	if err != nil {
		return errDenied
	}
	reaches := func(named store.DigestSet) bool {
		return asked.kind == manifestRoute && named.Manifests[d] || asked.kind == blobRoute && named.Blobs[d]
	}
	if named, _ := g.named.get(root); reaches(named) || asked.kind == manifestRoute && d == root.Digest {
		return nil
	}
	named, err := s.Descendants(ctx, root)
	if err != nil {
		return err
	}
	g.named.put(root, named, len(named.Manifests)+len(named.Blobs))
	if !reaches(named) {
		return errDenied
	}
	return nil
}
