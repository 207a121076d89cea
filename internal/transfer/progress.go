package transfer

import (
	"context"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Progress is how far the export of one image has come. It may be read at any time.
type Progress struct {
	mutex sync.Mutex
	blobs map[digest.Digest]blobProgress
}

type blobProgress struct{ done, size int64 }

type progressKey struct{}

// WithProgress returns a context whose export is counted in progress.
func WithProgress(ctx context.Context, progress *Progress) context.Context {
	return context.WithValue(ctx, progressKey{}, progress)
}

// Bytes returns how much of the image's blobs has been downloaded or found in the store, and their total size.
func (p *Progress) Bytes() (done, total int64) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, blob := range p.blobs {
		done += blob.done
		total += blob.size
	}
	return done, total
}

// advance counts n more bytes of a blob. A blob that is downloaded twice counts once.
func advance(ctx context.Context, blob ocispec.Descriptor, n int64) {
	p, counted := ctx.Value(progressKey{}).(*Progress)
	if !counted {
		return
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.blobs == nil {
		p.blobs = map[digest.Digest]blobProgress{}
	}
	p.blobs[blob.Digest] = blobProgress{done: min(p.blobs[blob.Digest].done+n, blob.Size), size: blob.Size}
}

// expectBlobs adds blobs to the total.
func expectBlobs(ctx context.Context, blobs []ocispec.Descriptor) {
	for _, blob := range blobs {
		advance(ctx, blob, 0)
	}
}
