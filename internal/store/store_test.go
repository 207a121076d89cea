package store_test

import (
	"sync"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backendtest"
	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/lease"
	"github.com/imagevault/imagevault/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestOnlyWritersCreateAStore(t *testing.T) {
	backendtest.Each(t, func(t *testing.T, storage backend.Backend) {
		_, err := store.Open(t.Context(), storage)
		assert.Equal(t, store.NotAStore, fault.ReasonOf(err))
		assert.Empty(t, backendtest.List(t, storage, "imagevault/"))

		first := create(t, storage)
		require.NoError(t, first.Probe(t.Context()))
		assert.Equal(t, first.ID(), create(t, storage).ID())
		assert.NotEqual(t, first.ID(), create(t, directory.New(t.TempDir())).ID())
	})
}

func TestFirstWritersMayRace(t *testing.T) {
	backendtest.Each(t, func(t *testing.T, storage backend.Backend) {
		var writers sync.WaitGroup
		for range 8 {
			writers.Go(func() {
				if s, err := store.OpenOrCreate(t.Context(), storage); assert.NoError(t, err) {
					assert.NoError(t, storage.Put(t.Context(), "docker/registry/v2/blobs/x", nil))
					assert.NoError(t, s.Probe(t.Context()))
				}
			})
		}
		writers.Wait()
	})
}

func TestWhatIsNotOursIsRefused(t *testing.T) {
	for reason, object := range map[fault.Reason]struct{ key, content, says string }{
		store.NewerFormat:     {"imagevault/store.json", `{"format":7,"id":{}}`, "format 7"},
		store.Damaged:         {"imagevault/store.json", `{"form`, "store.json"},
		store.ForeignRegistry: {"docker/registry/v2/blobs/x", "theirs", "empty prefix"},
	} {
		backendtest.Each(t, func(t *testing.T, storage backend.Backend) {
			require.NoError(t, storage.Put(t.Context(), object.key, []byte(object.content)))
			_, err := store.OpenOrCreate(t.Context(), storage)
			assert.Equal(t, reason, fault.ReasonOf(err))
			assert.ErrorContains(t, err, object.says)
			assert.Equal(t, object.content, string(backendtest.Get(t, storage, object.key)))
		})
	}
}

func TestWriterCannotCommitAfterItsLease(t *testing.T) {
	storage := directory.New(t.TempDir())
	var kept *store.Writer
	require.NoError(t, create(t, storage).Write(t.Context(), func(w *store.Writer) error {
		kept = w
		return nil
	}))
	body := []byte(`{"schemaVersion":2,"manifests":[]}`)
	root, err := manifest.Parse(digest.FromBytes(body), body)
	require.NoError(t, err)
	ref, err := imageref.Parse("a.test/app:v1")
	require.NoError(t, err)

	_, err = kept.Commit(t.Context(), ref, store.Image{Graph: manifest.Alone(root)}, "a")
	assert.Equal(t, lease.Lapsed, fault.ReasonOf(err))
	assert.Empty(t, backendtest.List(t, storage, "docker/"))
	assert.Empty(t, backendtest.List(t, storage, "imagevault/holds/"))
}
