package store_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store"
)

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
	err = s.Write(ctx, func(ctx context.Context) error {
		for i, blob := range blobs {
			stored, err := s.HasBlob(ctx, blob)
			if err == nil && !stored {
				err = errors.Join(s.PutBlob(ctx, blob, strings.NewReader(contents[i])), s.RecordOrigin(ctx, ref, blob.Digest))
			}
			if err := errors.Join(err, s.Link(ctx, ref, blob.Digest)); err != nil {
				return err
			}
		}
		hold, err = s.Commit(ctx, ref, store.Image{Graph: graph}, holder)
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

func prune(t *testing.T, s *store.Store) *store.Garbage {
	t.Helper()
	garbage, err := s.Prune(t.Context())
	require.NoError(t, err)
	return garbage
}

func content(t *testing.T, backend store.Backend) []string {
	return append(list(t, backend, "docker/"), list(t, backend, "imagevault/origins/")...)
}

func TestPruneLeavesExactlyWhatIsHeldOrNotOurs(t *testing.T) {
	onEachDeletingBackend(t, func(t *testing.T, backend store.Backend) {
		s := create(t, backend)
		theirs := digest.FromString("theirs").Encoded()
		for _, key := range []string{
			"docker/registry/v2/blobs/notes.txt", "docker/registry/v2/repositories/a.test/app/_uploads/1/data", "imagevault/origins/README",
			"docker/registry/v2/repositories/pushed/_layers/sha256/" + theirs + "/link", "docker/registry/v2/blobs/sha256/" + theirs[:2] + "/" + theirs + "/data",
		} {
			require.NoError(t, backend.Put(t.Context(), key, []byte("theirs")))
		}
		old := hold(t, s, "a", "a.test/app:v1", "base", "old")
		before := content(t, backend)
		released := []store.Hold{hold(t, s, "b", "a.test/app:v1", "base", "old"), hold(t, s, "b", "a.test/app:v1", "base", "new"), hold(t, s, "b", "[::1]:5000/other:v1", "base", "other")}

		planned, err := s.Garbage(t.Context(), released...)
		require.NoError(t, err)
		assert.Zero(t, prune(t, s).Bytes)
		require.NoError(t, s.Release(t.Context(), released...))
		garbage := prune(t, s)
		assert.Equal(t, 4, garbage.Blobs)
		assert.Equal(t, planned.Bytes, garbage.Bytes)
		assert.ElementsMatch(t, before, content(t, backend))
		tagged, err := s.Tagged(t.Context(), old.Reference)
		require.NoError(t, err)
		assert.Equal(t, old.Digest, tagged)
		assert.Zero(t, s.NewVerifier(store.Content).Verify(t.Context(), old))
		assert.Len(t, list(t, backend, "imagevault/leases/"), 1)
	})
}

func TestPruneDiscardsAbandonedUploadsOfBlobs(t *testing.T) {
	onEachDeletingBackend(t, func(t *testing.T, backend store.Backend) {
		s, hex := create(t, backend), digest.FromString("large").Encoded()
		begin := func(key string) store.Upload {
			upload, err := backend.Begin(t.Context(), key, 5<<20)
			require.NoError(t, err)
			require.NoError(t, upload.WritePart(t.Context(), 0, []byte("part")))
			return upload
		}
		begin("docker/registry/v2/blobs/sha256/" + hex[:2] + "/" + hex + "/data")
		files, _ := os.ReadDir(backend.String() + "/imagevault/uploads")
		for _, file := range files {
			require.NoError(t, os.Chtimes(backend.String()+"/imagevault/uploads/"+file.Name(), time.Time{}, time.Now().Add(-2*time.Hour)))
		}
		archive := begin("archives/app.tar")
		assert.EqualValues(t, len("part"), prune(t, s).Bytes)
		assert.Empty(t, prune(t, s).Uploads)
		assert.NoError(t, archive.Complete(t.Context()))
	})
}

func TestPruneLeavesNoEmptyDirectories(t *testing.T) {
	root := t.TempDir()
	s := create(t, store.NewDirectory(root))
	require.NoError(t, s.Release(t.Context(), hold(t, s, "a", "a.test/app:v1", "layer")))
	prune(t, s)
	assert.NoDirExists(t, root+"/docker")
	assert.NoDirExists(t, root+"/imagevault/holds")
}

func TestDoubtStopsAPrune(t *testing.T) {
	for name, spoil := range map[string]func(*client, store.Hold) error{
		"damaged hold": func(c *client, _ store.Hold) error {
			return c.Put(t.Context(), list(t, c, "imagevault/holds/")[0], []byte("{"))
		},
		"lost manifest": func(c *client, held store.Hold) error {
			return c.Delete(t.Context(), list(t, c, "docker/registry/v2/blobs/sha256/"+held.Digest.Encoded()[:2]+"/"+held.Digest.Encoded()+"/")[0])
		},
	} {
		backend := newMemory().direct()
		s := create(t, backend)
		require.NoError(t, spoil(backend, hold(t, s, "a", "a.test/app:v1", "layer")))
		before := content(t, backend)
		_, err := s.Prune(t.Context())
		assert.Equal(t, store.Damaged, fault.ReasonOf(err), name)
		assert.Equal(t, before, content(t, backend), name)
	}
}

func TestOverlappingWritersDoNotStarveAPrune(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := newMemory().direct()
		s := create(t, backend)
		var writers sync.WaitGroup
		writers.Go(func() {
			for range 100 {
				writers.Go(func() {
					assert.NoError(t, s.Write(t.Context(), func(context.Context) error { time.Sleep(time.Minute); return nil }))
				})
				time.Sleep(10 * time.Second)
			}
		})
		time.Sleep(95 * time.Second)
		start := time.Now()
		prune(t, create(t, backend))
		assert.WithinRange(t, time.Now(), start.Add(50*time.Second), start.Add(100*time.Second))
		writers.Wait()
	})
}

func TestDeadPruneDelaysWritersByFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := newMemory().direct()
		s, start := create(t, backend), time.Now()
		require.NoError(t, backend.Put(t.Context(), "imagevault/leases/prune/DEAD", []byte("held\n")))
		_, err := s.Prune(t.Context())
		assert.Equal(t, store.Busy, fault.ReasonOf(err))
		hold(t, s, "a", "a.test/app:v1", "layer")
		assert.WithinRange(t, time.Now(), start.Add(5*time.Minute), start.Add(5*time.Minute+10*time.Second))
	})
}

func TestPruneClearsMarksThatAreRepairedOrHaveNoBlob(t *testing.T) {
	onEachDeletingBackend(t, func(t *testing.T, backend store.Backend) {
		s, holds := create(t, backend), map[string]store.Hold{}
		for _, layer := range []string{"damaged", "repaired", "released"} {
			holds[layer] = hold(t, s, "a", "a.test/app:"+layer, layer)
			hex := digest.FromString(layer).Encoded()
			require.NoError(t, backend.Put(t.Context(), "docker/registry/v2/blobs/sha256/"+hex[:2]+"/"+hex+"/data", []byte(strings.ToUpper(layer))))
			require.Len(t, s.NewVerifier(store.Content).Verify(t.Context(), holds[layer]).Damage, 1)
		}
		hold(t, s, "a", "a.test/app:repaired", "repaired")
		require.NoError(t, s.Release(t.Context(), holds["released"]))
		require.Len(t, list(t, backend, "imagevault/damage/"), 4)

		prune(t, s)
		marks := list(t, backend, "imagevault/damage/")
		require.Len(t, marks, 1)
		assert.Regexp(t, digest.FromString("damaged").Encoded()+`/\w+\.found$`, marks[0])
		later := create(t, backend)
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
		held, err = s.Commit(t.Context(), held.Reference, image, "a")
		require.NoError(t, err, name)
		assert.Len(t, held.Attachments, c.referrers+1, name)
		assert.Zero(t, prune(t, s).Blobs, name)
	}
}
