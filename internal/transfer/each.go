// Package transfer moves images between registries and a store, byte for byte.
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
	parallelBlobs  = 4 // of one image
)

// Each works on a few images at a time. One's failure is nothing to the others, so work returns
// no error. Once ctx ends, no more are started.
func Each[T any](ctx context.Context, images []T, work func(index int, image T)) {
	var group errgroup.Group
	group.SetLimit(parallelImages)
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

// eachBlob works on one image's blobs, largest first so that none is left to run alone at the end.
// It stops at the first error.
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

// turns is a lock for each name, whose waiters give up with their context.
type turns struct{ locks sync.Map }

// take returns a function that ends the turn, and may be called again.
func (t *turns) take(ctx context.Context, name string) (done func(), err error) {
	entry, _ := t.locks.LoadOrStore(name, make(chan struct{}, 1))
	lock := entry.(chan struct{})
	select {
	case lock <- struct{}{}:
		return sync.OnceFunc(func() { <-lock }), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
