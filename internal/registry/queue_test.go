package registry_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/registry"
	"github.com/imagevault/imagevault/internal/ticket"
	"github.com/imagevault/imagevault/test/lab"
)

// largerThanSockets is a size that the kernel does not take from the registry unless the client reads.
const largerThanSockets = 24 << 20

// stall starts a download, and does not read it.
func (v *vault) stall(path string) io.ReadCloser {
	request, err := http.NewRequestWithContext(v.t.Context(), http.MethodGet, "http://"+v.host+path, nil)
	require.NoError(v.t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(v.t, err)
	v.t.Cleanup(func() { _ = response.Body.Close() })
	require.Equal(v.t, http.StatusOK, response.StatusCode)
	return response.Body
}

func TestOnlyDownloadsWaitAndOnlySoMany(t *testing.T) {
	var served *registry.Registry
	v := start(t, registry.Config{Anonymous: true, RescueKeyFile: newFile(t, key)}, func(g *registry.Registry) {
		served = g
		g.LimitDownloads(2, time.Hour)
	})
	path, _ := v.exportLayer(largerThanSockets)
	image := lab.RandomImage(t, "linux/amd64")
	shop, d := v.export("queued:v1", image)
	rescued := "/v2/" + sign(key, shop, d, time.Hour)
	stalled := v.stall(path)
	assert.Equal(t, http.StatusTooManyRequests, v.get(path, "Padding", strings.Repeat("x", 60<<10)).status, "headers take room")

	answers := make(chan answer, 2)
	for _, repository := range []string{"/v2/" + shop, rescued} {
		go func() { answers <- v.get(repository + "/blobs/" + configOf(t, image)) }()
	}
	require.Eventually(t, func() bool { return served.Waiting() == 2 }, time.Minute, time.Millisecond)
	refusal := v.get(path)
	assert.Equal(t, http.StatusTooManyRequests, refusal.status)
	assert.NotEmpty(t, refusal.header.Get("Retry-After"))

	for _, path := range []string{"/healthz", "/v2/", "/v2/" + shop + "/manifests/v1", rescued + "/manifests/" + d} {
		assert.Equal(t, http.StatusOK, v.get(path).status, path)
	}
	assert.Equal(t, http.StatusOK, v.ask(http.MethodHead, path).status)
	lab.Pull(t, v.host+"/"+sign(key, ticket.Canary, d, time.Hour)+":latest")

	require.NoError(t, stalled.Close())
	for range 2 {
		assert.Equal(t, configOf(t, image), digest.FromString((<-answers).body).String())
	}
}

func TestAClientThatDoesNotReadLosesItsPlaceToOneThatWaits(t *testing.T) {
	v := start(t, registry.Config{Anonymous: true}, func(g *registry.Registry) { g.LimitDownloads(1, time.Millisecond) })
	path, data := v.exportLayer(largerThanSockets)
	stalled := v.stall(path)
	started := time.Now()
	assert.True(t, v.get(path).body == string(data), "with nobody waiting, it may take its time")
	assert.Less(t, time.Since(started), time.Minute, "it did not wait for the timeout of every write")
	_, err := io.Copy(io.Discard, stalled)
	assert.Error(t, err)
}
