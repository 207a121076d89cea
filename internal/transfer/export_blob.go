package transfer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
)

// exportBlob stores a blob and links it into the reference's repository.
//
// Anyone can write a manifest that names another image's private layer, so a stored blob is linked
// only on proof that this repository has it: either the source delivers the bytes, or its registry has delivered
// them before and now offers the blob to these credentials.
func (e *imageExport) exportBlob(ctx context.Context, blob ocispec.Descriptor) error {
	stored, done, err := e.lockBlob(ctx, blob)
	if err != nil {
		return err
	}
	defer done()
	if stored {
		if linked, err := e.linkIfProved(ctx, blob); linked || err != nil {
			return err
		}
	}
	if err := e.download(ctx, blob, stored); err != nil {
		return err
	}
	var writes errgroup.Group
	if e.origin != nil {
		writes.Go(func() error { return e.writer.RecordOrigin(ctx, e.ref, blob.Digest) })
	}
	writes.Go(func() error { return e.writer.Link(ctx, e.ref, blob.Digest) })
	return writes.Wait()
}

// linkIfProved makes a stored blob part of the repository, if that needs no download.
func (e *imageExport) linkIfProved(ctx context.Context, blob ocispec.Descriptor) (bool, error) {
	linked, err := e.writer.Linked(ctx, e.ref, blob.Digest)
	if err != nil || !linked && e.origin == nil {
		return false, err
	}
	if !linked {
		offered := make(chan bool, 1)
		go func() { offered <- e.origin.Offers(ctx, blob) }()
		if known, err := e.writer.HasOrigin(ctx, e.ref, blob.Digest); !<-offered || !known {
			return false, err
		}
		if err := e.writer.Link(ctx, e.ref, blob.Digest); err != nil {
			return false, err
		}
	}
	e.Traffic.skipped.Add(blob.Size)
	return true, nil
}

// lockBlob reports whether a blob is stored. If it is not, lockBlob waits until the pacer allows its download, and
// the caller holds the blob's lock until it calls done. Other images that need the blob wait and then check the
// store, so they download it themselves only if this download failed.
func (e *imageExport) lockBlob(ctx context.Context, blob ocispec.Descriptor) (stored bool, done func(), err error) {
	for {
		unlock, err := e.blobLocks.lock(ctx, blob.Digest.String())
		if err != nil {
			return false, nil, err
		}
		if stored, err := e.writer.HasBlob(ctx, blob); stored || err != nil {
			unlock()
			return stored, func() {}, err
		}
		if e.pacer.tryBegin(blob) {
			return false, func() { e.pacer.end(blob); unlock() }, nil
		}
		unlock() // another image may need the blob sooner
		if err := e.pacer.awaitRoom(ctx); err != nil {
			return false, nil, err
		}
	}
}

// begin counts a download's bytes for the run, the image and the pacer.
func (e *imageExport) begin(ctx context.Context, blob ocispec.Descriptor) (progress func(n int), done func()) {
	count, done := e.Traffic.begin(blob)
	return func(n int) {
		count(n)
		advance(ctx, blob, int64(n))
		e.pacer.arrived(blob, n)
	}, done
}

// download reads a blob from the source and checks its digest. It writes the blob unless it is already
// stored.
func (e *imageExport) download(ctx context.Context, blob ocispec.Descriptor, stored bool) error {
	body, err := e.from.OpenBlob(ctx, blob)
	if len(blob.URLs) > 0 && fault.ReasonOf(err) == distribution.NotFound {
		return manifest.ForeignLayer.Errorf("layer %s is kept outside the registry: push the image with its non-distributable layers", blob.Digest)
	} else if err != nil {
		return err
	}
	defer body.Close()
	progress, done := e.begin(ctx, blob)
	defer done()
	if large, ok := body.(*source.Blob); ok && large.Ranged() && !stored {
		err = e.storeRanges(ctx, blob, large, progress)
	} else {
		err = e.storeStream(ctx, blob, countingReader{body, progress}, stored)
	}
	if fault.ReasonOf(err) == manifest.DigestMismatch && e.origin != nil {
		return fmt.Errorf("%w: the registry or a proxy is corrupting it; push the image again", err)
	}
	return err
}

func (e *imageExport) storeStream(ctx context.Context, blob ocispec.Descriptor, stream io.Reader, stored bool) error {
	if stored {
		return manifest.NewChecker(blob, stream).Finish()
	}
	return e.writer.PutBlob(ctx, blob, stream)
}

// storeRanges downloads a blob in parallel ranges. If the registry stops honouring ranges, it starts again
// with a single stream.
func (e *imageExport) storeRanges(ctx context.Context, blob ocispec.Descriptor, download *source.Blob, progress func(int)) error {
	err := e.writer.PutRanges(ctx, blob, func(ctx context.Context, p []byte, offset int64) error {
		return download.ReadRange(ctx, p, offset, progress)
	})
	if !errors.Is(err, source.ErrNoRanges) {
		return err
	}
	stream, err := e.from.OpenBlob(ctx, blob)
	if err != nil {
		return err
	}
	defer stream.Close()
	return e.writer.PutBlob(ctx, blob, countingReader{stream, progress})
}

const maxForeignURLs = 4

// fallBackToDescriptor handles err, the outcome of exportBlob. If the registry does not serve the blob, it
// takes it from the descriptor's embedded data or URLs.
func (e *imageExport) fallBackToDescriptor(ctx context.Context, blob ocispec.Descriptor, err error) error {
	switch reason := fault.ReasonOf(err); {
	case err == nil, reason != manifest.ForeignLayer && reason != distribution.NotFound && reason != distribution.Unauthorized:
		return err
	case len(blob.Data) > 0:
		return e.storeForeign(ctx, blob, func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(blob.Data)), nil })
	case len(blob.URLs) == 0 || e.Source == nil:
		return err
	}
	for _, location := range blob.URLs[:min(len(blob.URLs), maxForeignURLs)] {
		err = e.storeForeign(ctx, blob, func() (io.ReadCloser, error) { return e.Source.Foreign(ctx, location) })
		if err == nil || store.Cause(err) != nil || ctx.Err() != nil {
			return err
		}
	}
	if fault.ReasonOf(err) == manifest.DigestMismatch {
		// Hide the size and hash, which would tell the manifest's author about a server that only we can reach.
		err = errors.New("its URL gives other bytes")
	}
	return manifest.ForeignLayer.Errorf("layer %s is kept outside the registry, and %w: make its URL reachable, "+
		"or push the image with its non-distributable layers", blob.Digest, err)
}

// storeForeign stores and links a blob from outside the registry. It records no origin, since the registry
// delivered nothing, so every export has to prove its access with the bytes.
func (e *imageExport) storeForeign(ctx context.Context, blob ocispec.Descriptor, open func() (io.ReadCloser, error)) error {
	stored, done, err := e.lockBlob(ctx, blob)
	if err != nil {
		return err
	}
	defer done()
	body, err := open()
	if err != nil {
		return err
	}
	defer body.Close()
	progress, finished := e.begin(ctx, blob)
	defer finished()
	if err := e.storeStream(ctx, blob, countingReader{body, progress}, stored); err != nil {
		return err
	}
	return e.writer.Link(ctx, e.ref, blob.Digest)
}
