package transfer_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/httpx"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/transfer"
)

const (
	mib = 1 << 20
	// threeParts is the size of a layer that takes three ranges.
	threeParts = 17 * mib
)

// downloadHandler answers the nth download of a layer, counted from 1. The registry is there to be asked.
type downloadHandler func(n int64, w http.ResponseWriter, r *http.Request, registry http.Handler)

func upstreamProxy(t *testing.T) http.Handler { return proxyFor(upstream(t).Host) }

func proxyFor(host string) http.Handler {
	return httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: host})
}

func serve(t *testing.T, handler http.HandlerFunc) (host string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// interceptDownloads returns another host for the upstream registry, and its count of the layer's downloads.
func interceptDownloads(t *testing.T, hex string, answer downloadHandler) (string, *atomic.Int64) {
	registry, downloads := upstreamProxy(t), new(atomic.Int64)
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, hex) {
			answer(downloads.Add(1), w, r, registry)
		} else {
			registry.ServeHTTP(w, r)
		}
	}), downloads
}

// cutWriter passes on so many bytes, calls last, and breaks the connection.
type cutWriter struct {
	http.ResponseWriter
	left int
	last func()
}

func cutAfter(n int, w http.ResponseWriter) *cutWriter { return &cutWriter{w, n, func() {}} }

func (c *cutWriter) Write(p []byte) (int, error) {
	n, err := c.ResponseWriter.Write(p[:min(len(p), c.left)])
	if c.left -= n; n == len(p) {
		return n, err
	}
	c.ResponseWriter.(http.Flusher).Flush()
	c.last()
	return n, io.ErrClosedPipe
}

func withoutRange(r *http.Request) *http.Request {
	r.Header.Del("Range")
	return r
}

func impatientExporter(v *vault) *transfer.Exporter {
	exporter := v.exporter("prod")
	exporter.Source = source.NewClient(distribution.Options{PlainHTTP: func(string) bool { return true }, Timeouts: httpx.Timeouts{Answer: 2 * time.Second, Stall: 2 * time.Second}})
	return exporter
}

func TestDownloadsSurvive(t *testing.T) {
	layer, hex := randomLayer(t, threeParts)
	pushWith(t, "/survivor:v1", layer)
	for name, c := range map[string]struct {
		answer downloadHandler
		// downloads is zero where the layer starts again, after however many ranges were under way.
		downloads int64
	}{
		"a cut every 3 MiB": {downloads: 8, answer: func(_ int64, w http.ResponseWriter, r *http.Request, registry http.Handler) {
			registry.ServeHTTP(cutAfter(3*mib, w), r)
		}},
		"a stall": {downloads: 5, answer: func(n int64, w http.ResponseWriter, r *http.Request, registry http.Handler) {
			if n == 1 {
				w = &cutWriter{w, mib, func() { <-r.Context().Done() }}
			}
			registry.ServeHTTP(w, r)
		}},
		"Range ignored": {downloads: 1, answer: func(_ int64, w http.ResponseWriter, r *http.Request, registry http.Handler) {
			registry.ServeHTTP(w, withoutRange(r))
		}},
		"Range refused": {downloads: 2, answer: func(_ int64, w http.ResponseWriter, r *http.Request, registry http.Handler) {
			if r.Header.Get("Range") != "" {
				w.WriteHeader(http.StatusRequestedRangeNotSatisfiable)
				return
			}
			registry.ServeHTTP(w, r)
		}},
		"a cut, and Range ignored": {downloads: 3, answer: func(n int64, w http.ResponseWriter, r *http.Request, registry http.Handler) {
			if n == 1 {
				w = cutAfter(9*mib, w)
			}
			registry.ServeHTTP(w, withoutRange(r))
		}},
		"Range honoured only once": {answer: func(n int64, w http.ResponseWriter, r *http.Request, registry http.Handler) {
			if n > 1 {
				r = withoutRange(r)
			}
			registry.ServeHTTP(w, r)
		}},
		"ranges from the wrong offset": {answer: func(_ int64, w http.ResponseWriter, r *http.Request, registry http.Handler) {
			if r.Header.Get("Range") != "" {
				r.Header.Set("Range", fmt.Sprint("bytes=0-", 8*mib-1))
			}
			registry.ServeHTTP(w, r)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			host, downloads := interceptDownloads(t, hex, c.answer)
			exporter := impatientExporter(directoryVault(t))
			_, err := exporter.Export(t.Context(), parse(t, host+"/survivor:v1"), nil)
			require.NoError(t, err)
			if c.downloads > 0 {
				assert.Equal(t, c.downloads, downloads.Load())
				assert.InDelta(t, threeParts, exporter.Traffic.Moved(), 10_000, "only the small blobs come on top")
			}
		})
	}
}

func TestDownloadThatNeverAdvancesFails(t *testing.T) {
	layer, hex := randomLayer(t, mib)
	pushWith(t, "/hopeless:v1", layer)
	host, downloads := interceptDownloads(t, hex, func(_ int64, w http.ResponseWriter, r *http.Request, registry http.Handler) {
		registry.ServeHTTP(cutAfter(1000, w), withoutRange(r))
	})
	v := directoryVault(t)

	err := exportAll(t, v, host+"/hopeless:v1")[0]
	assert.Equal(t, distribution.Unreachable, fault.ReasonOf(err))
	assert.ErrorContains(t, err, hex)
	assert.Less(t, downloads.Load(), int64(10))
	assert.Empty(t, v.puts.matching(hex))
}

func TestRangesAreFetchedAtOnce(t *testing.T) {
	layer, hex := randomLayer(t, threeParts)
	pushWith(t, "/parallel:v1", layer)
	allAsked := make(chan struct{})
	host, _ := interceptDownloads(t, hex, func(n int64, w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if n == 3 {
			close(allAsked)
		}
		registry.ServeHTTP(heldWriter{w, r.Context(), allAsked}, r)
	})
	_, err := impatientExporter(directoryVault(t)).Export(t.Context(), parse(t, host+"/parallel:v1"), nil)
	assert.NoError(t, err)
}

// heldWriter sends the headers, and the body only once it is released.
type heldWriter struct {
	http.ResponseWriter
	ctx      context.Context
	released <-chan struct{}
}

func (h heldWriter) Write(p []byte) (int, error) {
	h.ResponseWriter.(http.Flusher).Flush()
	select {
	case <-h.released:
		return h.ResponseWriter.Write(p)
	case <-h.ctx.Done():
		return 0, h.ctx.Err()
	}
}
