package transfer_test

import (
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/store/verify"
	"github.com/imagevault/imagevault/test/lab"
)

// watched notes reads and listings, and can fail the reading of one object.
type watched struct {
	backend.Backend
	requests journal
	archived string
}

func (w *watched) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	w.requests.add("get " + key)
	if key == w.archived {
		return nil, backend.Archived.Errorf("%s is archived", key)
	}
	return w.Backend.Get(ctx, key)
}

func (w *watched) Size(ctx context.Context, key string) (int64, error) {
	w.requests.add("size " + key)
	return w.Backend.Size(ctx, key)
}

func (w *watched) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	w.requests.add("list " + prefix)
	return w.Backend.List(ctx, prefix)
}

func blobKey(hex string) string {
	return fmt.Sprintf("docker/registry/v2/blobs/sha256/%.2s/%s/data", hex, hex)
}

func flipByte(t *testing.T, storage backend.Backend, key string) {
	t.Helper()
	body, err := storage.Get(t.Context(), key)
	require.NoError(t, err)
	defer body.Close()
	data, err := io.ReadAll(body)
	require.NoError(t, err)
	data[len(data)/2] ^= 1
	require.NoError(t, storage.Put(t.Context(), key, data))
}

// verifyAll plays a process of its own, and returns the damage by reference.
func verifyAll(t *testing.T, storage backend.Backend, depth verify.Depth) map[string]string {
	t.Helper()
	s := newVault(t, storage, nil).store
	holds, err := s.Holds(t.Context())
	require.NoError(t, err)
	verifier, damage := verify.New(s, depth), map[string]string{}
	for _, hold := range holds {
		verdict := verifier.Verify(t.Context(), hold)
		require.NoError(t, verdict.Err)
		if len(verdict.Damage) > 0 {
			damage[hold.Reference.String()] = verdict.Summary()
		}
	}
	require.NoError(t, verifier.MarkError())
	return damage
}

func TestSharedBlobIsHashedOnceAndRepairedForAll(t *testing.T) {
	layer, hex := randomLayer(t, 9*mib) // written in parts
	host := upstream(t).Host
	for _, path := range []string{"/rot-a:v1", "/rot-b:v1"} {
		pushWith(t, path, layer)
	}
	lab.PushImage(t, host+"/rot-not:v1")
	onEachBackend(t, func(t *testing.T, v *vault) {
		for _, path := range []string{"/rot-a:v1", "/rot-b:v1", "/rot-not:v1"} {
			v.export(t, host+path)
		}
		wrong := "blob sha256:" + hex + " has wrong bytes"
		both := map[string]string{host + "/rot-a:v1": wrong, host + "/rot-b:v1": wrong}
		for range 2 { // a repair must not hide the next damage
			flipByte(t, v, blobKey(hex))
			require.Empty(t, verifyAll(t, v, verify.Presence))
			w := &watched{Backend: v}
			require.Equal(t, both, verifyAll(t, w, verify.Content))
			require.Len(t, w.requests.matching(blobKey(hex)), 1)
			require.Equal(t, both, verifyAll(t, v, verify.Presence), "the mark counts as absence")

			newVault(t, v, nil).export(t, host+"/rot-a:v1")
			_, err := newVault(t, v, nil).store.Find(t.Context(), parse(t, host+"/rot-b:v1"))
			require.NoError(t, err)
			require.Empty(t, verifyAll(t, v, verify.Content))
		}
	})
}

