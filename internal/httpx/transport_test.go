package httpx

import (
	"bytes"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBurstsOfRequestsShareOneFullHandshake(t *testing.T) {
	const burst = 72 // eight images, each with four blobs and five look-ups
	var connections, fullHandshakes atomic.Int32
	var together sync.WaitGroup
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if !r.TLS.DidResume {
			fullHandshakes.Add(1)
		}
		together.Done()
		together.Wait()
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
	client := http.Client{Transport: NewTransport(roots, Timeouts{Answer: time.Minute, Stall: time.Minute})}

	rounds := []int{1, burst, burst}
	for _, requests := range rounds {
		var round sync.WaitGroup
		together.Add(requests)
		for range requests {
			round.Go(func() {
				if response, err := client.Get(server.URL); assert.NoError(t, err) {
					assert.NoError(t, response.Body.Close())
				} else {
					together.Done() // or the others would wait for ever
				}
			})
		}
		round.Wait()
	}
	assert.EqualValues(t, burst, connections.Load())
	assert.EqualValues(t, len(rounds), fullHandshakes.Load(), "only the first connection, which each round uses")
}

type countedReads struct {
	io.Reader
	reads atomic.Int32
}

func (c *countedReads) Read(p []byte) (int, error) {
	c.reads.Add(1)
	return c.Reader.Read(p)
}

func TestUploadsGoInLargeChunks(t *testing.T) {
	data := bytes.Repeat([]byte("seven b"), uploadChunk)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		got, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		assert.True(t, bytes.Equal(data, got))
	}))
	defer server.Close()
	body := &countedReads{Reader: bytes.NewReader(data)}
	request, err := http.NewRequest(http.MethodPut, server.URL, body)
	require.NoError(t, err)
	request.ContentLength = int64(len(data))

	response, err := NewTransport(nil, Timeouts{Answer: time.Minute, Stall: time.Minute}).RoundTrip(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	assert.LessOrEqual(t, body.reads.Load(), int32(7+2), "net/http looks at the start and the end too")
}
