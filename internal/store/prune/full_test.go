package prune_test

import (
	"context"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backendtest"
	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/prune"
	"github.com/imagevault/imagevault/internal/store/verify"
	"github.com/imagevault/imagevault/test/lab"
)

var errFull = backend.Full.Errorf("full")

func TestFullStoreCanBeFreed(t *testing.T) {
	free := func(t *testing.T, storage backend.Backend, fill func()) *store.Store {
		s := create(t, storage)
		kept := hold(t, s, "a", "a.test/app:kept", "kept")
		before := content(t, storage)
		large := hold(t, s, "a", "a.test/app:large", strings.Repeat("large", 50_000))
		fill()
		_, err := exportLayers(t.Context(), s, "a", "a.test/app:new", "new")
		require.Equal(t, backend.Full, fault.ReasonOf(err))
		require.NoError(t, s.Release(t.Context(), large))
		fill()
		assert.Greater(t, mustPrune(t, s).Bytes, int64(250_000))
		assert.Equal(t, before, content(t, storage))
		assert.Zero(t, verify.New(s, verify.Content).Verify(t.Context(), kept))
		return s
	}
	t.Run("tmpfs", func(t *testing.T) {
		disk := lab.SmallDisk(t, 1<<20)
		s := free(t, directory.New(disk+"/store"), func() {
			filler, err := os.CreateTemp(disk, "")
			require.NoError(t, err)
			defer filler.Close()
			_, err = filler.Write(make([]byte, 1<<20))
			require.ErrorIs(t, err, syscall.ENOSPC)
		})
		hold(t, s, "a", "a.test/app:new", "new")
	})
	t.Run("minio with a quota", func(t *testing.T) {
		config := backendtest.NewBucket(t)
		free(t, backendtest.NewS3(t, config), func() { backendtest.MinIO(t).SetQuota(t, config.Bucket, 1) })
	})
}

// refusingWrites returns a client that has no room even for an empty object, as a bucket that is over its quota.
func (m *memory) refusingWrites() *client {
	return m.watched(func(request string) error {
		if strings.HasPrefix(request, "put") {
			return errFull
		}
		return nil
	})
}

func TestReleaseThatCannotBeRecordedIsPrunedAtOnce(t *testing.T) {
	bucket := newMemory()
	s := create(t, bucket.direct())
	hold(t, s, "a", "a.test/app:kept", "kept")
	before := content(t, bucket.direct())
	first, second := hold(t, s, "a", "a.test/app:large", strings.Repeat("large", 1000)), hold(t, s, "a", "a.test/app:small", "small")

	garbage, err := prune.AfterRelease(t.Context(), s, "a", func() error { return s.Release(t.Context(), second) })
	require.NoError(t, err)
	assert.Nil(t, garbage, "a recorded release is left to the next prune")

	full := create(t, bucket.refusingWrites())
	garbage, err = prune.AfterRelease(t.Context(), full, "a", func() error { return full.Release(t.Context(), first) })
	require.NoError(t, err)
	assert.Empty(t, garbage.Lost)
	assert.Equal(t, before, content(t, bucket.direct()))
}

func TestTagThatAFullStoreCannotMoveKeepsItsImage(t *testing.T) {
	bucket := newMemory()
	s := create(t, bucket.direct())
	hold(t, s, "a", "a.test/app:v1", "old")
	newer := hold(t, s, "b", "a.test/app:v1", "new")
	require.NoError(t, s.Release(t.Context(), newer, hold(t, s, "b", "a.test/app:v2", "other")))
	assert.Equal(t, 2, mustPrune(t, create(t, bucket.refusingWrites())).Blobs)
	_, err := s.Salvage(t.Context(), newer.Reference.At(newer.Digest), nil)
	assert.NoError(t, err)
	assert.Len(t, mustPrune(t, s).Moved, 1)
}

func TestPruneOfAFullStoreWaitsForWriters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := halfReleased(t, 2)
		start := time.Now()
		require.NoError(t, bucket.direct().Put(t.Context(), "imagevault/leases/write/DEAD", []byte("held\n")))
		assert.Equal(t, 2, mustPrune(t, create(t, bucket.refusingWrites())).Blobs)
		assert.WithinRange(t, time.Now(), start.Add(5*time.Minute), start.Add(5*time.Minute+10*time.Second))
	})
}

func TestExportThatTakesTheRoomWhichAPruneMadeIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := newMemory()
		s := create(t, bucket.direct())
		require.NoError(t, s.Release(t.Context(), hold(t, s, "a", "a.test/app:v1", "layer")))
		var room atomic.Bool
		var once sync.Once
		var revived store.Hold
		mustPrune(t, create(t, bucket.watched(func(request string) error {
			if strings.HasPrefix(request, "put") && !room.Load() {
				return errFull
			} else if strings.HasPrefix(request, "delete docker/") {
				once.Do(func() {
					room.Store(true)
					revived = hold(t, s, "a", "a.test/other:v1", "layer")
				})
			}
			return nil
		})))
		assert.Zero(t, verify.New(s, verify.Content).Verify(t.Context(), revived))
	})
}

func TestExportWhileAFullStoresHoldsAreReadIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := newMemory()
		s := create(t, bucket.direct())
		require.NoError(t, s.Release(t.Context(), hold(t, s, "a", "a.test/app:v1", "layer")))
		slow := create(t, &client{bucket: bucket, send: func(_ context.Context, request string, effect func()) error {
			if effect(); !strings.HasPrefix(request, "list imagevault/damage/") { // that one is made under a mutex
				time.Sleep(30 * time.Millisecond)
			}
			return nil
		}})
		var refused, exported atomic.Bool
		var revived store.Hold
		mustPrune(t, create(t, &client{bucket: bucket, send: func(_ context.Context, request string, effect func()) error {
			if strings.HasPrefix(request, "put") {
				refused.Store(true)
				return errFull
			}
			effect()
			if refused.Load() && strings.HasPrefix(request, "list imagevault/holds") && !exported.Swap(true) {
				revived = hold(t, slow, "a", "a.test/other:v1", "layer")
			}
			return nil
		}}))
		require.True(t, exported.Load())
		assert.Zero(t, verify.New(s, verify.Content).Verify(t.Context(), revived))
	})
}
