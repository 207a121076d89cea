package store

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store/lease"
)

// sightingTTL is how long a writer relies on a blob or link that it has seen or written, without asking again. The
// lease keeps prunes away, but not a person or a lifecycle rule, so a long export looks again before it commits.
const sightingTTL = 5 * time.Second

// sighting is an object that was in the store under a lease.
type sighting struct {
	lease *lease.Lease
	key   string
	// size is set for a blob, because another manifest may give it a wrong one.
	size int64
}

// sightings has the time of each recent sighting.
type sightings struct {
	mutex sync.Mutex
	times map[sighting]time.Time
	swept time.Time
}

func (s *sightings) add(seen sighting) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if time.Since(s.swept) > sightingTTL {
		maps.DeleteFunc(s.times, func(_ sighting, at time.Time) bool { return time.Since(at) > sightingTTL })
		s.swept = time.Now()
	}
	s.times[seen] = time.Now()
}

func (s *sightings) has(seen sighting) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return time.Since(s.times[seen]) <= sightingTTL
}

// hasOr calls look unless the sighting is recent, and remembers what it finds.
func (s *sightings) hasOr(seen sighting, look func() (bool, error)) (bool, error) {
	if s.has(seen) {
		return true, nil
	}
	found, err := look()
	if found {
		s.add(seen)
	}
	return found, err
}

func (w *Writer) blobSighting(blob ocispec.Descriptor) sighting {
	return sighting{w.lease, layout.Blob(blob.Digest), blob.Size}
}

func (w *Writer) linkSighting(ref imageref.Ref, d digest.Digest) sighting {
	return sighting{lease: w.lease, key: layout.BlobLink(ref, d)}
}

// HasBlob is like Store.HasBlob, but costs no request for a blob that was just seen or written.
func (w *Writer) HasBlob(ctx context.Context, blob ocispec.Descriptor) (bool, error) {
	return w.store.sightings.hasOr(w.blobSighting(blob), func() (bool, error) { return w.store.HasBlob(ctx, blob) })
}

// Linked is like Store.Linked, but costs no request for a link that was just seen or written.
func (w *Writer) Linked(ctx context.Context, ref imageref.Ref, d digest.Digest) (bool, error) {
	return w.store.sightings.hasOr(w.linkSighting(ref, d), func() (bool, error) { return w.store.Linked(ctx, ref, d) })
}

// checkBlobs is like Store.CheckBlobs, but for the blobs that were just seen or written, it asks only whether the
// store has been emptied since.
func (w *Writer) checkBlobs(ctx context.Context, ref imageref.Ref, blobs []ocispec.Descriptor) error {
	unsure := slices.DeleteFunc(slices.Clone(blobs), func(blob ocispec.Descriptor) bool {
		return w.store.sightings.has(w.blobSighting(blob)) && w.store.sightings.has(w.linkSighting(ref, blob.Digest))
	})
	if len(unsure) < len(blobs) {
		if now, err := Open(ctx, w.store.backend); err != nil || now.id != w.store.id {
			unsure = blobs
		}
	}
	return w.store.CheckBlobs(ctx, ref, unsure)
}
