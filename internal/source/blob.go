package source

import (
	"context"
	"errors"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
)

// firstRangeBytes is how much of a large blob the first request asks for. The response shows whether the registry
// supports ranges, which many do without advertising it.
const firstRangeBytes = 8 << 20

// ErrNoRanges means that a registry has stopped honouring ranges. The blob can still be read as a stream.
var ErrNoRanges = errors.New("the registry does not honour ranges")

// Blob is a download that resumes when it is cut or stalls. Read it either as a stream or in
// ranges. The caller checks the bytes.
type Blob struct {
	head   *rangeReader
	ranged bool
	cancel context.CancelFunc
}

// Blob starts a download, and returns once the registry has answered.
func (r *Repository) Blob(ctx context.Context, blob ocispec.Descriptor) (*Blob, error) {
	ctx, cancel := context.WithCancel(ctx)
	head := &rangeReader{ctx: ctx, repository: r, blob: blob, end: blob.Size, mayRestart: true}
	if err := r.api.Retry(ctx, func() error { return head.open(min(blob.Size, firstRangeBytes)) }); err != nil {
		cancel()
		return nil, err
	}
	return &Blob{head: head, ranged: head.bodyEnd < blob.Size, cancel: cancel}, nil
}

func (b *Blob) Read(p []byte) (int, error) { return b.head.Read(p) }

// Close ends the download.
func (b *Blob) Close() error {
	b.cancel()
	b.head.closeBody()
	return nil
}

// Ranged reports whether the blob is large and ReadRange may be used.
func (b *Blob) Ranged() bool { return b.ranged }

// ReadRange fills p with the bytes at offset, and calls progress as they arrive. Calls for different offsets may
// run concurrently.
//
// A distant registry is slow on each connection, and the caller has few buffers, so two connections fill p.
func (b *Blob) ReadRange(ctx context.Context, p []byte, offset int64, progress func(n int)) error {
	if offset == 0 || len(p) <= firstRangeBytes/2 { // the first range has been asked for already
		return b.fill(ctx, p, offset, progress)
	}
	half := len(p) / 2
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return b.fill(ctx, p[:half], offset, progress) })
	group.Go(func() error { return b.fill(ctx, p[half:], offset+int64(half), progress) })
	return group.Wait()
}

func (b *Blob) fill(ctx context.Context, p []byte, offset int64, progress func(n int)) error {
	part := b.head
	if offset == 0 {
		defer context.AfterFunc(ctx, b.cancel)()
	} else {
		part = &rangeReader{ctx: ctx, repository: b.head.repository, blob: b.head.blob, next: offset}
	}
	part.end = offset + int64(len(p))
	part.mayRestart = false
	defer part.closeBody()
	for len(p) > 0 {
		n, err := part.Read(p)
		if err != nil {
			return err
		}
		progress(n)
		p = p[n:]
	}
	return nil
}
