// Package httpx is the HTTP client side that registries and S3 share: it never waits for ever, and
// its errors can be published.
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
	// idleConnections is above what a run has open to one host, so that none is closed only to be made again.
	idleConnections = 128
	uploadChunk     = 128 << 10
)

// NewTransport gives up on a peer that neither sends nor takes a byte for the time of patience.
// A transfer that keeps moving has no limit. Nil roots mean the system's.
func NewTransport(roots *x509.CertPool, patience time.Duration) http.RoundTripper {
	dialer := newDialer()
	// HTTP/2 stays off: it would squeeze parallel transfers into one connection.
	return &watchedTransport{patience: patience, next: &http.Transport{
		Proxy: http.ProxyFromEnvironment,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return &watchedConn{conn, patience}, nil
		},
		TLSClientConfig:       &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(0)},
		TLSHandshakeTimeout:   connectTimeout,
		ResponseHeaderTimeout: patience,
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

// watchedConn bounds writes. Reads are bounded in the body, since a connection rightly hears
// nothing during a long upload.
type watchedConn struct {
	net.Conn
	patience time.Duration
}

func (c *watchedConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.patience)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

// ReadFrom sends a request's body in a quarter of the system calls that net/http would make.
func (c *watchedConn) ReadFrom(body io.Reader) (int64, error) {
	size := int64(uploadChunk)
	if limited, ok := body.(*io.LimitedReader); ok {
		size = max(1, min(size, limited.N))
	}
	return io.CopyBuffer(struct{ io.Writer }{c}, body, make([]byte, size))
}

type watchedTransport struct {
	next     http.RoundTripper
	patience time.Duration
}

func (t *watchedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := checkHost(request.URL.Hostname()); err != nil { // behind a proxy, the dialer never sees it
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	response, err := t.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		cancel(nil)
		return nil, err
	}
	alarm := time.AfterFunc(t.patience, func() { cancel(fmt.Errorf("no data for %s", t.patience)) })
	alarm.Stop()
	response.Body = &watchedBody{response.Body, t.patience, alarm, cancel}
	return response, nil
}

// watchedBody counts only the time inside Read, so a slow consumer is not taken for a dead peer.
type watchedBody struct {
	body     io.ReadCloser
	patience time.Duration
	alarm    *time.Timer
	cancel   context.CancelCauseFunc
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.alarm.Reset(b.patience)
	defer b.alarm.Stop()
	return b.body.Read(p)
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}
