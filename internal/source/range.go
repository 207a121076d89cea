package source

import (
	"context"
	"errors"
	"io"
	"net/http"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// rangeReader reads a blob from offset next to end, and resumes with a new request when one breaks off. Each
// request goes to the registry, never to the target of the last redirect, since such URLs expire.
type rangeReader struct {
	ctx        context.Context
	repository *Repository
	blob       ocispec.Descriptor
	next, end  int64
	// mayRestart allows a fallback if the registry refuses ranges: download from the start, and discard the bytes
	// already read.
	mayRestart bool

	body    io.ReadCloser
	bodyEnd int64
}

func (r *rangeReader) Read(p []byte) (n int, err error) {
	if r.next == r.end {
		return 0, io.EOF
	}
	if r.body != nil {
		if n, err = r.readBody(p); err == nil {
			return n, nil
		}
	}
	err = r.repository.api.Retry(r.ctx, func() error {
		if err = r.open(r.end); err == nil {
			n, err = r.readBody(p)
		}
		return err
	})
	return n, err
}

// readBody fails only if it got no byte. It closes a body that has ended or broken off.
func (r *rangeReader) readBody(p []byte) (int, error) {
	n, err := r.body.Read(p[:min(int64(len(p)), min(r.end, r.bodyEnd)-r.next)])
	r.next += int64(n)
	if err != nil || r.next == r.bodyEnd {
		r.closeBody()
	}
	if n > 0 {
		return n, nil
	}
	return 0, r.explainEOF(err)
}

// explainEOF turns an early end of the body into the error of a cut connection.
func (r *rangeReader) explainEOF(err error) error {
	if api := r.repository.api; errors.Is(err, io.EOF) {
		return api.Explain(api.BlobRequest(http.MethodGet, r.blob.Digest), io.ErrUnexpectedEOF)
	}
	return err
}

// open requests the bytes from r.next up to end.
func (r *rangeReader) open(end int64) error {
	body, bodyEnd, err := r.repository.requestRange(r.ctx, r.blob, r.next, end)
	if errors.Is(err, ErrNoRanges) && r.mayRestart {
		body, bodyEnd, err = r.restart()
	}
	r.body = body
	r.bodyEnd = bodyEnd
	return err
}

func (r *rangeReader) restart() (io.ReadCloser, int64, error) {
	body, bodyEnd, err := r.repository.requestRange(r.ctx, r.blob, 0, r.blob.Size)
	if err != nil {
		return nil, 0, err
	}
	if _, err := io.CopyN(io.Discard, body, r.next); err != nil {
		_ = body.Close()
		return nil, 0, r.explainEOF(err)
	}
	return body, bodyEnd, nil
}

func (r *rangeReader) closeBody() {
	if r.body != nil {
		_ = r.body.Close()
		r.body = nil
	}
}
