package lab

import (
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing/iotest"
	"time"
)

// Flaky is a proxy for a plain HTTP server. It spoils a share of the answers: it cuts them, delays them, loses
// them after the request took effect, or gives a 5xx in their place.
type Flaky struct {
	// Host is an address such as 127.0.0.1:41234.
	Host string

	mutex   sync.Mutex
	random  *rand.Rand
	share   float64
	spoiled int
}

// spoilers change an answer that the server has given. An error becomes a 502.
var spoilers = []func(*http.Response) error{
	func(answer *http.Response) error {
		half := io.MultiReader(io.LimitReader(answer.Body, answer.ContentLength/2), iotest.ErrReader(io.ErrClosedPipe))
		answer.Body = struct {
			io.Reader
			io.Closer
		}{half, answer.Body}
		return nil
	},
	func(*http.Response) error { time.Sleep(300 * time.Millisecond); return nil },
	func(answer *http.Response) error { _ = answer.Body.Close(); panic(http.ErrAbortHandler) },
	func(*http.Response) error { return errors.New("the answer is lost") },
}

// StartFlaky starts a proxy for the host. The seed fixes the series of faults, but not which request gets which.
func StartFlaky(t T, host string, share float64, seed uint64) *Flaky {
	f := &Flaky{random: rand.New(rand.NewPCG(seed, 0)), share: share}
	transport := &http.Transport{MaxIdleConnsPerHost: 128, DisableCompression: true}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: host})
		proxy.Transport = transport
		proxy.ErrorLog = log.New(io.Discard, "", 0)
		switch kind, spoil := f.draw(len(spoilers) + 2); {
		case !spoil:
		case kind < len(spoilers):
			proxy.ModifyResponse = spoilers[kind]
		default:
			w.WriteHeader([]int{http.StatusInternalServerError, http.StatusServiceUnavailable}[kind-len(spoilers)])
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	t.Cleanup(transport.CloseIdleConnections)
	f.Host = server.Listener.Addr().String()
	return f
}

func (f *Flaky) draw(kinds int) (kind int, spoil bool) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.random.Float64() >= f.share {
		return 0, false
	}
	f.spoiled++
	return f.random.IntN(kinds), true
}

// Spoiled counts the answers that were spoiled so far.
func (f *Flaky) Spoiled() int {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.spoiled
}
