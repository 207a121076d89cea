package source_test

import (
	"crypto/x509"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/source"
)

func TestConnectOpensConnectionsForAnExportsFirstRequests(t *testing.T) {
	var connections atomic.Int32
	var answering sync.RWMutex // as in a distant registry, no answer frees a connection for the next request
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answering.RLock()
		defer answering.RUnlock()
		assert.Empty(t, r.Header.Get("Authorization"))
		serveIndex(w, r)
	}))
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

	answering.Lock()
	client.Connect(t.Context(), appAt(server))
	assert.Eventually(t, func() bool { return connections.Load() == 8 }, time.Minute, time.Millisecond)
	answering.Unlock()
	_, err := client.Resolve(t.Context(), appAt(server), nil)
	require.NoError(t, err)
	assert.EqualValues(t, 8, connections.Load())
}
