package nodeproxy

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
)

// pullThrough sends one request through a new proxy, and returns the answer and all that the proxy logged.
func pullThrough(t *testing.T, to Upstream) (status int, body, logged string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var log strings.Builder
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error)
	go func() { ended <- Serve(ctx, listener, to, slog.New(slog.NewTextHandler(&log, nil))) }()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+listener.Addr().String()+"/v2/a-ticket/blobs/x?ns=a", nil)
	require.NoError(t, err)
	request.Host = "127.0.0.1:30777"
	request.Header.Set("Range", "bytes=5-")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	stop()
	require.NoError(t, <-ended)
	return response.StatusCode, string(data), log.String()
}

func TestEitherTheAddressOrTheNameIsEnough(t *testing.T) {
	serve := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusPartialContent)
		fmt.Fprint(w, r.Host, r.URL, " ", r.Header.Get("Range"))
	}))
	defer serve.Close()
	works := serve.Listener.Addr().String()
	for name, to := range map[string]Upstream{
		"the name fails":       {Address: works, Name: lab.ReserveAddress(t)},
		"the address is stale": {Address: lab.ReserveAddress(t), Name: works},
		"there is only a name": {Name: works},
	} {
		status, body, _ := pullThrough(t, to)
		assert.Equal(t, http.StatusPartialContent, status, name)
		assert.Equal(t, "127.0.0.1:30777/v2/a-ticket/blobs/x?ns=a bytes=5-", body, name)
	}
}

func TestAFailureIsLoggedWithoutTheTicket(t *testing.T) {
	status, _, logged := pullThrough(t, Upstream{Name: lab.ReserveAddress(t)})
	assert.Equal(t, http.StatusBadGateway, status)
	assert.Contains(t, logged, "connection refused")
	assert.NotContains(t, logged, "a-ticket")
}
