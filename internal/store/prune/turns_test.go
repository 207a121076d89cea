package prune_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backendtest"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/prune"
	"github.com/imagevault/imagevault/internal/store/verify"
)

// watched returns a client that calls before ahead of each request, and fails the request with its error.
func (m *memory) watched(before func(request string) error) *client {
	return &client{bucket: m, send: func(_ context.Context, request string, effect func()) error {
		err := before(request)
		if err == nil {
			effect()
		}
		return err
	}}
}

func (m *memory) far(delay time.Duration) *client {
	return m.watched(func(request string) error {
		if request != "list imagevault/damage/" { // made under a mutex, where the fake clock cannot advance
			time.Sleep(delay)
		}
		return nil
	})
}

// halfReleased returns a bucket in which every other image is released.
func halfReleased(t *testing.T, images int) *memory {
	bucket := newMemory()
	s := create(t, bucket.direct())
	require.NoError(t, s.Write(t.Context(), func(*store.Writer) error { // one lease for all
		for i := range images {
			hold(t, s, []string{"kept", "released"}[i%2], fmt.Sprintf("a.test/app%d:v%d", i/50, i), fmt.Sprint("layer ", i))
		}
		return nil
	}))
	require.NoError(t, s.ReleaseHolder(t.Context(), "released"))
	return bucket
}

// longestWaitBeside starts a writer that works for a second at each interval, until the prune has ended.
func longestWaitBeside(t *testing.T, writing, pruning *store.Store, interval time.Duration) (longest time.Duration, garbage *prune.Garbage) {
	var mutex sync.Mutex
	var pruned atomic.Bool
	var writers sync.WaitGroup
	writers.Go(func() {
		for ; !pruned.Load(); time.Sleep(interval) {
			writers.Go(func() {
				start := time.Now()
				assert.NoError(t, writing.Write(t.Context(), func(*store.Writer) error {
					mutex.Lock()
					longest = max(longest, time.Since(start))
					mutex.Unlock()
					time.Sleep(time.Second)
					return nil
				}))
			})
		}
	})
	garbage, err := prune.Run(t.Context(), pruning)
	pruned.Store(true)
	writers.Wait()
	require.NoError(t, err)
	return longest, garbage
}

func TestPruneOfAStoreThatIsNeverIdleKeepsNoWriterWaitingLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := halfReleased(t, 400)
		start := time.Now()
		longest, garbage := longestWaitBeside(t, create(t, bucket.far(30*time.Millisecond)), create(t, bucket.far(200*time.Millisecond)), 300*time.Millisecond)
		assert.Less(t, longest, 7*time.Second)
		assert.Equal(t, 400, garbage.Blobs)
		assert.Less(t, time.Since(start), 3*time.Minute)
	})
}

func TestPruneBesideALongExportKeepsNoWriterWaitingLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := halfReleased(t, 4)
		far := func() *store.Store { return create(t, bucket.far(30*time.Millisecond)) }
		go func() {
			assert.NoError(t, far().Write(t.Context(), func(*store.Writer) error { time.Sleep(20 * time.Minute); return nil }))
		}()
		time.Sleep(time.Second)
		start := time.Now()
		longest, garbage := longestWaitBeside(t, far(), far(), 1700*time.Millisecond)
		assert.Less(t, longest, 4*time.Second)
		assert.Equal(t, 4, garbage.Blobs)
		assert.WithinRange(t, time.Now(), start.Add(19*time.Minute), start.Add(21*time.Minute))
	})
}

// pruneAround runs a prune whose deletions are so slow that each kind of object takes a turn, and calls between
// just before the given turn. It reports whether there was such a turn.
func pruneAround(t *testing.T, bucket *memory, turn int64, between func()) bool {
	var turns atomic.Int64
	mustPrune(t, create(t, bucket.watched(func(request string) error {
		if strings.HasPrefix(request, "put imagevault/leases/prune/") && turns.Add(1) == turn {
			between()
		} else if strings.HasPrefix(request, "delete docker/") {
			time.Sleep(2 * time.Second)
		}
		return nil
	})))
	return turns.Load() >= turn
}

