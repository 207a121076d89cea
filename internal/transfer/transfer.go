// Package transfer moves images byte for byte: an Exporter from a registry to a store, a Restorer from a
// store to a registry, and a Copier from one store to another.
package transfer

import (
	"cmp"
	"context"
	"slices"
	"sync"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
)

const (
	parallelImages = 8
	// parallelExports is high because exporting a small image is mostly waiting for round trips. The store's buffers
	// limit the memory that large images take.
	parallelExports = 32
	parallelBlobs   = 4 // of one image
)

// Each calls work for the images, a few at a time. One image's failure must not affect the others, so work
// returns no error. Once ctx ends, no more calls start.
func Each[T any](ctx context.Context, images []T, work func(index int, image T)) {
	each(ctx, parallelImages, images, work)
}

// EachExport is like Each, with as many calls at a time as suit an Exporter.
func EachExport[T any](ctx context.Context, images []T, work func(index int, image T)) {
	each(ctx, parallelExports, images, work)
}

func each[T any](ctx context.Context, limit int, images []T, work func(index int, image T)) {
	var group errgroup.Group
	group.SetLimit(limit)
	for i, image := range images {
		group.Go(func() error {
			if ctx.Err() == nil {
				work(i, image)
			}
			return nil
		})
	}
	_ = group.Wait()
}

// eachBlob calls work for one image's blobs, and stops at the first error. It starts with the largest, so
// that no large blob is left running alone at the end.
func eachBlob(ctx context.Context, blobs []ocispec.Descriptor, work func(context.Context, ocispec.Descriptor) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelBlobs)
	for _, blob := range slices.SortedFunc(slices.Values(blobs), func(a, b ocispec.Descriptor) int { return cmp.Compare(b.Size, a.Size) }) {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return work(ctx, blob)
		})
	}
	return group.Wait()
}

// keyedMutex is a mutex for each key, whose waiters give up when their context ends.
type keyedMutex struct{ locks sync.Map }

// lock returns the function that unlocks the key. Calling that more than once is harmless.
func (m *keyedMutex) lock(ctx context.Context, key string) (unlock func(), err error) {
	entry, _ := m.locks.LoadOrStore(key, make(chan struct{}, 1))
	lock := entry.(chan struct{})
	select {
	case lock <- struct{}{}:
		return sync.OnceFunc(func() { <-lock }), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
