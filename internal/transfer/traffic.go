package transfer

import (
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/store"
)

// Traffic counts the bytes of layers and configs during a run. It may be read at any time.
type Traffic struct {
	// Watch, if set before the run, is called when a download starts. Of the functions that it returns,
	// progress is called as bytes arrive, possibly from several goroutines, and done at the end.
	Watch func(ocispec.Descriptor) (progress func(n int), done func())

	moved, skipped atomic.Int64
}

// Moved is how many bytes were downloaded.
func (t *Traffic) Moved() int64 { return t.moved.Load() }

// Saved is how many bytes needed no download, because the store had them or another image brought them.
func (t *Traffic) Saved() int64 { return t.skipped.Load() }

// String never says "0 B", which would read like a failed backup.
func (t *Traffic) String() string {
	summary := "no new data"
	if moved := t.Moved(); moved > 0 {
		summary = humanize.IBytes(uint64(moved)) + " copied"
	}
	if skipped := t.Saved(); skipped > 0 {
		summary += fmt.Sprintf(", %s deduplicated", humanize.IBytes(uint64(skipped)))
	}
	return summary
}

func (t *Traffic) begin(blob ocispec.Descriptor) (progress func(n int), done func()) {
	show, done := func(int) {}, func() {}
	if t.Watch != nil {
		show, done = t.Watch(blob)
	}
	return func(n int) {
		t.moved.Add(int64(n))
		show(n)
	}, done
}

type countingReader struct {
	reader   io.Reader
	progress func(n int)
}

func (c countingReader) Read(p []byte) (int, error) {
	n, err := c.reader.Read(p)
	c.progress(n)
	return n, err
}

// open streams a stored blob, and counts it as moved.
func (t *Traffic) open(ctx context.Context, s *store.Store, blob ocispec.Descriptor) (io.ReadCloser, error) {
	body, err := s.OpenBlob(ctx, blob)
	if err != nil {
		return nil, err
	}
	progress, done := t.begin(blob)
	return countingBody{countingReader{body, progress}, body, sync.OnceFunc(done)}, nil
}

type countingBody struct {
	countingReader
	body io.Closer
	done func()
}

func (c countingBody) Close() error {
	c.done()
	return c.body.Close()
}
