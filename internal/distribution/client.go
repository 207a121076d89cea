// Package distribution sends requests to registries, for export and restore alike. It answers challenges, follows
// redirects, keeps to rate limits, retries, and explains the errors.
package distribution

import (
	"cmp"
	"context"
	"crypto/x509"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/imagevault/imagevault/internal/httpx"
)

// defaultTimeouts allow for a proxy cache, which answers only once its own upstream has timed out.
var defaultTimeouts = httpx.Timeouts{Answer: 2 * time.Minute, Stall: 30 * time.Second}

// Options configure a Client. The zero value trusts the system's roots and insists on TLS.
type Options struct {
	Roots *x509.CertPool
	// PlainHTTP reports whether a host[:port] may be used without TLS.
	PlainHTTP func(host string) bool
	Timeouts  httpx.Timeouts
	// MaxWait is how long a request waits for a rate limit to pass. It also limits retries, which end after a
	// minute at the latest.
	MaxWait time.Duration
}

// Client talks to registries for one Job or command. It remembers which ones cannot be reached, so a dead one
// costs a single timeout however many images it has.
type Client struct {
	Options
	// Transport sends no credentials, and does not retry.
	Transport http.RoundTripper

	registries sync.Map // host → func() (*registry, error)
}

// NewClient returns a Client. It makes no request.
func NewClient(options Options) *Client {
	if options.PlainHTTP == nil {
		options.PlainHTTP = func(string) bool { return false }
	}
	base := httpx.NewTransport(options.Roots, cmp.Or(options.Timeouts, defaultTimeouts))
	return &Client{Options: options, Transport: transport.NewUserAgent(base, "imagevault")}
}

// Preconnect opens connections to a registry in the background, so that parallel requests which follow need not wait
// for handshakes. It leaves every failure to those requests.
func (c *Client) Preconnect(ctx context.Context, host string, connections int) {
	go func() { _, _ = c.Open(ctx, Access{Host: host}) }()
	if c.PlainHTTP(host) {
		return // the scheme is not known yet
	}
	for range connections - 1 {
		// net/http finishes and keeps the connection of a cancelled request. Sending one would use up a rate limit.
		ctx, cancel := context.WithCancel(ctx)
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{ConnectStart: func(_, _ string) { cancel() }})
		go func() {
			defer cancel()
			_, _ = newRegistry(c, host).ping(ctx, "https")
		}()
	}
}

// Access names a repository, and how it is to be used.
type Access struct {
	Host, Path string
	Credential Credential
	Push       bool
	// Upstream is the host that a mirror serves images of. It is empty if Host is not a mirror.
	Upstream string
}

// Open returns a repository. It fails only if the registry cannot be reached: credentials are first tried by a request.
func (c *Client) Open(ctx context.Context, access Access) (*Repository, error) {
	once, _ := c.registries.LoadOrStore(access.Host, sync.OnceValues(func() (*registry, error) { return connect(ctx, c, access.Host) }))
	r, err := once.(func() (*registry, error))()
	if err != nil {
		return nil, err
	}
	return newRepository(r, access), nil
}
