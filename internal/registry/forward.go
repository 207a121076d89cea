package registry

import (
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"
)

// peerTransport uses no proxy from the environment. It keeps no connection, because that would outlast the readiness
// of the pod behind it.
var peerTransport = &http.Transport{
	DialContext:        (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
	DisableKeepAlives:  true,
	DisableCompression: true,
}

// forward passes a request that has been authorised on to the registry of another store.
func (g *Registry) forward(w http.ResponseWriter, r *http.Request, req route, store string) (failure error) {
	if g.config.Peer == nil {
		return errDenied
	}
	leave, err := g.forwards.enter(r, req)
	if err != nil {
		return err
	}
	defer leave()
	proxy := httputil.ReverseProxy{
		Transport: peerTransport,
		Rewrite:   func(p *httputil.ProxyRequest) { p.SetURL(&url.URL{Scheme: "http", Host: g.config.Peer(store)}) },
		ErrorLog:  g.errorLog(),
		ModifyResponse: func(*http.Response) error {
			clear(w.Header()) // the peer sends the same ones
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if r.Context().Err() == nil {
				g.config.Log.Error("cannot reach the registry of another store", "store", store, "error", err)
			}
			failure = errNoPeer
		},
	}
	proxy.ServeHTTP(pacedWriter{w, g.forwards}, r)
	return failure
}

// pacedWriter sends each write through the queue, so that a client that stalls is dropped as in a direct download.
type pacedWriter struct {
	http.ResponseWriter
	queue *downloadQueue
}

func (w pacedWriter) Write(chunk []byte) (int, error) {
	if err := w.queue.send(w.ResponseWriter, chunk); err != nil {
		return 0, err
	}
	return len(chunk), nil
}
