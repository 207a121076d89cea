package source

import (
	"context"
	"fmt"
	"io"
	"net/http"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/manifest"
)

// requestRange returns a body that begins at start, and the offset at which it ends. That is not
// always the end that was asked for. If the answer begins elsewhere, the error is ErrNoRanges.
func (r *Repository) requestRange(ctx context.Context, blob ocispec.Descriptor, start, end int64) (io.ReadCloser, int64, error) {
	request := r.api.BlobRequest(http.MethodGet, blob.Digest)
	ranged := end-start < blob.Size
	if ranged {
		// Always with an end: some registries do not parse open ranges.
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", start, end-1))
	}
	response, err := r.api.Stream(ctx, request)
	if ranged && refusesRanges(distribution.RefusalOf(err).Status) {
		return nil, 0, ErrNoRanges
	} else if err != nil {
		return nil, 0, err
	}
	switch {
	case response.StatusCode == http.StatusPartialContent:
		end, err = rangeEnd(blob, start, response.Header.Get("Content-Range"))
	case start == 0:
		end = blob.Size
		err = checkSize(blob, response.ContentLength)
	default:
		err = ErrNoRanges
	}
	if err != nil {
		_ = response.Body.Close()
		return nil, 0, err
	}
	return response.Body, end, nil
}

func refusesRanges(status int) bool {
	return status == http.StatusRequestedRangeNotSatisfiable || status == http.StatusBadRequest || status == http.StatusNotImplemented
}

// rangeEnd reads a Content-Range, which must begin at start.
func rangeEnd(blob ocispec.Descriptor, start int64, contentRange string) (int64, error) {
	first, last, size := int64(-1), int64(-1), int64(-1)
	_, _ = fmt.Sscanf(contentRange, "bytes %d-%d/%d", &first, &last, &size) // the size may be "*"
	if first != start || last < first || last >= blob.Size {
		return 0, ErrNoRanges
	}
	return last + 1, checkSize(blob, size)
}

// checkSize refuses a response of the wrong size before it is downloaded. A negative size means unknown.
func checkSize(blob ocispec.Descriptor, size int64) error {
	if size >= 0 && size != blob.Size {
		return manifest.DigestMismatch.Errorf("blob %s is served with %d bytes instead of its %d", blob.Digest, size, blob.Size)
	}
	return nil
}
