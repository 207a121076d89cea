package prune

import (
	"context"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/recovery"
)

// abandonedAfter is how long an upload with an unknown key must be untouched before it is discarded. It
// may be a snapshot's archive, which is written without a lease.
const abandonedAfter = time.Hour

// planner sorts the keys of a store into garbage and the rest.
type planner struct {
	Garbage
	// lostBlobs are the blobs and manifests of the lost images.
	lostBlobs map[digest.Digest]bool
	// keptTags are the tags that exist and stay.
	keptTags []imageref.Ref
	// found has the first object of each damage mark whose blob stays.
	found []string
}

// findGarbage takes no lease, so what a running export has written so far counts as garbage. The released
// holds count as gone, and the unwritten release marks as present.
func findGarbage(ctx context.Context, s *store.Store, released []store.Hold, unwritten []string) (_ *Garbage, err error) {
	p := &planner{Garbage: Garbage{backend: s.Backend(), reachable: newReachable(s, released), repaired: map[string]bool{}}}
	if err := p.reachable.update(ctx); err != nil {
		return nil, err
	}
	if p.audit, err = recovery.RunAudit(ctx, s, unwritten...); err != nil {
		return nil, err
	}
	if p.lostBlobs, err = p.audit.LostBlobs(ctx); err != nil {
		return nil, err
	}
	p.Lost = p.audit.Lost
	// Repositories come before blobs, because the links of a foreign repository keep blobs too.
	for _, prefix := range []string{layout.RepositoriesPrefix, layout.BlobsPrefix, layout.OriginsPrefix, layout.DamagePrefix, layout.LeasesPrefix} {
		for object, err := range p.backend.Scan(ctx, prefix) {
			if err != nil {
				return nil, err
			}
			p.classify(object)
		}
	}
	p.addRepairedMarks()
	p.UploadsError = p.addUploads(ctx)
	p.Moved = p.tagsToMove()
	if p.Listed, err = p.audit.SnapshotLosses(ctx, p.unlinked()); err != nil {
		return nil, err
	}
	return new(p.Garbage), nil
}

// classify adds an object to the garbage, unless it is to be kept or its key is not one of imagevault's.
func (p *planner) classify(object backend.Object) {
	key, known := layout.Parse(object.Key)
	if !known {
		return
	}
	if p.keep(key, object) {
		if key.Kind == layout.KindBlob {
			p.heldBytes += object.Size
		}
		return
	}
	p.objects[key.Kind] = append(p.objects[key.Kind], object)
	p.count(key, object)
	if key.Kind == layout.KindBlob && p.lostBlobs[key.Digest] {
		p.lostBytes += object.Size
	}
}

// keep decides whether an object stays. It also collects the tags and damage marks whose fate can be
// settled only after all listings.
func (p *planner) keep(key layout.Key, object backend.Object) bool {
	switch {
	case key.Foreign():
		if key.Digest != "" {
			p.reachable.add(layout.Blob(key.Digest))
		}
		return true
	case key.Kind == layout.KindTagLink:
		newest, held := p.reachable.newest(object.Key)
		if held {
			p.keptTags = append(p.keptTags, newest)
		}
		return held
	case key.Kind == layout.KindOrigin:
		return p.reachable.has(layout.Blob(key.Digest))
	case key.Kind == layout.KindDamageFound:
		blobStays := p.reachable.has(layout.Blob(key.Digest))
		if blobStays {
			p.found = append(p.found, object.Key)
		}
		return blobStays
	case key.Kind == layout.KindDamageRepaired:
		p.repaired[object.Key] = true
		return true
	case key.Kind == layout.KindLease:
		return false // the sweep, which knows the store's time, keeps those in force
	}
	return p.reachable.has(object.Key)
}

// addRepairedMarks adds both objects of each damage mark that has been repaired.
func (p *planner) addRepairedMarks() {
	for _, key := range p.found {
		if p.isRepaired(key) {
			p.objects[layout.KindDamageFound] = append(p.objects[layout.KindDamageFound], backend.Object{Key: key})
		}
	}
	for key := range p.repaired {
		p.objects[layout.KindDamageRepaired] = append(p.objects[layout.KindDamageRepaired], backend.Object{Key: key})
	}
}

func (p *planner) addUploads(ctx context.Context) error {
	for upload, err := range p.backend.Unfinished(ctx) {
		if err != nil {
			return err
		}
		// Blobs are written under a lease, so by the time of a turn these uploads are complete or abandoned.
		key, known := layout.Parse(upload.Key)
		if known && key.Kind == layout.KindBlob || upload.Key == "" && time.Since(upload.Modified) > abandonedAfter {
			p.Uploads = append(p.Uploads, upload)
			p.Bytes += upload.Size
		}
	}
	return nil
}

// tagsToMove returns the kept tags that point to a digest which is no longer held under that tag.
func (p *planner) tagsToMove() []imageref.Ref {
	tagged := p.audit.Tagged()
	return slices.DeleteFunc(p.keptTags, func(tag imageref.Ref) bool {
		d, exists := tagged[layout.TagLink(tag)]
		return !exists || p.reachable.holdsUnder(tag, d)
	})
}
