package distribution

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagevault/imagevault/internal/httpx"
	"github.com/imagevault/imagevault/internal/waiting"
)

const (
	pingTimeout = 8 * time.Second
	// connectPatience is short, because a registry that has never been reached is most likely gone.
	connectPatience = 500 * time.Millisecond
	// A request whose body reaches largeBody is not reported as waiting for an answer, since sending it takes long.
	largeBody = 1 << 20
)

var errPlainHTTP = errors.New("plain HTTP was not allowed for this registry")

// registry is a host that has accepted a connection. As a RoundTripper, it sends its requests and their
// redirects, with no credentials.
type registry struct {
	host      string
	base      url.URL
	plainHTTP bool
	transport http.RoundTripper
	maxWait   time.Duration

	health   health
	limiters sync.Map // Credential → *rateLimiter
	// challenge is the latest one, which saves other repositories a refused request.
	challenge atomic.Pointer[challenge]
}

func newRegistry(c *Client, host string) *registry {
	base := url.URL{Host: host, Path: "/v2/"}
	if host == "docker.io" || host == "index.docker.io" {
		base.Host = "registry-1.docker.io"
	}
	return &registry{host: host, base: base, plainHTTP: c.PlainHTTP(host), transport: c.Transport, maxWait: c.MaxWait}
}

func connect(ctx context.Context, c *Client, host string) (*registry, error) {
	r, start := newRegistry(c, host), time.Now()
	return r, waiting.Retry(ctx, host, connectPatience, func() (bool, error) {
		err := r.explain("the registry API", r.chooseScheme(ctx))
		return isTransient(err) && time.Since(start) < connectPatience, err
	})
}

// chooseScheme prefers TLS even where plain HTTP is allowed.
func (r *registry) chooseScheme(ctx context.Context) error {
	_, tlsErr := r.ping(ctx, "https")
	if tlsErr == nil || !r.plainHTTP {
		return tlsErr
	}
	status, err := r.ping(ctx, "http")
	// A port that speaks TLS answers 400 to plain HTTP, or hangs up.
	if httpx.Untrusted(tlsErr) && status == 0 || status == http.StatusBadRequest && !speaksPlainHTTP(tlsErr) {
		return tlsErr
	}
	return err
}

// ping sets the scheme, and fails only if there is no connection. Some registries have no /v2/, and others
// challenge only for a repository, so its answer is no more than a hint at how to log in.
func (r *registry) ping(ctx context.Context, scheme string) (status int, _ error) {
	r.base.Scheme = scheme
	var connected atomic.Bool
	pingCtx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	pingCtx = httptrace.WithClientTrace(pingCtx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	request, err := http.NewRequestWithContext(pingCtx, http.MethodGet, r.base.String(), nil)
	if err != nil {
		return 0, Unreachable.Errorf("%q is not the address of a registry", r.host)
	}
	response, err := r.RoundTrip(request)
	if err != nil {
		if connected.Load() {
			return 0, ctx.Err()
		}
		return 0, err
	}
	defer discard(response)
	r.challenge.Store(challengeOf(response))
	return response.StatusCode, nil
}

// RoundTrip implements http.RoundTripper.
func (r *registry) RoundTrip(request *http.Request) (*http.Response, error) {
	switch {
	case request.URL.Scheme == "https":
	case r.owns(request.URL) && r.base.Scheme == "https":
		// A registry behind a proxy that ends TLS often names itself with the wrong scheme.
		request = request.Clone(request.Context())
		request.URL.Scheme = "https"
		request.URL.Host = r.base.Host
	case !r.plainHTTP:
		closeBody(request)
		return nil, errPlainHTTP
	}
	if request.ContentLength < largeBody {
		defer waiting.Begin(request.Context(), "%s to answer", r.host)()
	}
	response, err := r.transport.RoundTrip(request)
	if err == nil {
		r.health.answered.Store(true)
	}
	return response, err
}

// owns reports whether a URL is the registry's own, and so may be sent its credentials.
func (r *registry) owns(address *url.URL) bool {
	bare := func(host string) string { return strings.TrimSuffix(strings.TrimSuffix(host, ":443"), ":80") }
	return strings.EqualFold(bare(address.Host), bare(r.base.Host))
}

// limiterFor returns one limiter for each credential, because registries limit each account separately.
func (r *registry) limiterFor(credential Credential) *rateLimiter {
	found, _ := r.limiters.LoadOrStore(credential, newRateLimiter(r.host, r, r.maxWait))
	return found.(*rateLimiter)
}

// discard reads a short body to its end, so that the connection is reused.
func discard(response *http.Response) {
	_, _ = io.CopyN(io.Discard, response.Body, 4<<10)
	_ = response.Body.Close()
}

// closeBody closes the body of a request that is not sent, as a RoundTripper must.
func closeBody(request *http.Request) {
	if request.Body != nil {
		_ = request.Body.Close()
	}
}

// rewind returns a copy of a request that was sent, to be sent again.
func rewind(request *http.Request) (again *http.Request, err error) {
	again = request.Clone(request.Context())
	if request.GetBody != nil {
		again.Body, err = request.GetBody()
	}
	return again, err
}
