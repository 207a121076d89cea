package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
)

// ForeignLayer is the reason for a layer that its registry leaves to some other server.
const ForeignLayer fault.Reason = "ForeignLayer"

// exportBlob stores a blob and links it into the reference's repository.
//
// Anyone can write a manifest that names another image's private layer, so a stored blob is linked
// only on proof that this source has it: its bytes, or the word of a host that delivered them before.
func (e *imageExport) exportBlob(ctx context.Context, blob ocispec.Descriptor) error {
	stored, done, err := e.claim(ctx, blob)
	if err != nil {
		return err
	}
	defer done()
	if stored {
		if linked, err := e.Store.Linked(ctx, e.ref, blob.Digest); err != nil {
			return err
		} else if linked {
			e.Traffic.saved.Add(blob.Size)
			return nil
		}
		if known, err := e.writer.HasOrigin(ctx, e.ref, blob.Digest); err != nil {
			return err
		} else if known && e.from.Offers(ctx, blob) {
			e.Traffic.saved.Add(blob.Size)
			return e.writer.Link(ctx, e.ref, blob.Digest)
		}
	}
	if err := e.download(ctx, blob, stored); err != nil {
		return err
	}
	if err := e.writer.RecordOrigin(ctx, e.ref, blob.Digest); err != nil {
		return err
	}
	return e.writer.Link(ctx, e.ref, blob.Digest)
}

// claim reports whether a blob is stored. If not, other images that need it wait until done is
// called, and then look for themselves: they share the bytes, but never a failure.
func (e *imageExport) claim(ctx context.Context, blob ocispec.Descriptor) (stored bool, done func(), err error) {
	if done, err = e.blobTurns.take(ctx, blob.Digest.String()); err != nil {
		return false, nil, err
	}
	if stored, err = e.Store.HasBlob(ctx, blob); stored || err != nil {
		done()
	}
	return stored, done, err
}

// download checks a blob's bytes, and keeps them unless they are stored already.
func (e *imageExport) download(ctx context.Context, blob ocispec.Descriptor, stored bool) error {
	body, err := e.from.Blob(ctx, blob)
	if len(blob.URLs) > 0 && fault.ReasonOf(err) == source.NotFound {
		return ForeignLayer.Errorf("layer %s is kept outside the registry: push the image with its non-distributable layers", blob.Digest)
	} else if err != nil {
		return err
	}
	defer body.Close()
	arrived, done := e.Traffic.begin(blob)
	defer done()
	if stored || !body.Ranged() {
		err = e.keepStream(ctx, blob, counted{body, arrived}, stored)
	} else {
		err = e.keepRanges(ctx, blob, body, arrived)
	}
	if fault.ReasonOf(err) == manifest.DigestMismatch {
		return fmt.Errorf("%w: the registry or a proxy is corrupting it; push the image again", err)
	}
	return err
}

func (e *imageExport) keepStream(ctx context.Context, blob ocispec.Descriptor, stream io.Reader, stored bool) error {
	if stored {
		return manifest.NewChecker(blob, stream).Finish()
	}
	return e.writer.PutBlob(ctx, blob, stream)
}

// keepRanges starts again with a stream if the registry stops honouring ranges.
func (e *imageExport) keepRanges(ctx context.Context, blob ocispec.Descriptor, download *source.Blob, arrived func(int)) error {
	err := e.writer.PutRanges(ctx, blob, func(ctx context.Context, p []byte, offset int64) error {
		return download.ReadRange(ctx, p, offset, arrived)
	})
	if !errors.Is(err, source.ErrNoRanges) {
		return err
	}
	stream, err := e.from.Blob(ctx, blob)
	if err != nil {
		return err
	}
	defer stream.Close()
	return e.writer.PutBlob(ctx, blob, counted{stream, arrived})
}
