package prune_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backendtest"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/prune"
	"github.com/imagevault/imagevault/internal/store/recovery"
)

func lost(t *testing.T, s *store.Store) (references []string) {
	t.Helper()
	images, err := recovery.LostImages(t.Context(), s)
	require.NoError(t, err)
	for _, image := range images {
		references = append(references, image.Reference.String())
	}
	return references
}

// deleteKeys removes the keys below a prefix that contain a text, as a lifecycle rule would.
func deleteKeys(t *testing.T, storage backend.Backend, prefix, containing string) {
	t.Helper()
	for _, key := range backendtest.List(t, storage, prefix) {
		if strings.Contains(key, containing) {
			require.NoError(t, storage.Delete(t.Context(), key))
		}
	}
}

func loseHolds(t *testing.T, storage backend.Backend, holder string) {
	t.Helper()
	deleteKeys(t, storage, "imagevault/holds/", "/"+holder+".json")
}

// exportIndex stores an index of two platforms, which have no blob but a config.
func exportIndex(ctx context.Context, s *store.Store, holder string) error {
	ref, _ := imageref.Parse("a.test/index:v1")
	manifests := map[digest.Digest]*manifest.Manifest{}
	add := func(mediaType, field string, value any) ocispec.Descriptor {
		body, _ := json.Marshal(map[string]any{"schemaVersion": 2, "mediaType": mediaType, field: value})
		d := digest.FromBytes(body)
		manifests[d], _ = manifest.Parse(d, body)
		return ocispec.Descriptor{MediaType: mediaType, Digest: d, Size: int64(len(body))}
	}
	return s.Write(ctx, func(w *store.Writer) error {
		var children []ocispec.Descriptor
		for _, architecture := range []string{"amd64", "arm64"} {
			text := fmt.Sprintf(`{"os":"linux","architecture":%q}`, architecture)
			config := ocispec.Descriptor{MediaType: ocispec.MediaTypeImageConfig, Digest: digest.FromString(text), Size: int64(len(text))}
			if err := w.PutBlob(ctx, config, strings.NewReader(text)); err != nil {
				return err
			}
			if err := w.Link(ctx, ref, config.Digest); err != nil {
				return err
			}
			children = append(children, add(ocispec.MediaTypeImageManifest, "config", config))
		}
		root := manifests[add(ocispec.MediaTypeImageIndex, "manifests", children).Digest]
		graph, err := manifest.Load(ctx, root, func(_ context.Context, d digest.Digest) (*manifest.Manifest, error) { return manifests[d], nil })
		if err == nil {
			_, err = w.Commit(ctx, ref, store.Image{Graph: graph}, holder)
		}
		return err
	})
}

func TestPruneRefusesOnlyIfMostOfTheStoreIsLost(t *testing.T) {
	backendtest.EachDeleting(t, func(t *testing.T, storage backend.Backend) {
		s := create(t, storage)
		for _, name := range []string{"one", "two", "six"} {
			hold(t, s, name, "a.test/app:"+name, name)
		}
		hold(t, s, "large", "a.test/large:v1", strings.Repeat("large", 1000))
		require.NoError(t, s.Release(t.Context(), hold(t, s, "released", "a.test/app:released", strings.Repeat("released", 2000))))
		refuses := func(why string) {
			before := content(t, storage)
			_, err := prune.Run(t.Context(), s)
			assert.Equal(t, prune.HoldsLost, fault.ReasonOf(err), why)
			require.Equal(t, before, content(t, storage), why)
		}

		loseHolds(t, storage, "large")
		refuses("most bytes are lost")
		hold(t, s, "large", "a.test/large:v1", strings.Repeat("large", 1000))
		for _, name := range []string{"one", "two", "six"} {
			loseHolds(t, storage, name)
		}
		refuses("most images are lost")
		hold(t, s, "one", "a.test/app:one", "one")
		hold(t, s, "two", "a.test/app:two", "two")
		assert.Equal(t, []string{"a.test/app:six"}, lost(t, s))
		assert.Len(t, mustPrune(t, s).Lost, 1)
		assert.Empty(t, lost(t, s))
		assert.Empty(t, backendtest.List(t, storage, "imagevault/released/"))
	})
}

