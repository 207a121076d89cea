package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	minio "github.com/minio/minio-go/v7"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/layout"
)

const (
	unknown = -1
	// maxRestarts limits how often a download starts from the first byte without getting further than before.
	maxRestarts = 8
)

// Get implements backend.Backend.
func (s *Backend) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	return s.download(ctx, key, 0, unknown)
}

// GetRange implements backend.Backend.
func (s *Backend) GetRange(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	return s.download(ctx, key, offset, offset+length)
}

func (s *Backend) download(ctx context.Context, key string, start, end int64) (io.ReadCloser, error) {
	ctx, stop := context.WithCancel(ctx)
	d := &download{backend: s, ctx: ctx, stop: stop, key: key, start: start, position: start, end: end, ranged: end != unknown}
	if err := s.retrier.do(ctx, request{send: d.open}); err != nil {
		stop()
		return nil, s.wrap("read", key, err)
	}
	return d, nil
}

// download streams an object or a range of it, and resumes where an answer breaks off.
type download struct {
	backend *Backend
	ctx     context.Context
	stop    context.CancelFunc
	key     string
	ranged  bool

	// mutex guards the rest, since net/http may close the body of a request while it is being read.
	mutex sync.Mutex
	// These are offsets in the object. The end is unknown while no answer has given the length.
	start, position, end int64
	version              string
	restarts             int
	err                  error

	body   io.ReadCloser // nil between answers
	cancel context.CancelFunc
	// skip counts the bytes of the body that lie before the position, because the server ignored a Range.
	skip int64
}

// open asks for the rest. The body outlives the context of the attempt.
func (d *download) open(attempt context.Context) error {
	var options minio.GetObjectOptions
	resumes := d.position > d.start
	if d.ranged {
		options.Set("Range", fmt.Sprintf("bytes=%d-%d", d.position, d.end-1))
	} else if resumes {
		options.Set("Range", fmt.Sprintf("bytes=%d-", d.position))
	}
	ctx, cancel := context.WithCancel(d.ctx)
	defer context.AfterFunc(attempt, cancel)()
	body, info, header, err := d.backend.core.GetObject(ctx, d.backend.bucket, d.backend.prefix+d.key, options)
	if err != nil {
		cancel()
		if resumes && minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable {
			return d.changed()
		}
		return err
	}
	d.body = body
	d.cancel = cancel
	version := d.versionOf(info)
	if resumes && (version == "" || version != d.version) {
		err = d.changed()
	} else {
		d.version = version
		err = d.locate(header.Get("Content-Range"), info.Size)
	}
	if err != nil {
		d.drop()
	}
	return err
}

// versionOf returns what tells two contents of the key apart, or "" if the answer has nothing that does.
func (d *download) versionOf(info minio.ObjectInfo) string {
	if info.ETag == "" && strings.HasPrefix(d.key, layout.BlobsPrefix) {
		return info.LastModified.String() // too coarse for a record, but a blob changes only when it is repaired
	}
	return info.ETag
}

func (d *download) changed() error {
	return backend.Errorf(backend.UnexpectedFailure, "a read of %s/%s broke off and cannot be resumed, since %w: try again", d.backend, d.key, backend.ErrChanged)
}

// locate works out which part of the object a new body has.
func (d *download) locate(contentRange string, length int64) error {
	first, size := int64(0), length
	if contentRange != "" {
		size = unknown // the header may end in "/*"
		if n, _ := fmt.Sscanf(contentRange, "bytes %d-%d/%d", &first, new(int64), &size); n < 2 || first < 0 || first > d.position {
			return unusable("a Content-Range that is not the Range that was asked for")
		}
	}
	if d.skip = d.position - first; d.skip > 0 {
		if d.restarts++; d.restarts > maxRestarts {
			return unusable("the whole object in place of the Range that was asked for, and keeps breaking off")
		}
	}
	if size != unknown && (!d.ranged || size < d.end) {
		d.end = size
	}
	return nil
}

func (d *download) Read(p []byte) (n int, _ error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for n == 0 && len(p) > 0 && d.err == nil {
		if d.end != unknown && d.position >= d.end {
			return 0, io.EOF
		}
		ended := false
		err := d.backend.retrier.do(d.ctx, request{send: func(attempt context.Context) (err error) {
			n, ended, err = d.readOnce(attempt, p)
			return err
		}})
		if d.err = d.backend.wrap("read", d.key, err); ended {
			d.err = d.findEnd()
		}
	}
	if n > 0 {
		return n, nil
	}
	return 0, d.err
}

// readOnce reads from the current answer, or from a new one. It reports as ended only an answer of unknown
// length.
func (d *download) readOnce(attempt context.Context, p []byte) (n int, ended bool, err error) {
	if d.body == nil {
		if err := d.open(attempt); err != nil {
			return 0, false, err
		}
	}
	if d.skip > 0 {
		p = p[:min(int64(len(p)), d.skip)]
	} else if d.end != unknown {
		p = p[:max(0, min(int64(len(p)), d.end-d.position))]
	}
	stop := context.AfterFunc(attempt, d.cancel)
	n, err = d.body.Read(p)
	stop()
	if err != nil {
		d.drop()
	}
	switch {
	case n > 0 && d.skip > 0:
		d.skip -= int64(n)
		return 0, false, nil
	case n > 0:
		d.position += int64(n)
		d.restarts = 0
		return n, d.end == unknown && errors.Is(err, io.EOF), nil
	case err == nil, d.position == d.end:
		return 0, false, nil
	case d.end == unknown && errors.Is(err, io.EOF):
		return 0, true, nil
	}
	return 0, false, errCut
}

// findEnd asks for the object's size, because an answer without a Content-Length may have been cut unnoticed.
func (d *download) findEnd() (err error) {
	if d.end, err = d.backend.Size(d.ctx, d.key); err == nil && d.end < d.position {
		return d.changed()
	}
	return err
}

func (d *download) drop() {
	if d.body != nil {
		_ = d.body.Close()
		d.cancel()
		d.body = nil
	}
}

func (d *download) Close() error {
	d.stop()
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.drop()
	d.err = http.ErrBodyReadAfterClose
	return nil
}
