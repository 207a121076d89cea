package registry_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backendtest"
	"github.com/imagevault/imagevault/internal/registry"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/prune"
	"github.com/imagevault/imagevault/internal/store/verify"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/test/lab"
)

func TestAnImagesWholeLifeInAFlakyBucket(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute) // less than a lease that was left to expire
	defer cancel()
	flaky := lab.StartFlaky(t, strings.TrimPrefix(minio(t).Endpoint, "http://"), 0.2, 1)
	newBucket := func() backend.Backend {
		return backendtest.NewS3(t, backend.S3{Bucket: minio(t).NewBucket(t), Endpoint: "http://" + flaky.Host, AccessKeyID: lab.AccessKey, SecretAccessKey: lab.SecretKey})
	}
	first, second := start(t, registry.Config{Backend: newBucket()}), start(t, registry.Config{Anonymous: true, Backend: newBucket()})
	path, layer := first.exportLayer(backend.MinPartSize + 1)

	from, err := store.Open(ctx, first.backend)
	require.NoError(t, err)
	holds, err := from.Holds(ctx)
	require.NoError(t, err)
	require.Len(t, holds, 1)
	to, err := store.OpenOrCreate(ctx, second.backend)
	require.NoError(t, err)
	_, err = (&transfer.Copier{From: from, To: to}).Copy(ctx, holds[0].Reference)
	require.NoError(t, err)
	assert.Zero(t, verify.New(to, verify.Content).Verify(ctx, holds...))

	var pulls sync.WaitGroup
	for i := range 128 {
		pulls.Go(func() {
			header, want := fmt.Sprintf("bytes=%d-%d", i, i+99_999), layer[i:i+100_000]
			if i < 4 {
				header, want = "", layer
			}
			served, err := download(ctx, "http://"+second.host+path, header)
			assert.NoError(t, err)
			assert.Equal(t, digest.FromBytes(want), digest.FromBytes(served))
		})
	}
	pulls.Wait()

	require.NoError(t, from.Release(ctx, holds...))
	_, err = prune.Run(ctx, from)
	require.NoError(t, err)
	assert.Empty(t, backendtest.List(t, first.backend, "docker/"))
	assert.Greater(t, flaky.Spoiled(), 30)
}

func download(ctx context.Context, address, byteRange string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Range", byteRange)
	answer, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	return io.ReadAll(answer.Body)
}

func TestPullOutlastsARestartOfTheBucket(t *testing.T) {
	t.Parallel()
	endpoint, err := url.Parse(minio(t).Endpoint)
	require.NoError(t, err)
	own, err := net.Listen("tcp", lab.ReserveAddress(t))
	require.NoError(t, err)
	front := &httptest.Server{Listener: own, Config: &http.Server{Handler: httputil.NewSingleHostReverseProxy(endpoint)}}
	front.Start()
	v := start(t, registry.Config{Anonymous: true, Backend: backendtest.NewS3(t, backend.S3{
		Bucket: minio(t).NewBucket(t), Endpoint: front.URL, AccessKeyID: lab.AccessKey, SecretAccessKey: lab.SecretKey,
	})})
	path, layer := v.exportLayer(1000)
	front.Close()

	served := make(chan []byte, 1)
	go func() {
		data, _ := download(t.Context(), "http://"+v.host+path, "")
		served <- data
	}()
	require.Eventually(t, func() bool {
		log, _ := os.ReadFile(v.log)
		return len(served) > 0 || strings.Contains(string(log), "waiting for")
	}, time.Minute, 50*time.Millisecond)
	listener, err := net.Listen("tcp", front.Listener.Addr().String())
	require.NoError(t, err)
	restarted := &httptest.Server{Listener: listener, Config: &http.Server{Handler: front.Config.Handler}}
	restarted.Start()
	defer restarted.Close()
	data := <-served
	assert.Equal(t, digest.FromBytes(layer), digest.FromBytes(data), "%.300q", data)
}