func TestReleaseDoesNotHideALaterLoss(t *testing.T) {
	const app = "a.test/app:v1"
	// exportUnaware leaves what an export by a version without release marks does.
	exportUnaware := func(t *testing.T, s *store.Store, storage *client) {
		unaware := &client{bucket: storage.bucket, send: func(_ context.Context, request string, effect func()) error {
			if !strings.HasPrefix(request, "put imagevault/released/") && !strings.HasPrefix(request, "put imagevault/leases/commit/") {
				effect()
			}
			return nil
		}}
		hold(t, create(t, unaware), "b", app, "layer")
		require.Empty(t, lost(t, s))
	}
	for name, history := range map[string]func(*testing.T, *store.Store, *client, store.Hold){
		"exported again": func(t *testing.T, s *store.Store, _ *client, first store.Hold) {
			require.NoError(t, s.Release(t.Context(), first))
			hold(t, s, "b", app, "layer")
		},
		"another holder had it": func(t *testing.T, s *store.Store, _ *client, first store.Hold) {
			hold(t, s, "b", app, "layer")
			require.NoError(t, s.Release(t.Context(), first))
		},
		"held by digest too": func(t *testing.T, s *store.Store, _ *client, first store.Hold) {
			hold(t, s, "b", first.Reference.At(first.Digest).String(), "layer")
			require.NoError(t, s.Release(t.Context(), first))
		},
		"held under another tag too": func(t *testing.T, s *store.Store, _ *client, _ store.Hold) {
			hold(t, s, "b", "a.test/app:latest", "layer")
		},
		"pruned and exported by an older version": func(t *testing.T, s *store.Store, storage *client, first store.Hold) {
			require.NoError(t, s.Release(t.Context(), first))
			deleteKeys(t, storage, "docker/", "")
			time.Sleep(time.Second)
			exportUnaware(t, s, storage)
		},
		"exported by an older version, then pruned": func(t *testing.T, s *store.Store, storage *client, first store.Hold) {
			require.NoError(t, s.Release(t.Context(), first))
			exportUnaware(t, s, storage)
			mustPrune(t, s)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				storage := newMemory().direct()
				s := create(t, storage)
				history(t, s, storage, hold(t, s, "a", app, "layer"))
				require.Empty(t, lost(t, s))
				loseHolds(t, storage, "b")
				assert.Len(t, lost(t, s), 1)
			})
		})
	}
}

func TestKeysThatCannotDeleteCancelAReleaseMark(t *testing.T) {
	config := backendtest.NewBucket(t)
	owner := backendtest.NewS3(t, config)
	s := create(t, owner)
	require.NoError(t, s.Release(t.Context(), hold(t, s, "a", "a.test/app:v1", "layer")))
	keys := backendtest.LeastKeys(t, config.Bucket)
	config.AccessKeyID, config.SecretAccessKey, config.SessionToken = keys.ID, keys.Secret, keys.Token
	hold(t, create(t, backendtest.NewS3(t, config)), "b", "a.test/app:v1", "layer")
	loseHolds(t, owner, "b")
	assert.Equal(t, []string{"a.test/app:v1"}, lost(t, s))
}

func TestInterruptedWorkLeavesNothingThatLooksLost(t *testing.T) {
	type step = func(context.Context, *store.Store) error
	export := func(ctx context.Context, s *store.Store) error { return exportIndex(ctx, s, "a") }
	release := func(ctx context.Context, s *store.Store) error { return s.ReleaseHolder(ctx, "a") }
	for name, steps := range map[string][]step{"export": {export}, "release": {export, release}, "prune": {export, release, pruning}} {
		for survives, finished := int64(0), false; !finished; survives++ {
			synctest.Test(t, func(t *testing.T) {
				storage := newMemory().direct()
				s := create(t, storage)
				for _, earlier := range steps[:len(steps)-1] {
					require.NoError(t, earlier(t.Context(), s))
				}
				var changes atomic.Int64
				dying := &client{bucket: storage.bucket, send: func(_ context.Context, request string, effect func()) error {
					if (strings.HasPrefix(request, "put") || strings.HasPrefix(request, "delete")) && changes.Add(1) > survives {
						return errNoAnswer
					}
					effect()
					return nil
				}}
				finished = steps[len(steps)-1](t.Context(), create(t, dying)) == nil
				assert.Empty(t, lost(t, s), "%s died after %d changes", name, survives)
				time.Sleep(6 * time.Minute)
				require.NoError(t, release(t.Context(), s))
				mustPrune(t, s)
				assert.Empty(t, content(t, storage))
				assert.Empty(t, backendtest.List(t, storage, "imagevault/released/"))
				assert.Empty(t, backendtest.List(t, storage, "imagevault/leases/commit/"))
			})
			require.Less(t, survives, int64(100), "%s never finishes", name)
		}
	}
}

