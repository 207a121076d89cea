package source

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/httpx"
	"github.com/imagevault/imagevault/internal/manifest"
)

// requestRange returns a body that begins at start, and the offset at which it ends. That is not
// always the end that was asked for. If the answer begins elsewhere, the error is ErrNoRanges.
func (r *Repository) requestRange(ctx context.Context, blob ocispec.Descriptor, start, end int64) (io.ReadCloser, int64, error) {
	explain := func(err error) error { return r.explainBlob(blob, err) }
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.base+"blobs/"+blob.Digest.String(), nil)
	if err != nil {
		return nil, 0, explain(err)
	}
	ranged := end-start < blob.Size
	if ranged {
		// Always with an end: some registries do not parse open ranges.
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", start, end-1))
	}
	response, err := r.client.Do(request)
	if err != nil {
		return nil, 0, explain(err)
	}
	switch status := response.StatusCode; {
	case status == http.StatusOK && start == 0:
		end = blob.Size
		err = checkSize(blob, response.ContentLength)
	case ranged && status == http.StatusPartialContent:
		end, err = rangeEnd(blob, start, response.Header.Get("Content-Range"))
	case ranged && (status == http.StatusOK || refusesRanges(status)):
		err = ErrNoRanges
	default:
		err = explain(transport.CheckError(response))
	}
	if err != nil {
		_ = response.Body.Close()
		return nil, 0, err
	}
	return httpx.ExplainReads(response.Body, explain), end, nil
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

func (r *Repository) explainBlob(blob ocispec.Descriptor, err error) error {
	return r.registry.Explain(r.subject("blobs", blob.Digest.String()), err)
}