func TestEveryObjectIsMissedAndRepaired(t *testing.T) {
	repository := upstream(t).Host + "/every-object"
	subject := lab.PushImage(t, repository+":v1")
	pushArtifact(t, repository, cosignTag(subject, "sig"), nil, pushBlob(t, repository, "text/plain"))
	pushReferrer(t, repository, subject)
	v := directoryVault(t)
	v.export(t, repository+":v1")

	objects := 0
	for key, err := range v.List(t.Context(), "docker/") {
		require.NoError(t, err)
		if strings.Contains(key, "/index/") {
			continue // no pull reads a tag's history
		}
		objects++
		for says, spoil := range map[string]func(){
			"is missing":      func() { require.NoError(t, os.Remove(filepath.Join(v.String(), key))) },
			"has wrong bytes": func() { flipByte(t, v, key) },
		} {
			spoil()
			require.Contains(t, verifyAll(t, v, verify.Content)[repository+":v1"], says, key)
			newVault(t, v, nil).export(t, repository+":v1")
			require.Empty(t, verifyAll(t, v, verify.Content), key)
		}
	}
	require.Greater(t, objects, 15)
}

func TestMovedTagsAndOmittedPlatformsAreNoDamage(t *testing.T) {
	image, v := upstream(t).Host+"/moving-on:v1", directoryVault(t)
	exporter := v.exporter("prod")
	exporter.Platforms = []string{"linux/arm64"}
	for range 2 {
		lab.PushIndex(t, image)
		_, err := exporter.Export(t.Context(), parse(t, image), nil)
		require.NoError(t, err)
	}
	require.Empty(t, verifyAll(t, v, verify.Content))
}

func TestDamagedImageIsNotAdoptedUntilItsBytesAreBack(t *testing.T) {
	layer, hex := randomLayer(t, 1000)
	pushWith(t, "/only-copy:v1", layer)
	source, v := newFront(t, nil), directoryVault(t)
	image := source.host + "/only-copy:v1"
	v.export(t, image)
	source.Close()
	flipByte(t, v, blobKey(hex))
	require.Len(t, verifyAll(t, v, verify.Content), 1)

	_, err := newVault(t, v, nil).exporter("prod").Export(t.Context(), parse(t, image), nil)
	require.ErrorContains(t, err, "the stored copy is damaged too")

	flipByte(t, v, blobKey(hex))
	require.Empty(t, verifyAll(t, v, verify.Presence))
	require.Error(t, newVault(t, v, nil).export(t, image).SourceError)
}

func TestLinksAreRepairedWithoutASource(t *testing.T) {
	lab.PushIndex(t, upstream(t).Host+"/links-only:v1")
	source, v := newFront(t, nil), directoryVault(t)
	v.export(t, source.host+"/links-only:v1")
	source.Close()
	require.NoError(t, os.RemoveAll(filepath.Join(v.String(), "docker/registry/v2/repositories")))
	require.Len(t, verifyAll(t, v, verify.Presence), 1)

	v.export(t, source.host+"/links-only:v1")
	require.Empty(t, verifyAll(t, v, verify.Content))
}

func TestUnreadableObjectIsNoDamage(t *testing.T) {
	layer, hex := randomLayer(t, 1000)
	pushWith(t, "/archived:v1", layer)
	v := directoryVault(t)
	hold := v.export(t, upstream(t).Host+"/archived:v1").Hold

	for _, key := range []string{blobKey(hex), blobKey(hold.Digest.Encoded())} {
		s := newVault(t, &watched{Backend: v, archived: key}, nil).store
		verdict := verify.New(s, verify.Content).Verify(t.Context(), hold)
		require.Empty(t, verdict.Damage)
		require.Equal(t, backend.Archived, fault.ReasonOf(verdict.Err))
	}
	require.Empty(t, v.puts.matching("imagevault/damage/"))
}

func TestMarksCostARunOneRequest(t *testing.T) {
	w := &watched{Backend: directory.New(t.TempDir())}
	v := newVault(t, w, nil)
	for _, path := range []string{"/cheap-a:v1", "/cheap-b:v1"} {
		lab.PushIndex(t, upstream(t).Host+path)
		v.export(t, upstream(t).Host+path)
	}
	require.Equal(t, []string{"list imagevault/damage/"}, w.requests.matching("imagevault/damage/"))
}