func TestReleaseBesideOtherWorkIsRecorded(t *testing.T) {
	for name, other := range map[string]func(context.Context, *store.Store) error{
		"prune":   pruning,
		"release": func(ctx context.Context, s *store.Store) error { return s.ReleaseHolder(ctx, "b") },
	} {
		storage := newMemory().direct()
		s := create(t, storage)
		first := hold(t, s, "a", "a.test/app:v1", "layer")
		if name == "release" {
			hold(t, s, "b", "a.test/app:v1", "layer")
		}
		slow := &client{bucket: storage.bucket, send: func(ctx context.Context, request string, effect func()) error {
			if strings.HasPrefix(request, "delete imagevault/holds/") {
				assert.NoError(t, other(ctx, s))
			}
			effect()
			return nil
		}}
		require.NoError(t, create(t, slow).Release(t.Context(), first))
		assert.Empty(t, lost(t, s), name)
	}
}

func TestReleaseWorksInAFullStore(t *testing.T) {
	for name, freedByDeletion := range map[string]bool{"a deletion makes room": true, "it stays full": false} {
		storage := newMemory().direct()
		s := create(t, storage)
		held := hold(t, s, "a", "a.test/app:v1", "layer")
		var room atomic.Bool
		full := &client{bucket: storage.bucket, send: func(_ context.Context, request string, effect func()) error {
			if strings.HasPrefix(request, "put") && !room.Load() {
				return backend.Full.Errorf("full")
			} else if strings.HasPrefix(request, "delete") {
				room.Store(freedByDeletion)
			}
			effect()
			return nil
		}}
		require.NoError(t, create(t, full).Release(t.Context(), held), name)
		assert.Empty(t, backendtest.List(t, storage, "imagevault/holds/"), name)
		assert.Equal(t, freedByDeletion, len(lost(t, s)) == 0, name)
	}
}

func TestRequestsOfAPruneGrowNoFasterThanTheStore(t *testing.T) {
	requests := func(images int) int64 {
		storage := newMemory().direct()
		s := create(t, storage)
		for i := range images {
			hold(t, s, []string{"kept", "kept", "kept", "released", "lost"}[i%5], fmt.Sprintf("a.test/app:v%d", i), fmt.Sprint("layer ", i))
		}
		require.NoError(t, s.ReleaseHolder(t.Context(), "released"))
		loseHolds(t, storage, "lost")
		var count atomic.Int64
		counted := &client{bucket: storage.bucket, send: func(_ context.Context, _ string, effect func()) error { count.Add(1); effect(); return nil }}
		assert.Len(t, mustPrune(t, create(t, counted)).Lost, images/5)
		return count.Load()
	}
	assert.LessOrEqual(t, requests(100), 10*requests(10))
}

func TestReleasedIndexThatIsDamagedIsPruned(t *testing.T) {
	for _, prefix := range []string{"docker/registry/v2/blobs/", "docker/registry/v2/repositories/a.test/index/_manifests/revisions/"} {
		storage := newMemory().direct()
		s := create(t, storage)
		require.NoError(t, exportIndex(t.Context(), s, "a"))
		holds, err := s.Holds(t.Context())
		require.NoError(t, err)
		deleteKeys(t, storage, prefix, holds[0].Digest.Encoded())
		require.NoError(t, s.Release(t.Context(), holds...))
		mustPrune(t, s)
		assert.Empty(t, content(t, storage), prefix)
	}
}
