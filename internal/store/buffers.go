package store

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/imagevault/imagevault/internal/backend"
)

const (
	partBuffers = 11
	// Blobs up to smallSize have a budget of their own, so that a config does not queue behind layers.
	partBudget  = partBuffers * backend.MinPartSize
	smallBudget = 4 << 20
	smallSize   = 512 << 10
)

// buffers limits the memory that a Store uses for blobs that are being written.
type buffers struct {
	parts, small *semaphore.Weighted
	// idle has buffers for reuse. A sync.Pool would keep one aside for each core, beyond the budget.
	idle chan []byte
}

func newBuffers() *buffers {
	return &buffers{
		parts: semaphore.NewWeighted(partBudget),
		small: semaphore.NewWeighted(smallBudget),
		idle:  make(chan []byte, partBuffers),
	}
}

// acquire returns a buffer of the given size, after waiting until the budget has room.
func (b *buffers) acquire(ctx context.Context, size int64) ([]byte, error) {
	if size <= smallSize {
		if err := b.small.Acquire(ctx, size); err != nil {
			return nil, err
		}
		return make([]byte, size), nil
	}
	capacity := max(size, backend.MinPartSize)
	if err := b.parts.Acquire(ctx, capacity); err != nil {
		return nil, err
	}
	for {
		select {
		case buffer := <-b.idle:
			if int64(cap(buffer)) == capacity {
				return buffer[:size], nil
			}
		default:
			return make([]byte, size, capacity), nil
		}
	}
}

// free returns a buffer to the budget. If its upload failed with err, the buffer is not reused, because
// the HTTP client may still be reading it.
func (b *buffers) free(buffer []byte, err error) {
	if cap(buffer) <= smallSize {
		b.small.Release(int64(cap(buffer)))
		return
	}
	if err == nil {
		select {
		case b.idle <- buffer:
		default:
		}
	}
	b.parts.Release(int64(cap(buffer)))
}
