package s3_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backendtest"
	"github.com/imagevault/imagevault/internal/backend/s3"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/test/lab"
)

// spoiler answers a request in MinIO's place. It may call forward to let the request take effect.
type spoiler func(r *http.Request, forward func() *http.Response) (*http.Response, error)

// spoiled is a bucket in MinIO, used from a synctest bubble so that outages and timeouts take no time.
type spoiled struct {
	*s3.Backend
	t      *testing.T
	config backend.S3

	mutex   sync.Mutex
	spoiler spoiler
}

func withSpoiled(t *testing.T, name string, test func(*testing.T, *spoiled)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		config, now := backendtest.NewBucket(t), time.Now()
		config.Region = lab.Region
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(now)) // MinIO refuses a signature from another time
			b := &spoiled{t: t, config: config}
			b.Backend = b.client()
			test(t, b)
		})
	})
}

// client returns the back end of another process.
func (b *spoiled) client() *s3.Backend {
	storage, err := s3.NewWithTransport(b.config, b)
	require.NoError(b.t, err)
	return storage
}

func (b *spoiled) open() *store.Store {
	s, err := store.OpenOrCreate(b.t.Context(), b.client())
	require.NoError(b.t, err)
	return s
}

func (b *spoiled) spoil(s spoiler) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.spoiler = s
}

// spoilOnce spoils the next request that has the method and whose URL contains the text.
func (b *spoiled) spoilOnce(method, text string, s spoiler) {
	struck := false
	b.t.Cleanup(func() { require.True(b.t, struck, "no request was spoiled") })
	b.spoil(func(r *http.Request, forward func() *http.Response) (*http.Response, error) {
		if r.Method != method || !strings.Contains(r.URL.String(), text) {
			return forward(), nil
		}
		b.spoil(nil)
		struck = true
		return s(r, forward)
	})
}

func (b *spoiled) RoundTrip(r *http.Request) (*http.Response, error) {
	forward := func() *http.Response {
		answer, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(r)
		if err != nil {
			return reply(http.StatusBadGateway, "")
		}
		defer answer.Body.Close()
		body, _ := io.ReadAll(answer.Body)
		answer.Body = io.NopCloser(bytes.NewReader(body))
		return answer
	}
	b.mutex.Lock()
	spoil := b.spoiler
	b.mutex.Unlock()
	if spoil == nil {
		return forward(), nil
	}
	return spoil(r, forward)
}

func reply(status int, body string) *http.Response {
	header := http.Header{"Content-Type": {http.DetectContentType([]byte(body))}}
	return &http.Response{StatusCode: status, Status: http.StatusText(status), Header: header, Body: io.NopCloser(strings.NewReader(body))}
}

func answering(status int, body string) spoiler {
	return func(*http.Request, func() *http.Response) (*http.Response, error) { return reply(status, body), nil }
}

func refusing(status int, code string) spoiler {
	return answering(status, "<Error><Code>"+code+"</Code></Error>")
}

func changing(change func(*http.Response)) spoiler {
	return func(_ *http.Request, forward func() *http.Response) (*http.Response, error) {
		answer := forward()
		change(answer)
		return answer, nil
	}
}

// cut ends a body halfway, with the error.
func cut(answer *http.Response, end error) {
	body, _ := io.ReadAll(answer.Body)
	answer.Body = io.NopCloser(io.MultiReader(bytes.NewReader(body[:len(body)/2]), iotest.ErrReader(end)))
}

func losing(_ *http.Request, forward func() *http.Response) (*http.Response, error) {
	forward()
	time.Sleep(5 * time.Second)
	return reply(http.StatusGatewayTimeout, ""), nil
}

func hanging(r *http.Request, _ func() *http.Response) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

// lasting applies a spoiler from now until the time is over.
func lasting(duration time.Duration, s spoiler) spoiler {
	end := time.Now().Add(duration)
	return func(r *http.Request, forward func() *http.Response) (*http.Response, error) {
		if time.Now().After(end) {
			return forward(), nil
		}
		return s(r, forward)
	}
}

// waits collects what the user is told.
type waits struct {
	mutex sync.Mutex
	text  string
}

func (w *waits) observe(reason string) func() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.text += reason + "\n"
	return func() {}
}

func (w *waits) String() string {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.text
}

// setTag is the least work that writes under a lease.
func setTag(ctx context.Context) func(*store.Writer) error {
	return func(w *store.Writer) error {
		return w.SetTag(ctx, imageref.Ref{Host: "a.test", Path: "app", Tag: "v1"}, digest.FromString("image"))
	}
}
