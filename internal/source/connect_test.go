package source_test

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/source"
)

func TestConnectOpensConnectionsForAnExportsFirstRequests(t *testing.T) {
	var connections, requests atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		serveIndex(w, r)
	}))
	// As with a distant registry, all connections are begun before the first is ready.
	begun := make(chan struct{})
	server.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		<-begun
		return nil, nil
	}}
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.StartTLS()
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	client := source.NewClient(distribution.Options{Roots: roots})

	client.Connect(t.Context(), appAt(server))
	assert.Eventually(t, func() bool { return connections.Load() == 8 }, time.Minute, time.Millisecond)
	close(begun)
	_, err := client.Resolve(t.Context(), appAt(server), nil)
	require.NoError(t, err)
	assert.EqualValues(t, 8, connections.Load())
	assert.EqualValues(t, 2, requests.Load(), "only the ping and the manifest count towards a rate limit")
}