func TestWorkBetweenTurnsIsKeptWhole(t *testing.T) {
	const app = "a.test/app:v1"
	for name, between := range map[string]func(*testing.T, *memory, *store.Store){
		"exported again":        func(t *testing.T, _ *memory, s *store.Store) { hold(t, s, "b", app, "garbage") },
		"its layer gets a user": func(t *testing.T, _ *memory, s *store.Store) { hold(t, s, "b", "a.test/other:v1", "garbage", "more") },
		"exported and released": func(t *testing.T, _ *memory, s *store.Store) {
			require.NoError(t, s.Release(t.Context(), hold(t, s, "b", app, "garbage", "more")))
		},
		"an export moves the tag and fails": func(t *testing.T, bucket *memory, _ *store.Store) {
			_, err := exportLayers(t.Context(), create(t, bucket.watched(func(request string) error {
				if strings.HasPrefix(request, "put imagevault/holds/") {
					return backend.AccessDenied.Errorf("denied")
				}
				return nil
			})), "b", app, "garbage")
			require.Error(t, err)
		},
		"another prune runs": func(t *testing.T, _ *memory, s *store.Store) {
			hold(t, s, "b", app, "third")
			require.NoError(t, s.ReleaseHolder(t.Context(), "a"))
			mustPrune(t, s)
		},
	} {
		t.Run(name, func(t *testing.T) {
			for turn, reached := int64(1), true; reached; turn++ {
				synctest.Test(t, func(t *testing.T) {
					bucket := newMemory()
					s := create(t, bucket.direct())
					kept := hold(t, s, "a", app, "kept")
					require.NoError(t, s.Release(t.Context(), hold(t, s, "b", app, "garbage")))
					reached = pruneAround(t, bucket, turn, func() { time.Sleep(time.Second); between(t, bucket, s) })
					require.True(t, reached || turn > 3, "the prune took only %d turns", turn-1)

					holds, err := s.Holds(t.Context())
					require.NoError(t, err)
					assert.Zero(t, verify.New(s, verify.Content).Verify(t.Context(), holds...), "turn %d", turn)
					tagged, err := s.Tagged(t.Context(), kept.Reference)
					require.NoError(t, err)
					_, err = s.Salvage(t.Context(), kept.Reference.At(tagged), nil)
					assert.NoError(t, err, "the tag dangles after turn %d", turn)
					assert.Empty(t, lost(t, s), "turn %d", turn)
				})
			}
		})
	}
}

func TestHoldThatIsRewrittenBetweenTurnsIsReadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := newMemory()
		storage := bucket.direct()
		s := create(t, storage)
		require.NoError(t, exportIndex(t.Context(), s, "a"))
		holds, err := s.Holds(t.Context())
		require.NoError(t, err)
		index, err := s.Manifest(t.Context(), holds[0].Reference, holds[0].Digest)
		require.NoError(t, err)
		// Both versions have the same size and time.
		whole := strings.TrimSuffix(string(backendtest.Get(t, storage, holds[0].Key())), "}\n")
		omitted := fmt.Sprintf(`,"omitted":[%q]`, index.Children[1].Digest)
		require.NoError(t, storage.Put(t.Context(), holds[0].Key(), []byte(whole+omitted+"}")))
		before := content(t, storage)
		require.True(t, pruneAround(t, bucket, 1, func() {
			require.NoError(t, storage.Put(t.Context(), holds[0].Key(), []byte(whole+strings.Repeat(" ", len(omitted))+"}")))
		}))
		assert.Equal(t, before, content(t, storage))
	})
}

