package runner_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/work"
)

type countedWrites struct {
	backend.Backend
	writes atomic.Int32
}

func (c *countedWrites) Put(ctx context.Context, key string, data []byte) error {
	c.writes.Add(1)
	return c.Backend.Put(ctx, key, data)
}

func (c *countedWrites) Begin(ctx context.Context, key string, partSize int64) (backend.Upload, error) {
	c.writes.Add(1)
	return c.Backend.Begin(ctx, key, partSize)
}

func TestImagesThatFailTogetherShareOneWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		storage := &countedWrites{Backend: directory.New(t.TempDir())}
		s, err := store.OpenOrCreate(t.Context(), storage.Backend)
		require.NoError(t, err)
		session := &runner.Session{Order: work.Order{StoreID: s.ID()}, Backend: storage}
		for round := range 2 {
			var images sync.WaitGroup
			for range 16 {
				images.Go(func() { assert.True(t, session.StoreWorks(t.Context())) })
			}
			images.Wait()
			assert.EqualValues(t, round+1, storage.writes.Load())
			time.Sleep(time.Second)
		}
	})
}
