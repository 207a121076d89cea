package store

import (
	"context"
	"io"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
)

// parallelParts is how many parts of one blob are in flight. It leaves one buffer for other blobs, in
// case this blob's source stalls.
const parallelParts = partBuffers - 1

// PutBlob stores a blob. Nothing appears under its digest unless the content has the right size and
// digest.
func (w *Writer) PutBlob(ctx context.Context, blob ocispec.Descriptor, content io.Reader) error {
	checked := manifest.NewChecker(blob, content)
	if blob.Size <= backend.MinPartSize {
		return w.putWhole(ctx, blob, checked)
	}
	return w.putParts(ctx, blob, checked.Finish, func(ctx context.Context, upload backend.Upload, p part) (func() error, error) {
		_, err := io.ReadFull(checked, p.data)
		return func() error { return upload.WritePart(ctx, p.index, p.data) }, err
	})
}

// RangeReader fills p with a blob's bytes at offset. It is called for several ranges at once.
type RangeReader func(ctx context.Context, p []byte, offset int64) error

// PutRanges is like PutBlob for a large blob whose ranges can be read in parallel. It uploads each part as
// soon as it has been read, and hashes the parts in order.
func (w *Writer) PutRanges(ctx context.Context, blob ocispec.Descriptor, read RangeReader) error {
	hash := newOrderedHash(blob)
	return w.putParts(ctx, blob, hash.check, func(ctx context.Context, upload backend.Upload, p part) (func() error, error) {
		add := hash.reserve()
		return func() error {
			if err := read(ctx, p.data, p.offset); err != nil {
				return err
			}
			if err := upload.WritePart(ctx, p.index, p.data); err != nil {
				return err
			}
			return add(ctx, p.data)
		}, nil
	})
}

func (w *Writer) putWhole(ctx context.Context, blob ocispec.Descriptor, content *manifest.Checker) (err error) {
	data, err := w.store.buffers.acquire(ctx, blob.Size)
	if err != nil {
		return err
	}
	defer func() { w.store.buffers.free(data, err) }()
	if _, err := io.ReadFull(content, data); err != nil {
		return err
	}
	if err := content.Finish(); err != nil {
		return err
	}
	if err := w.store.backend.Put(ctx, layout.Blob(blob.Digest), data); err != nil {
		return err
	}
	return w.stored(ctx, blob)
}

// stored records that a blob has been written with its right bytes.
func (w *Writer) stored(ctx context.Context, blob ocispec.Descriptor) error {
	if err := w.store.damage.MarkRepaired(ctx, blob.Digest); err != nil {
		return err
	}
	w.store.recent.add(w.seenBlob(blob))
	return nil
}

// part is one part of a blob in a multipart upload.
type part struct {
	index  int
	offset int64
	data   []byte
}

// partStarter is called for each part in order. It returns the rest of the part's work, which runs
// concurrently with that of other parts.
type partStarter func(context.Context, backend.Upload, part) (rest func() error, err error)

// putParts runs a multipart upload. It completes the upload only if check passes after the last part.
func (w *Writer) putParts(ctx context.Context, blob ocispec.Descriptor, check func() error, start partStarter) error {
	upload, err := w.store.backend.Begin(ctx, layout.Blob(blob.Digest), backend.PartSize(blob.Size))
	if err != nil {
		return err
	}
	if err = w.writeParts(ctx, upload, blob.Size, start); err == nil {
		err = check()
	}
	if err := backend.Finish(ctx, upload, err); err != nil {
		return err
	}
	return w.stored(ctx, blob)
}

// writeParts acquires the buffers in the order of the parts. Otherwise later parts, which wait to be
// hashed, could take all the buffers from an earlier one.
func (w *Writer) writeParts(ctx context.Context, upload backend.Upload, total int64, start partStarter) error {
	group, ctx := errgroup.WithContext(ctx)
	running := make(chan struct{}, parallelParts)
	group.Go(func() error {
		size := backend.PartSize(total)
		for index := 0; int64(index)*size < total; index++ {
			offset := int64(index) * size
			running <- struct{}{}
			data, err := w.store.buffers.acquire(ctx, min(size, total-offset))
			if err != nil {
				return err
			}
			rest, err := start(ctx, upload, part{index, offset, data})
			if err != nil {
				w.store.buffers.free(data, err)
				return err
			}
			group.Go(func() error {
				err := rest()
				w.store.buffers.free(data, err)
				<-running
				return err
			})
		}
		return nil
	})
	return group.Wait()
}

// orderedHash hashes a blob whose parts arrive in any order.
type orderedHash struct {
	want     digest.Digest
	digester digest.Digester
	// last is closed once every part that was reserved so far has been added.
	last chan struct{}
}

func newOrderedHash(blob ocispec.Descriptor) *orderedHash {
	h := &orderedHash{want: blob.Digest, digester: blob.Digest.Algorithm().Digester(), last: make(chan struct{})}
	close(h.last)
	return h
}

// reserve is called for each part in order. The function that it returns hashes that part, after waiting
// until the earlier parts are hashed.
func (h *orderedHash) reserve() (add func(context.Context, []byte) error) {
	earlier, added := h.last, make(chan struct{})
	h.last = added
	return func(ctx context.Context, data []byte) error {
		select {
		case <-earlier:
		case <-ctx.Done():
			return ctx.Err()
		}
		defer close(added)
		_, err := h.digester.Hash().Write(data)
		return err
	}
}

func (h *orderedHash) check() error {
	if got := h.digester.Digest(); got != h.want {
		return manifest.DigestMismatch.Errorf("blob %s has wrong bytes, which hash to %s", h.want, got)
	}
	return nil
}
