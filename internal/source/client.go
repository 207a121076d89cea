// Package source reads from registries: manifests as opaque bytes, blobs as streams.
package source

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/imagevault/imagevault/internal/httpx"
)

const (
	pingTimeout         = 8 * time.Second
	defaultStallTimeout = 30 * time.Second
)

// Options configure a Client. The zero value trusts the system's roots and insists on TLS.
type Options struct {
	Roots *x509.CertPool
	// PlainHTTP reports whether a host[:port] may be used without TLS.
	PlainHTTP func(host string) bool
	// StallTimeout is how long a request may stall, with no byte sent or received, before it fails.
	StallTimeout time.Duration
	// MaxWait is the longest Retry-After that a request waits for. With a longer one, the request fails.
	MaxWait time.Duration
	// Mirrors are tried in turn before the host[:port] that they are listed under.
	Mirrors map[string][]Mirror
	// NodeLocal reports whether a host[:port] exists only on a node. Such a host is never contacted.
	NodeLocal func(host string) bool
}

// Client reads from registries for one Job or command. It pings each registry once and caches the outcome, so a
// dead one costs a single timeout however many images it has.
type Client struct {
	Options
	transport  http.RoundTripper
	registries sync.Map // host → func() (*Registry, error)
}

// NewClient returns a Client. It makes no request.
func NewClient(options Options) *Client {
	never := func(string) bool { return false }
	if options.PlainHTTP == nil {
		options.PlainHTTP = never
	}
	if options.NodeLocal == nil {
		options.NodeLocal = never
	}
	return &Client{Options: options, transport: httpx.NewTransport(options.Roots, cmp.Or(options.StallTimeout, defaultStallTimeout))}
}

// Registry is a host that has answered as a registry.
type Registry struct {
	Name name.Registry
	// Transport sends no credentials.
	Transport http.RoundTripper

	host      string
	plainHTTP bool
	challenge *transport.Challenge
	maxWait   time.Duration
	limiters  sync.Map // Credential → *rateLimiter
}

// Registry pings a host[:port], or returns the outcome of the earlier ping.
func (c *Client) Registry(ctx context.Context, host string) (*Registry, error) {
	once, _ := c.registries.LoadOrStore(host, sync.OnceValues(func() (*Registry, error) { return c.connect(ctx, host) }))
	return once.(func() (*Registry, error))()
}

func (c *Client) connect(ctx context.Context, host string) (*Registry, error) {
	registry := &Registry{host: host, plainHTTP: c.PlainHTTP(host), Transport: c.transport, maxWait: c.MaxWait}
	var options []name.Option
	if registry.plainHTTP {
		options = append(options, name.Insecure)
	} else {
		registry.Transport = tlsOnly{c.transport}
	}
	var err error
	if registry.Name, err = name.NewRegistry(address(host), options...); err != nil {
		return nil, Unreachable.Errorf("%q is not the address of a registry", host)
	}
	err = registry.ping(ctx)
	if until, paused := PausedUntil(err); paused && time.Until(until) <= c.MaxWait {
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(until)):
			err = registry.ping(ctx)
		}
	}
	return registry, err
}

func (r *Registry) ping(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	r.challenge, err = transport.Ping(ctx, r.Name, &rateLimiter{host: r.host, next: r.retryTransport()})
	return r.Explain("the registry API", err)
}

func address(host string) string {
	if host == "docker.io" {
		return "registry-1.docker.io"
	}
	return host
}

func (r *Registry) usesTokens() bool { return strings.EqualFold(r.challenge.Scheme, "bearer") }

// limiterFor returns one limiter for each credential, because registries limit each account separately.
func (r *Registry) limiterFor(credential Credential) *rateLimiter {
	found, _ := r.limiters.LoadOrStore(credential, &rateLimiter{host: r.host, next: r.retryTransport(), maxWait: r.maxWait})
	return found.(*rateLimiter)
}

// retryTransport retries brief server errors. A longer outage is left to whoever schedules the next attempt.
func (r *Registry) retryTransport() http.RoundTripper {
	return transport.NewRetry(transport.NewUserAgent(r.Transport, "imagevault"), transport.WithRetryStatusCodes(
		http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout))
}

// tlsOnly refuses plain HTTP, which a redirect or go-containerregistry's fallback for private addresses could lead
// to.
type tlsOnly struct{ next http.RoundTripper }

func (t tlsOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" {
		return nil, errors.New("plain HTTP was not allowed for this registry")
	}
	return t.next.RoundTrip(request)
}
