package store

import (
	"context"
	"hash/maphash"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
)

// reached is all that the holds keep.
type reached struct {
	mutex sync.Mutex
	seed  maphash.Seed
	// hashes stand for keys, to save memory. A collision only keeps some garbage until the next prune.
	hashes map[uint64]struct{}
	// tags has the newest hold's meaning of each tag, by its key.
	tags map[string]heldTag
}

type heldTag struct {
	// ref has both the tag and its digest.
	ref  imageref.Ref
	time time.Time
}

// mark fails unless it has read every hold and all of their manifests. Blobs are shared across the
// store, so there is none that a damaged hold is known not to reach.
func (s *Store) mark(ctx context.Context, released []Hold) (*reached, error) {
	holds, err := s.Holds(ctx)
	if Lacks(err) {
		return nil, failure(Damaged, "nothing can be pruned while a hold is damaged: %w", err)
	} else if err != nil {
		return nil, err
	}
	skipped := map[string]bool{}
	for _, hold := range released {
		skipped[holdKey(hold)] = true
	}
	r := &reached{seed: maphash.MakeSeed(), hashes: map[uint64]struct{}{}, tags: map[string]heldTag{}}
	return r, inParallel(ctx, len(holds), func(ctx context.Context, i int) error {
		hold := holds[i]
		if skipped[holdKey(hold)] {
			return nil
		}
		contents, err := s.Reach(ctx, hold)
		if Lacks(err) {
			return failure(Damaged, "nothing can be pruned until %s, held by %q, is exported again or forgotten: %w", hold.Reference, hold.Holder, err)
		}
		r.addHold(hold, contents)
		return err
	})
}

func (r *reached) addHold(hold Hold, contents Contents) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, mark := range hold.imageID().marks() {
		r.add(mark)
	}
	for _, m := range contents.Manifests {
		r.add(blobKey(m.Digest))
		r.add(revisionKey(hold.Reference, m.Digest))
	}
	for _, blob := range contents.Blobs {
		r.add(blobKey(blob.Digest))
		r.add(layerKey(hold.Reference, blob.Digest))
	}
	for tag, d := range contents.Tags {
		tagged := imageref.Ref{Host: hold.Reference.Host, Path: hold.Reference.Path, Tag: tag, Digest: d}
		r.add(tagHistoryKey(tagged, d))
		if newest, held := r.tags[tagKey(tagged)]; !held || hold.Time.After(newest.time) {
			r.tags[tagKey(tagged)] = heldTag{tagged, hold.Time}
		}
	}
}

func (r *reached) add(key string) { r.hashes[maphash.String(r.seed, key)] = struct{}{} }

func (r *reached) has(key string) bool {
	_, found := r.hashes[maphash.String(r.seed, key)]
	return found
}

func (r *reached) hasBlob(d digest.Digest) bool { return r.has(blobKey(d)) }
