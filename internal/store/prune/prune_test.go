package prune_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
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
	"github.com/imagevault/imagevault/internal/store/prune"
	"github.com/imagevault/imagevault/internal/store/verify"
	"github.com/imagevault/imagevault/internal/waiting"
	"github.com/imagevault/imagevault/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func create(t *testing.T, storage backend.Backend) *store.Store {
	t.Helper()
	s, err := store.OpenOrCreate(t.Context(), storage)
	require.NoError(t, err)
	return s
}

// exportLayers does what an export does to a store, for an image whose layers are the given texts.
func exportLayers(ctx context.Context, s *store.Store, holder, reference string, layers ...string) (hold store.Hold, err error) {
	ref, _ := imageref.Parse(reference)
	contents := append([]string{`{"os":"linux","architecture":"amd64"}`}, layers...)
	var blobs []ocispec.Descriptor
	for _, content := range contents {
		blobs = append(blobs, ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayer, Digest: digest.FromString(content), Size: int64(len(content))})
	}
	blobs[0].MediaType = ocispec.MediaTypeImageConfig
	body, _ := json.Marshal(map[string]any{"schemaVersion": 2, "mediaType": ocispec.MediaTypeImageManifest, "config": blobs[0], "layers": blobs[1:]})
	root, err := manifest.Parse(digest.FromBytes(body), body)
	if err != nil {
		return hold, err
	}
	graph, err := manifest.LoadPart(ctx, root, nil, nil)
	if err != nil {
		return hold, err
	}
	err = s.Write(ctx, func(w *store.Writer) error {
		for i, blob := range blobs {
			stored, err := s.HasBlob(ctx, blob)
			if err == nil && !stored {
				err = errors.Join(w.PutBlob(ctx, blob, strings.NewReader(contents[i])), w.RecordOrigin(ctx, ref, blob.Digest))
			}
			if err := errors.Join(err, w.Link(ctx, ref, blob.Digest)); err != nil {
				return err
			}
		}
		hold, err = w.Commit(ctx, ref, store.Image{Graph: graph}, holder)
		return err
	})
	return hold, err
}

func hold(t *testing.T, s *store.Store, holder, reference string, layers ...string) store.Hold {
	t.Helper()
	hold, err := exportLayers(t.Context(), s, holder, reference, layers...)
	require.NoError(t, err)
	return hold
}

func mustPrune(t *testing.T, s *store.Store) *prune.Garbage {
	t.Helper()
	garbage, err := prune.Run(t.Context(), s)
	require.NoError(t, err)
	return garbage
}

func content(t *testing.T, storage backend.Backend) []string {
	return append(backendtest.List(t, storage, "docker/"), backendtest.List(t, storage, "imagevault/origins/")...)
}

func TestPruneLeavesExactlyWhatIsHeldOrNotOurs(t *testing.T) {
	backendtest.EachDeleting(t, func(t *testing.T, storage backend.Backend) {
		s := create(t, storage)
		theirs := digest.FromString("theirs").Encoded()
		for _, key := range []string{
			"docker/registry/v2/blobs/notes.txt", "docker/registry/v2/repositories/a.test/app/_uploads/1/data", "imagevault/origins/README",
			"docker/registry/v2/repositories/pushed/_layers/sha256/" + theirs + "/link", "docker/registry/v2/blobs/sha256/" + theirs[:2] + "/" + theirs + "/data",
		} {
			require.NoError(t, storage.Put(t.Context(), key, []byte("theirs")))
		}
		old := hold(t, s, "a", "a.test/app:v1", "base", "old")
		before := content(t, storage)
		released := []store.Hold{hold(t, s, "b", "a.test/app:v1", "base", "old"), hold(t, s, "b", "a.test/app:v1", "base", "new"), hold(t, s, "b", "[::1]:5000/other:v1", "base", "other")}

		planned, err := prune.Plan(t.Context(), s, released...)
		require.NoError(t, err)
		assert.Zero(t, mustPrune(t, s).Bytes)
		require.NoError(t, s.Release(t.Context(), released...))
		garbage := mustPrune(t, s)
		assert.Equal(t, 4, garbage.Blobs)
		assert.Equal(t, planned.Bytes, garbage.Bytes)
		assert.ElementsMatch(t, before, content(t, storage))
		tagged, err := s.Tagged(t.Context(), old.Reference)
		require.NoError(t, err)
		assert.Equal(t, old.Digest, tagged)
		assert.Zero(t, verify.New(s, verify.Content).Verify(t.Context(), old))
		assert.Empty(t, backendtest.List(t, storage, "imagevault/leases/"))
	})
}

