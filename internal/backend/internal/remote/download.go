package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/imagevault/imagevault/internal/backend"
)

const (
	// Unknown stands for a length that is not known yet. As the end of a download, it means the end of the object.
	Unknown = -1
	// maxRestarts limits how often a download starts from the first byte without getting further than before.
	maxRestarts = 8
)

// ErrPastEnd marks a refusal of a range that starts beyond the object's end.
var ErrPastEnd = errors.New("the range is not in the object")

// Source is an object to download.
type Source struct {
	// Name describes the object for messages.
	Name string
	// Open makes one request for the bytes from start up to end. If they are 0 and Unknown, it sends no Range.
	Open func(ctx context.Context, start, end int64) (Content, error)
	// Size asks for the object's length.
	Size func(context.Context) (int64, error)
	// Explain gives the error of a request its reason and message.
	Explain func(error) error
}

// Content is an answer with an object or a part of it.
type Content struct {
	Body   io.ReadCloser
	Length int64
	// Range is the Content-Range header.
	Range string
	// Version tells two contents of the key apart. It is empty if the answer has nothing that does.
	Version string
}

// Download streams the bytes of an object from start up to end, which may be Unknown.
func (r *Retrier) Download(ctx context.Context, source Source, start, end int64) (io.ReadCloser, error) {
	ctx, stop := context.WithCancel(ctx)
	d := &download{retrier: r, source: source, ctx: ctx, stop: stop, start: start, position: start, end: end, ranged: end != Unknown}
	if err := r.Do(ctx, Request{Send: d.open}); err != nil {
		stop()
		return nil, source.Explain(err)
	}
	return d, nil
}

// download streams an object or a range of it, and resumes where an answer breaks off.
type download struct {
	retrier *Retrier
	source  Source
	ctx     context.Context
	stop    context.CancelFunc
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
	resumes := d.position > d.start
	end := int64(Unknown)
	if d.ranged {
		end = d.end
	}
	ctx, cancel := context.WithCancel(d.ctx)
	defer context.AfterFunc(attempt, cancel)()
	content, err := d.source.Open(ctx, d.position, end)
	if err != nil {
		cancel()
		if resumes && errors.Is(err, ErrPastEnd) {
			return d.changed()
		}
		return err
	}
	d.body = content.Body
	d.cancel = cancel
	if resumes && (content.Version == "" || content.Version != d.version) {
		err = d.changed()
	} else {
		d.version = content.Version
		err = d.locate(content.Range, content.Length)
	}
	if err != nil {
		d.drop()
	}
	return err
}

func (d *download) changed() error {
	return backend.Errorf(backend.UnexpectedFailure, "a read of %s broke off and cannot be resumed, since %w: try again", d.source.Name, backend.ErrChanged)
}

// locate works out which part of the object a new body has.
func (d *download) locate(contentRange string, length int64) error {
	first, size := int64(0), length
	if contentRange != "" {
		size = Unknown // the header may end in "/*"
		if n, _ := fmt.Sscanf(contentRange, "bytes %d-%d/%d", &first, new(int64), &size); n < 2 || first < 0 || first > d.position {
			return Unusable("a Content-Range that is not the Range that was asked for")
		}
	}
	if d.skip = d.position - first; d.skip > 0 {
		if d.restarts++; d.restarts > maxRestarts {
			return Unusable("the whole object in place of the Range that was asked for, and keeps breaking off")
		}
	}
	if size != Unknown && (!d.ranged || size < d.end) {
		d.end = size
	}
	return nil
}

func (d *download) Read(p []byte) (n int, _ error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for n == 0 && len(p) > 0 && d.err == nil {
		if d.end != Unknown && d.position >= d.end {
			return 0, io.EOF
		}
		ended := false
		err := d.retrier.Do(d.ctx, Request{Send: func(attempt context.Context) (err error) {
			n, ended, err = d.readOnce(attempt, p)
			return err
		}})
		if d.err = d.source.Explain(err); ended {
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
	} else if d.end != Unknown {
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
		return n, d.end == Unknown && errors.Is(err, io.EOF), nil
	case err == nil, d.position == d.end:
		return 0, false, nil
	case d.end == Unknown && errors.Is(err, io.EOF):
		return 0, true, nil
	}
	return 0, false, ErrCut
}

// findEnd asks for the object's size, because an answer without a Content-Length may have been cut unnoticed.
func (d *download) findEnd() (err error) {
	if d.end, err = d.source.Size(d.ctx); err == nil && d.end < d.position {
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
