package prune

import (
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
	"github.com/imagevault/imagevault/internal/store/lease"
	"github.com/imagevault/imagevault/internal/store/recovery"
)

// abandonedAfter is how long an upload with an unknown key must be untouched before it is discarded. It
// may be a snapshot's archive, which is written without a lease.
const abandonedAfter = time.Hour

// planner sorts the keys of a store into garbage and the rest.
type planner struct {
	Garbage
	now time.Time
	// lostBlobs are the blobs and manifests of the lost images.
	lostBlobs map[digest.Digest]bool
	// keptTags are the tags that exist and stay.
	keptTags []imageref.Ref
	// found has the first object of each damage mark whose blob stays, and repaired the second of any.
	found    []string
	repaired map[string]bool
}

func findGarbage(ctx context.Context, s *store.Store, now time.Time, released []store.Hold) (_ *Garbage, err error) {
	p := &planner{Garbage: Garbage{backend: s.Backend()}, now: now, repaired: map[string]bool{}}
	if p.reachable, err = findReachable(ctx, s, released); err != nil {
		return nil, err
	}
	if p.audit, err = recovery.RunAudit(ctx, s); err != nil {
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
	if p.Moved, err = p.tagsToMove(ctx); err != nil {
		return nil, err
	}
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
	p.keys[key.Kind] = append(p.keys[key.Kind], object.Key)
	switch key.Kind {
	case layout.KindTagLink:
		p.Tags = append(p.Tags, key.Repository+":"+key.Tag)
	case layout.KindManifestLink:
		p.Manifests = append(p.Manifests, key.Repository+"@"+key.Digest.String())
	case layout.KindBlob:
		p.Blobs++
		p.Bytes += object.Size
		if p.lostBlobs[key.Digest] {
			p.lostBytes += object.Size
		}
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
		newest, held := p.reachable.tags[object.Key]
		if held {
			p.keptTags = append(p.keptTags, newest.ref)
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
		return lease.InForce(object, p.now)
	}
	return p.reachable.has(object.Key)
}

// addRepairedMarks adds both objects of each damage mark that has been repaired.
func (p *planner) addRepairedMarks() {
	for _, key := range p.found {
		if p.repaired[strings.TrimSuffix(key, layout.FoundSuffix)+layout.RepairedSuffix] {
			p.keys[layout.KindDamageFound] = append(p.keys[layout.KindDamageFound], key)
		}
	}
	p.keys[layout.KindDamageRepaired] = slices.Collect(maps.Keys(p.repaired))
}

func (p *planner) addUploads(ctx context.Context) error {
	for upload, err := range p.backend.Unfinished(ctx) {
		if err != nil {
			return err
		}
		// Blobs are written under a lease, so with no writer left their uploads are abandoned.
		key, known := layout.Parse(upload.Key)
		if known && key.Kind == layout.KindBlob || upload.Key == "" && p.now.Sub(upload.Modified) > abandonedAfter {
			p.Uploads = append(p.Uploads, upload)
			p.Bytes += upload.Size
		}
	}
	return nil
}

// tagsToMove returns the kept tags that point to a digest which is no longer held under that tag.
func (p *planner) tagsToMove(ctx context.Context) ([]imageref.Ref, error) {
	tags := p.keptTags
	err := objects.Parallel(ctx, len(tags), func(ctx context.Context, i int) error {
		link, err := objects.Read(ctx, p.backend, layout.TagLink(tags[i]))
		if errors.Is(err, store.ErrNotFound) {
			return nil
		}
		if d := digest.Digest(link); d.Validate() == nil && p.reachable.has(layout.TagHistoryLink(tags[i], d)) {
			tags[i] = imageref.Ref{} // it stays where it is
		}
		return err
	})
	return slices.DeleteFunc(tags, func(tag imageref.Ref) bool { return tag.Tag == "" }), err
}

// reachable is the set of keys that the holds keep, with the release marks of the held images.
type reachable struct {
	mutex sync.Mutex
	seed  maphash.Seed
	// hashes stand for keys, to save memory. A collision only keeps some garbage until the next prune.
	hashes map[uint64]struct{}
	// tags maps each tag's key to the digest that the newest hold gave it.
	tags map[string]heldTag
}

type heldTag struct {
	// ref has both the tag and its digest.
	ref  imageref.Ref
	time time.Time
}

// findReachable fails unless it can read every hold and all of their manifests. Blobs are shared by the
// whole store, so a damaged hold might reach any of them.
func findReachable(ctx context.Context, s *store.Store, released []store.Hold) (*reachable, error) {
	holds, err := s.Holds(ctx)
	if store.Lacks(err) {
		return nil, backend.Errorf(store.Damaged, "nothing can be pruned while a hold is damaged: %w", err)
	} else if err != nil {
		return nil, err
	}
	skipped := map[string]bool{}
	for _, hold := range released {
		skipped[hold.Key()] = true
	}
	r := &reachable{seed: maphash.MakeSeed(), hashes: map[uint64]struct{}{}, tags: map[string]heldTag{}}
	return r, objects.Parallel(ctx, len(holds), func(ctx context.Context, i int) error {
		hold := holds[i]
		if skipped[hold.Key()] {
			return nil
		}
		contents, err := s.Reach(ctx, hold)
		if store.Lacks(err) {
			return backend.Errorf(store.Damaged, "nothing can be pruned until %s, held by %q, is exported again or forgotten: %w", hold.Reference, hold.Holder, err)
		}
		r.addHold(hold, contents)
		return err
	})
}

func (r *reachable) addHold(hold store.Hold, contents store.Contents) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, mark := range hold.ID().ReleaseMarks() {
		r.add(mark)
	}
	for _, m := range contents.Manifests {
		r.add(layout.Blob(m.Digest))
		r.add(layout.ManifestLink(hold.Reference, m.Digest))
	}
	for _, blob := range contents.Blobs {
		r.add(layout.Blob(blob.Digest))
		r.add(layout.BlobLink(hold.Reference, blob.Digest))
	}
	for tag, d := range contents.Tags {
		tagged := imageref.Ref{Host: hold.Reference.Host, Path: hold.Reference.Path, Tag: tag, Digest: d}
		r.add(layout.TagHistoryLink(tagged, d))
		key := layout.TagLink(tagged)
		if newest, held := r.tags[key]; !held || hold.Time.After(newest.time) {
			r.tags[key] = heldTag{tagged, hold.Time}
		}
	}
}

func (r *reachable) add(key string) { r.hashes[maphash.String(r.seed, key)] = struct{}{} }

func (r *reachable) has(key string) bool {
	_, found := r.hashes[maphash.String(r.seed, key)]
	return found
}