func TestRunningExportWithoutACommitNoticeIsNotTakenForLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := newMemory()
		earlier := &client{bucket: bucket, send: func(_ context.Context, request string, effect func()) error {
			if strings.HasPrefix(request, "put imagevault/holds/") {
				time.Sleep(time.Minute)
			}
			if !strings.HasPrefix(request, "put imagevault/leases/commit/") {
				effect()
			}
			return nil
		}}
		go hold(t, create(t, earlier), "a", "a.test/app:v1", "layer")
		time.Sleep(time.Second)
		garbage := mustPrune(t, create(t, bucket.direct()))
		assert.Empty(t, garbage.Lost)
		assert.Zero(t, garbage.Blobs)
	})
}

func TestPruneReadsAManifestOnceHoweverManyHoldIt(t *testing.T) {
	bucket := newMemory()
	s := create(t, bucket.direct())
	first := hold(t, s, "cluster", "a.test/app:v1", "layer")
	for i := range 5 {
		hold(t, s, fmt.Sprint("snapshot/", i), first.Reference.At(first.Digest).String(), "layer")
	}
	var reads atomic.Int64
	mustPrune(t, create(t, bucket.watched(func(request string) error {
		if strings.HasPrefix(request, "get docker/registry/v2/blobs/") {
			reads.Add(1)
		}
		return nil
	})))
	assert.EqualValues(t, 1, reads.Load())
}

func TestExportsLeaveNoEndedLeaseOrCommitNotice(t *testing.T) {
	backendtest.Each(t, func(t *testing.T, storage backend.Backend) {
		s := create(t, storage)
		ended := func() (keys []string) {
			for object, err := range storage.Scan(t.Context(), "imagevault/leases/") {
				if require.NoError(t, err); object.Size == 0 {
					keys = append(keys, object.Key)
				}
			}
			return keys
		}
		// A busy server may answer the trial of the right to delete too late for the first export.
		hold(t, s, "a", "a.test/app:first", "layer")
		before := ended()
		hold(t, s, "a", "a.test/app:second", "layer")
		assert.Equal(t, before, ended())
	})
}

func TestLeaseCostsThreeRoundTripsWithOrWithoutTheRightToDelete(t *testing.T) {
	for _, refusal := range []error{nil, backend.AccessDenied.Errorf("denied")} {
		synctest.Test(t, func(t *testing.T) {
			const roundTrip = 30 * time.Millisecond
			bucket := newMemory()
			s := create(t, bucket.watched(func(request string) error {
				if time.Sleep(roundTrip); strings.HasPrefix(request, "delete") {
					return refusal
				}
				return nil
			}))
			start := time.Now()
			require.NoError(t, s.Write(t.Context(), func(*store.Writer) error { return nil }))
			assert.Equal(t, 3*roundTrip, time.Since(start))
			mustPrune(t, create(t, bucket.direct()))
			assert.Equal(t, 3*roundTrip, time.Since(start), "the lease has ended")
		})
	}
}

func TestExportThatFailsAfterThePlanIsLeftWholeForTheNextPrune(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := newMemory()
		s := create(t, bucket.direct())
		var pruning sync.WaitGroup
		_, err := exportLayers(t.Context(), create(t, &client{bucket: bucket, send: func(_ context.Context, request string, effect func()) error {
			switch {
			case strings.HasPrefix(request, "put") && strings.Contains(request, "/index/"):
				pruning.Go(func() { mustPrune(t, s) })
				time.Sleep(time.Second)
			case strings.HasPrefix(request, "put imagevault/holds/"):
				return errFull
			}
			effect()
			return nil
		}}), "a", "a.test/app:v1", "layer")
		require.Error(t, err)
		pruning.Wait()
		ref, err := imageref.Parse("a.test/app:v1")
		require.NoError(t, err)
		tagged, err := s.Tagged(t.Context(), ref)
		require.NoError(t, err)
		_, err = s.Manifest(t.Context(), ref, tagged)
		require.NoError(t, err, "the tag must not dangle")

		mustPrune(t, s)
		assert.Empty(t, content(t, bucket.direct()))
	})
}
