package store_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend/backendtest"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
	"github.com/imagevault/imagevault/internal/store/storetest"
)

func TestIndexFindsADigestWhoseHoldsChangedAfterItsListing(t *testing.T) {
	bucket := storetest.NewBucket(t, backendtest.MinIO(t))
	image := bucket.AddImage("app")
	ref := storetest.Repository.At(image.Digest)
	first := bucket.AddHold("prod", "v1", image)
	bucket.Flush()
	index := bucket.NewHoldIndex()
	_, err := index.Find(t.Context(), ref)
	require.NoError(t, err)

	require.NoError(t, bucket.Release(t.Context(), first))
	_, err = index.Find(t.Context(), ref)
	assert.ErrorIs(t, err, store.ErrNotFound)

	bucket.AddHold("staging", "", image)
	bucket.Flush()
	_, err = index.Find(t.Context(), ref)
	assert.NoError(t, err)
}

func TestSupersededGoesByTheHoldsTimesAndNotTheObjects(t *testing.T) {
	bucket := storetest.NewBucket(t, backendtest.MinIO(t))
	older := bucket.AddHold("prod", "v1", bucket.AddImage("older"))
	newer := bucket.AddHold("prod", "v1", bucket.AddImage("newer"))
	bucket.AddHold("staging", "v1", bucket.AddImage("another holder's"))
	bucket.Flush()
	require.NoError(t, bucket.Backend().Put(t.Context(), older.Key(), backendtest.Get(t, bucket.Backend(), older.Key())))

	index := bucket.NewHoldIndex()
	for hold, want := range map[*store.Hold]bool{&older: true, &newer: false} {
		superseded, err := index.IsSuperseded(t.Context(), *hold)
		require.NoError(t, err)
		assert.Equal(t, want, superseded, hold.Digest)
	}
}

func TestLongNameIsResolvedFromOneHold(t *testing.T) {
	bucket := storetest.NewBucket(t, backendtest.MinIO(t))
	ref := imageref.Ref{Host: "images.test", Path: strings.Repeat("a", 250)}
	for i := range 5 {
		d := digest.FromString(fmt.Sprint(i))
		hold := store.Hold{Reference: ref.At(d), Digest: d, Holder: "prod"}
		require.NoError(t, objects.PutJSON(t.Context(), bucket.Backend(), hold.Key(), hold))
	}
	first := backendtest.List(t, bucket.Backend(), layout.HoldsPrefix)[0]
	require.NoError(t, bucket.Backend().Put(t.Context(), first, []byte("{")))
	counted, err := store.Open(t.Context(), backendtest.NewS3(t, bucket.Counted))
	require.NoError(t, err)

	cost := bucket.Measure(func() {
		resolved, err := counted.ResolveRepository(t.Context(), layout.Repository(ref))
		require.NoError(t, err)
		assert.Equal(t, ref, resolved)
	})
	assert.Equal(t, 3, cost.Requests, "the listing, the damaged hold and the next")
}
