package source

import (
	"context"
	"errors"
	"io"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/fault"
)

const (
	// maxFailures is how many attempts in a row may fail without bringing a new byte.
	maxFailures = 4
	resumeDelay = 200 * time.Millisecond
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

	body     io.ReadCloser
	bodyEnd  int64
	failures int
}

func (r *rangeReader) Read(p []byte) (int, error) {
	if r.next == r.end {
		return 0, io.EOF
	}
	for {
		n, err := r.readOnce(p)
		if err != nil || r.next == r.bodyEnd {
			r.closeBody()
		}
		if n > 0 || err == nil {
			r.failures = 0
			return n, nil
		}
		if err := r.backOff(err); err != nil {
			return 0, err
		}
	}
}

func (r *rangeReader) readOnce(p []byte) (int, error) {
	if r.body == nil {
		if err := r.open(r.end); err != nil {
			return 0, err
		}
	}
	n, err := r.body.Read(p[:min(int64(len(p)), min(r.end, r.bodyEnd)-r.next)])
	r.next += int64(n)
	return n, err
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
		return nil, 0, err
	}
	return body, bodyEnd, nil
}

// backOff waits before the next attempt, or returns an error if there is to be none.
func (r *rangeReader) backOff(cause error) error {
	if errors.Is(cause, io.EOF) {
		cause = r.repository.explainBlob(r.blob, io.ErrUnexpectedEOF)
	}
	if r.failures++; r.failures == maxFailures || fault.ReasonOf(cause) != Unreachable {
		return cause
	}
	select {
	case <-time.After(time.Duration(r.failures-1) * resumeDelay):
		return nil
	case <-r.ctx.Done():
		return r.ctx.Err()
	}
}

func (r *rangeReader) closeBody() {
	if r.body != nil {
		_ = r.body.Close()
		r.body = nil
	}
}
