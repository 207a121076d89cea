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

// recentTTL is how long a writer relies on a blob or link that it has seen or written, without asking again. The
// lease keeps prunes away, but not a person or a lifecycle rule, so a long export looks again before it commits.
const recentTTL = 5 * time.Second

// seenObject is a blob or link that a writer has found or written under a lease.
type seenObject struct {
	lease *lease.Lease
	key   string
	// size is set for a blob, because another manifest may give it a wrong one.
	size int64
}

// recentObjects remembers when each object was last seen, so that an export need not ask for it twice.
type recentObjects struct {
	mutex sync.Mutex
	times map[seenObject]time.Time
	swept time.Time
}

func (s *recentObjects) add(seen seenObject) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if time.Since(s.swept) > recentTTL {
		maps.DeleteFunc(s.times, func(_ seenObject, at time.Time) bool { return time.Since(at) > recentTTL })
		s.swept = time.Now()
	}
	s.times[seen] = time.Now()
}

func (s *recentObjects) has(seen seenObject) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return time.Since(s.times[seen]) <= recentTTL
}

// hasOr returns true for an object that was seen recently. Otherwise it calls look, and remembers a positive answer.
func (s *recentObjects) hasOr(seen seenObject, look func() (bool, error)) (bool, error) {
	if s.has(seen) {
		return true, nil
	}
	found, err := look()
	if found {
		s.add(seen)
	}
	return found, err
}

func (w *Writer) seenBlob(blob ocispec.Descriptor) seenObject {
	return seenObject{w.lease, layout.Blob(blob.Digest), blob.Size}
}

func (w *Writer) seenLink(ref imageref.Ref, d digest.Digest) seenObject {
	return seenObject{lease: w.lease, key: layout.BlobLink(ref, d)}
}

// HasBlob is like Store.HasBlob, but costs no request for a blob that was just seen or written.
func (w *Writer) HasBlob(ctx context.Context, blob ocispec.Descriptor) (bool, error) {
	return w.store.recent.hasOr(w.seenBlob(blob), func() (bool, error) { return w.store.HasBlob(ctx, blob) })
}

// Linked is like Store.Linked, but costs no request for a link that was just seen or written.
func (w *Writer) Linked(ctx context.Context, ref imageref.Ref, d digest.Digest) (bool, error) {
	return w.store.recent.hasOr(w.seenLink(ref, d), func() (bool, error) { return w.store.Linked(ctx, ref, d) })
}

// checkBlobs is like Store.CheckBlobs, but skips the blobs that were just seen or written. If the store's ID has
// changed, someone has emptied it, and all blobs are checked.
func (w *Writer) checkBlobs(ctx context.Context, ref imageref.Ref, blobs []ocispec.Descriptor) error {
	unsure := slices.DeleteFunc(slices.Clone(blobs), func(blob ocispec.Descriptor) bool {
		return w.store.recent.has(w.seenBlob(blob)) && w.store.recent.has(w.seenLink(ref, blob.Digest))
	})
	if len(unsure) < len(blobs) {
		if now, err := Open(ctx, w.store.backend); err != nil || now.id != w.store.id {
			unsure = blobs
		}
	}
	return w.store.CheckBlobs(ctx, ref, unsure)
}