func TestPruneDiscardsAbandonedUploadsOfBlobs(t *testing.T) {
	backendtest.EachDeleting(t, func(t *testing.T, storage backend.Backend) {
		s, hex := create(t, storage), digest.FromString("large").Encoded()
		begin := func(key string) backend.Upload {
			upload, err := storage.Begin(t.Context(), key, 5<<20)
			require.NoError(t, err)
			require.NoError(t, upload.WritePart(t.Context(), 0, []byte("part")))
			return upload
		}
		begin("docker/registry/v2/blobs/sha256/" + hex[:2] + "/" + hex + "/data")
		files, _ := os.ReadDir(storage.String() + "/imagevault/uploads")
		for _, file := range files {
			require.NoError(t, os.Chtimes(storage.String()+"/imagevault/uploads/"+file.Name(), time.Time{}, time.Now().Add(-2*time.Hour)))
		}
		archive := begin("archives/app.tar")
		assert.EqualValues(t, len("part"), mustPrune(t, s).Bytes)
		assert.Empty(t, mustPrune(t, s).Uploads)
		assert.NoError(t, archive.Complete(t.Context()))
	})
}

func TestPruneLeavesNoEmptyDirectories(t *testing.T) {
	root := t.TempDir()
	s := create(t, directory.New(root))
	require.NoError(t, s.Release(t.Context(), hold(t, s, "a", "a.test/app:v1", "layer")))
	mustPrune(t, s)
	assert.NoDirExists(t, root+"/docker")
	assert.NoDirExists(t, root+"/imagevault/holds")
}

func TestDoubtStopsAPrune(t *testing.T) {
	for name, spoil := range map[string]func(*client, store.Hold) error{
		"damaged hold": func(c *client, _ store.Hold) error {
			return c.Put(t.Context(), backendtest.List(t, c, "imagevault/holds/")[0], []byte("{"))
		},
		"lost manifest": func(c *client, held store.Hold) error {
			return c.Delete(t.Context(), backendtest.List(t, c, "docker/registry/v2/blobs/sha256/"+held.Digest.Encoded()[:2]+"/"+held.Digest.Encoded()+"/")[0])
		},
	} {
		storage := newMemory().direct()
		s := create(t, storage)
		require.NoError(t, spoil(storage, hold(t, s, "a", "a.test/app:v1", "layer")))
		before := content(t, storage)
		_, err := prune.Run(t.Context(), s)
		assert.Equal(t, store.Damaged, fault.ReasonOf(err), name)
		assert.Equal(t, before, content(t, storage), name)
	}
}

func TestOverlappingWritersDoNotStarveAPrune(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		storage := newMemory().direct()
		s := create(t, storage)
		var writers sync.WaitGroup
		writers.Go(func() {
			for range 100 {
				writers.Go(func() {
					assert.NoError(t, s.Write(t.Context(), func(*store.Writer) error { time.Sleep(time.Minute); return nil }))
				})
				time.Sleep(10 * time.Second)
			}
		})
		time.Sleep(95 * time.Second)
		start := time.Now()
		mustPrune(t, create(t, storage))
		assert.WithinRange(t, time.Now(), start.Add(10*time.Minute), start.Add(13*time.Minute))
		writers.Wait()
	})
}

func TestDeadPruneDelaysWritersByFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		storage := newMemory().direct()
		s, start := create(t, storage), time.Now()
		require.NoError(t, storage.Put(t.Context(), "imagevault/leases/prune/DEAD", []byte("held\n")))
		_, err := prune.Run(t.Context(), s)
		assert.Equal(t, lease.Busy, fault.ReasonOf(err))
		hold(t, s, "a", "a.test/app:v1", "layer")
		assert.WithinRange(t, time.Now(), start.Add(5*time.Minute), start.Add(5*time.Minute+10*time.Second))
	})
}

func TestPruneSaysThatItWaitsForADeadWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		storage := newMemory().direct()
		s, start := create(t, storage), time.Now()
		require.NoError(t, storage.Put(t.Context(), "imagevault/leases/write/DEAD", []byte("held\n")))
		var told strings.Builder
		_, err := prune.Run(waiting.WithObserver(t.Context(), waiting.Log(log.New(&told, "", 0))), s)
		require.NoError(t, err)
		assert.WithinRange(t, time.Now(), start.Add(5*time.Minute), start.Add(5*time.Minute+40*time.Second))
		assert.Contains(t, told.String(), "waiting for the exports to memory to end")
		assert.NotContains(t, backendtest.List(t, storage, "imagevault/"), "imagevault/probe")
	})
}

func TestPruneClearsMarksThatAreRepairedOrHaveNoBlob(t *testing.T) {
	backendtest.EachDeleting(t, func(t *testing.T, storage backend.Backend) {
		s, holds := create(t, storage), map[string]store.Hold{}
		for _, layer := range []string{"damaged", "repaired", "released"} {
			holds[layer] = hold(t, s, "a", "a.test/app:"+layer, layer)
			hex := digest.FromString(layer).Encoded()
			require.NoError(t, storage.Put(t.Context(), "docker/registry/v2/blobs/sha256/"+hex[:2]+"/"+hex+"/data", []byte(strings.ToUpper(layer))))
			require.Len(t, verify.New(s, verify.Content).Verify(t.Context(), holds[layer]).Damage, 1)
		}
		hold(t, s, "a", "a.test/app:repaired", "repaired")
		require.NoError(t, s.Release(t.Context(), holds["released"]))
		require.Len(t, backendtest.List(t, storage, "imagevault/damage/"), 4)

		mustPrune(t, s)
		marks := backendtest.List(t, storage, "imagevault/damage/")
		require.Len(t, marks, 1)
		assert.Regexp(t, digest.FromString("damaged").Encoded()+`/\w+\.found$`, marks[0])
		later := create(t, storage)
		_, err := later.Find(t.Context(), holds["damaged"].Reference)
		assert.Equal(t, store.Damaged, fault.ReasonOf(err))
		_, err = later.Find(t.Context(), holds["repaired"].Reference)
		assert.NoError(t, err)
	})
}

func TestLongListOfReferrersHindersNeitherCommitNorPrune(t *testing.T) {
	for name, c := range map[string]struct{ referrers, annotation int }{
		"many referrers":    {manifest.MaxAttachments, 0},
		"large annotations": {2, manifest.MaxBytes / 2},
	} {
		s := create(t, newMemory().direct())
		held := hold(t, s, "a", "a.test/app:v1", "layer")
		image, err := s.Find(t.Context(), held.Reference)
		require.NoError(t, err)
		for n := range c.referrers {
			body := fmt.Appendf(nil, `{"schemaVersion":2,"manifests":[],"annotations":{"%d":"%s"}}`, n, strings.Repeat("a", c.annotation))
			m, err := manifest.Parse(digest.FromBytes(body), body)
			require.NoError(t, err)
			graph, err := manifest.Load(t.Context(), m, nil)
			require.NoError(t, err)
			image.Attached = append(image.Attached, store.Attached{Attachment: manifest.Attachment{Subject: held.Digest, Digest: m.Digest}, Graph: graph})
		}
		err = s.Write(t.Context(), func(w *store.Writer) error {
			held, err = w.Commit(t.Context(), held.Reference, image, "a")
			return err
		})
		require.NoError(t, err, name)
		assert.Len(t, held.Attachments, c.referrers+1, name)
		assert.Zero(t, mustPrune(t, s).Blobs, name)
	}
}
