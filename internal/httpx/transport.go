// Package httpx is the HTTP transport for registries and stores. It times out stalled transfers, refuses cloud
// metadata addresses, and keeps secrets out of error messages.
package httpx

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

const (
	connectTimeout = 5 * time.Second
	// idleConnections exceeds what a Job or command has open to one host, so that every connection can be reused.
	idleConnections = 128
	uploadChunk     = 128 << 10
)

// Timeouts end a request that has stopped moving. One that keeps moving has no time limit.
type Timeouts struct {
	// Answer is how long a response may take to begin, once the request is sent.
	Answer time.Duration
	// Stall is how long no byte of a body may be sent or received.
	Stall time.Duration
}

// NewTransport returns a transport with these timeouts. Nil roots mean the system's.
func NewTransport(roots *x509.CertPool, timeouts Timeouts) http.RoundTripper {
	dialer := newDialer()
	// HTTP/2 stays off: it would squeeze parallel transfers into one connection.
	return &stallTransport{stallTimeout: timeouts.Stall, next: &http.Transport{
		Proxy: http.ProxyFromEnvironment,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return &stallConn{conn, timeouts.Stall}, nil
		},
		TLSClientConfig:       &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(0)},
		TLSHandshakeTimeout:   connectTimeout,
		ResponseHeaderTimeout: timeouts.Answer,
		IdleConnTimeout:       30 * time.Second,
		MaxIdleConnsPerHost:   idleConnections,
		DisableCompression:    true, // bytes must arrive as they were hashed
	}}
}

// Roots adds PEM certificates to the system's. It returns nil if there are none to add.
func Roots(pem string) (*x509.CertPool, error) {
	if pem == "" {
		return nil, nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, fmt.Errorf("load the system's certificates: %w", err)
	}
	if !roots.AppendCertsFromPEM([]byte(pem)) {
		return nil, errors.New("the trusted CA holds no certificate: give it in PEM form")
	}
	return roots, nil
}

// stallConn times out stalled writes. Reads are timed by stallBody instead, because it is normal for a connection
// to receive nothing during a long upload.
type stallConn struct {
	net.Conn
	stallTimeout time.Duration
}

func (c *stallConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.stallTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

// ReadFrom sends a request's body in a quarter of the system calls that net/http would make.
func (c *stallConn) ReadFrom(body io.Reader) (int64, error) {
	size := int64(uploadChunk)
	if limited, ok := body.(*io.LimitedReader); ok {
		size = max(1, min(size, limited.N))
	}
	return io.CopyBuffer(struct{ io.Writer }{c}, body, make([]byte, size))
}

type stallTransport struct {
	next         http.RoundTripper
	stallTimeout time.Duration
}

func (t *stallTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := checkHost(request.URL.Hostname()); err != nil { // behind a proxy, the dialer never sees it
		if request.Body != nil {
			_ = request.Body.Close() // as a RoundTripper must
		}
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	response, err := t.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		cancel(nil)
		return nil, err
	}
	timer := time.AfterFunc(t.stallTimeout, func() { cancel(fmt.Errorf("no data for %s", t.stallTimeout)) })
	timer.Stop()
	response.Body = &stallBody{response.Body, t.stallTimeout, timer, cancel}
	return response, nil
}

// stallBody times out stalled reads. It counts only the time inside Read, so a slow consumer is not mistaken for a
// dead peer.
type stallBody struct {
	body         io.ReadCloser
	stallTimeout time.Duration
	timer        *time.Timer
	cancel       context.CancelCauseFunc
}

func (b *stallBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.stallTimeout)
	defer b.timer.Stop()
	return b.body.Read(p)
}

func (b *stallBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}
