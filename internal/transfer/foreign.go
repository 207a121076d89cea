package transfer

import (
	"bytes"
	"context"
	"errors"
	"io"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
)

const maxForeignURLs = 4

// orElsewhere follows an attempt to copy a blob from the registry. If the registry does not give
// it, the blob is taken from its descriptor's own data, or from the URLs that this names.
func (e *imageExport) orElsewhere(ctx context.Context, blob ocispec.Descriptor, err error) error {
	switch reason := fault.ReasonOf(err); {
	case err == nil, reason != ForeignLayer && reason != source.NotFound && reason != source.Unauthorized:
		return err
	case len(blob.Data) > 0:
		return e.keepForeign(ctx, blob, func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(blob.Data)), nil })
	case len(blob.URLs) == 0:
		return err
	}
	for _, location := range blob.URLs[:min(len(blob.URLs), maxForeignURLs)] {
		err = e.keepForeign(ctx, blob, func() (io.ReadCloser, error) { return e.Source.Foreign(ctx, location) })
		if err == nil || store.Cause(err) != nil || ctx.Err() != nil {
			return err
		}
	}
	if fault.ReasonOf(err) == manifest.DigestMismatch {
		// The size or hash of what came would tell the manifest's author about a server that only we reach.
		err = errors.New("its URL gives other bytes")
	}
	return ForeignLayer.Errorf("layer %s is kept outside the registry, and %w: make its URL reachable, "+
		"or push the image with its non-distributable layers", blob.Digest, err)
}

// keepForeign records no origin, for the registry delivered nothing. So the bytes are the only proof of access.
func (e *imageExport) keepForeign(ctx context.Context, blob ocispec.Descriptor, open func() (io.ReadCloser, error)) error {
	stored, done, err := e.claim(ctx, blob)
	if err != nil {
		return err
	}
	defer done()
	body, err := open()
	if err != nil {
		return err
	}
	defer body.Close()
	arrived, finished := e.Traffic.begin(blob)
	defer finished()
	if err := e.keepStream(ctx, blob, counted{body, arrived}, stored); err != nil {
		return err
	}
	return e.writer.Link(ctx, e.ref, blob.Digest)
}
