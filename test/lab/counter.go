package lab

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
)

// Counter is a proxy that counts what clients ask of an object store.
type Counter struct {
	// Endpoint is a URL such as http://127.0.0.1:41234.
	Endpoint string

	requests, pages, keys, leases atomic.Int64
}

// Cost is what some work has asked of an object store.
type Cost struct {
	// Requests counts a listing once, and Pages counts its pages after the first.
	Requests, Pages int
	// Keys counts the keys in all listings.
	Keys int
	// Leases counts those of the requests that are for leases. Their number depends on timing.
	Leases int
}

// StartCounter starts a proxy for the server.
func StartCounter(t T, server *MinIO) *Counter {
	t.Helper()
	target, err := url.Parse(server.Endpoint)
	must(t, err)
	c := &Counter{}
	transport := &http.Transport{MaxIdleConnsPerHost: 128, DisableCompression: true}
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = transport
	proxy.ModifyResponse = c.count
	front := httptest.NewServer(proxy)
	t.Cleanup(front.Close)
	t.Cleanup(transport.CloseIdleConnections)
	c.Endpoint = front.URL
	return c
}

// Measure returns the cost of work. Nothing else may use the proxy meanwhile.
func (c *Counter) Measure(work func()) Cost {
	requests, pages, keys, leases := c.requests.Load(), c.pages.Load(), c.keys.Load(), c.leases.Load()
	work()
	return Cost{int(c.requests.Load() - requests), int(c.pages.Load() - pages), int(c.keys.Load() - keys), int(c.leases.Load() - leases)}
}

func (c *Counter) count(answer *http.Response) error {
	query := answer.Request.URL.Query()
	if query.Get("continuation-token") == "" {
		c.requests.Add(1)
	} else {
		c.pages.Add(1)
	}
	if target := answer.Request.URL.Path + query.Get("prefix"); strings.Contains(target, "/leases/write/") || strings.Contains(target, "/leases/prune/") {
		c.leases.Add(1)
	}
	if !query.Has("list-type") {
		return nil
	}
	defer answer.Body.Close()
	page, err := io.ReadAll(answer.Body)
	c.keys.Add(int64(bytes.Count(page, []byte("<Contents>"))))
	answer.Body = io.NopCloser(bytes.NewReader(page))
	return err
}
