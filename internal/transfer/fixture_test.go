package transfer_test

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/backend/s3"
	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/test/lab"
)

var (
	minio    = lab.Shared(lab.StartMinIO)
	upstream = lab.Shared(lab.StartRegistry)
)

func TestMain(m *testing.M) { lab.Main(m) }

// journal is a list that goroutines add to.
type journal struct {
	mutex   sync.Mutex
	entries []string
}

func (j *journal) add(entry string) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.entries = append(j.entries, entry)
}

// matching returns the entries that contain all of the parts.
func (j *journal) matching(parts ...string) []string {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return slices.DeleteFunc(slices.Clone(j.entries), func(entry string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(entry, part) })
	})
}

// vault is a store that notes what is put into it, apart from leases.
type vault struct {
	backend.Backend
	store *store.Store
	puts  journal
	// serve starts the stock registry on the store.
	serve func() *lab.Registry
}

func (v *vault) Put(ctx context.Context, key string, data []byte) error {
	if !strings.HasPrefix(key, "imagevault/leases/") {
		v.puts.add(key)
	}
	return v.Backend.Put(ctx, key, data)
}

func newVault(t *testing.T, storage backend.Backend, serve func() *lab.Registry) *vault {
	t.Helper()
	v := &vault{Backend: storage, serve: serve}
	var err error
	v.store, err = store.OpenOrCreate(t.Context(), v)
	require.NoError(t, err)
	return v
}

func directoryVault(t *testing.T) *vault {
	dir := t.TempDir()
	return newVault(t, directory.New(dir), func() *lab.Registry { return lab.ServeDirectory(t, dir) })
}

func onEachBackend(t *testing.T, test func(*testing.T, *vault)) {
	t.Run("directory", func(t *testing.T) { test(t, directoryVault(t)) })
	t.Run("s3", func(t *testing.T) {
		endpoint, bucket := minio(t).Endpoint, minio(t).NewBucket(t)
		storage, err := s3.New(backend.S3{
			Bucket: bucket, Prefix: "prod", Endpoint: endpoint, AccessKeyID: lab.AccessKey, SecretAccessKey: lab.SecretKey,
		}, nil)
		require.NoError(t, err)
		test(t, newVault(t, storage, func() *lab.Registry { return lab.ServeBucket(t, endpoint, bucket, "prod") }))
	})
}

func newClient() *source.Client {
	return source.NewClient(distribution.Options{PlainHTTP: func(string) bool { return true }})
}

func (v *vault) exporter(holder string) *transfer.Exporter {
	return &transfer.Exporter{Source: newClient(), Store: v.store, Holder: holder}
}

func (v *vault) export(t *testing.T, image string) transfer.Exported {
	t.Helper()
	exported, err := v.exporter("prod").Export(t.Context(), parse(t, image), nil)
	require.NoError(t, err)
	return exported
}

// front is another host for the upstream registry. It notes requests and can spoil answers.
type front struct {
	*httptest.Server
	host     string
	requests journal
}

type spoiler func(*http.Response) error

func newFront(t *testing.T, spoil spoiler) *front {
	t.Helper()
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: upstream(t).Host})
	proxy.ModifyResponse = spoil
	f := &front{}
	f.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.requests.add(r.Method + " " + r.URL.Path)
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(f.Close)
	f.host = f.Listener.Addr().String()
	return f
}

func parse(t *testing.T, image string) imageref.Ref {
	t.Helper()
	ref, err := imageref.Parse(image)
	require.NoError(t, err)
	return ref
}

// randomLayer returns a layer of exactly that size, and its digest in hex.
func randomLayer(t *testing.T, size int) (v1.Layer, string) {
	t.Helper()
	data := make([]byte, size)
	_, _ = rand.Read(data)
	layer := static.NewLayer(data, types.OCIUncompressedLayer)
	hash, err := layer.Digest()
	require.NoError(t, err)
	return layer, hash.Hex
}

// pushWith pushes a new image that has the layer to a path of the upstream registry.
func pushWith(t *testing.T, path string, layer v1.Layer) {
	t.Helper()
	image, err := mutate.AppendLayers(lab.RandomImage(t, "linux/amd64"), layer)
	require.NoError(t, err)
	lab.Push(t, upstream(t).Host+path, image)
}
