package transfer_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/test/lab"
)

func TestTagCanBeExportedAsADigestThatItHasLeft(t *testing.T) {
	image, v := upstream(t).Host+"/left:v1", directoryVault(t)
	old := digest.Digest(lab.PushImage(t, image))
	lab.PushImage(t, image)

	_, err := v.exporter("prod").ExportAs(t.Context(), parse(t, image), old, nil)
	require.NoError(t, err)
	found, err := v.store.Find(t.Context(), parse(t, image))
	require.NoError(t, err)
	assert.Equal(t, old, found.Root.Digest)
}

func TestWhatAMirrorLacksComesFromTheOrigin(t *testing.T) {
	image := upstream(t).Host + "/half-mirrored:v1"
	want := lab.PushImage(t, image)
	mirror := newFront(t, func(response *http.Response) error {
		if strings.Contains(response.Request.URL.Path, "/blobs/") {
			response.StatusCode = http.StatusNotFound
		}
		return nil
	})
	exporter := directoryVault(t).exporter("prod")
	exporter.Source.Mirrors = map[string][]source.Mirror{upstream(t).Host: {{Host: mirror.host}}}

	exported, err := exporter.Export(t.Context(), parse(t, image), nil)
	require.NoError(t, err)
	assert.Equal(t, want, exported.Digest.String())
	assert.NotEmpty(t, mirror.requests.matching("/blobs/"))
}

func TestScarceQuotaGoesIntoWholeImages(t *testing.T) {
	var remaining, exported atomic.Int32
	remaining.Store(27)
	hub := newFront(t, func(response *http.Response) error {
		if response.Request.Method == http.MethodGet && response.StatusCode == http.StatusOK && strings.Contains(response.Request.URL.Path, "/manifests/") {
			response.Header.Set("RateLimit-Limit", "100;w=21600")
			response.Header.Set("RateLimit-Remaining", fmt.Sprint(remaining.Add(-1)))
		}
		return nil
	})
	paths := []string{"/scarce:a", "/scarce:b", "/scarce:c", "/scarce:d"}
	for _, path := range paths {
		lab.Push(t, upstream(t).Host+path, lab.RandomIndex(t, "linux/amd64", "linux/arm64", "linux/386", "linux/s390x", "linux/ppc64le", "linux/riscv64"))
	}
	exporter := directoryVault(t).exporter("prod")
	transfer.Each(t.Context(), paths, func(_ int, path string) {
		if _, err := exporter.Export(t.Context(), parse(t, hub.host+path), nil); err == nil {
			exported.Add(1)
		}
	})
	assert.EqualValues(t, 2, exported.Load())
	assert.GreaterOrEqual(t, remaining.Load(), int32(10))
}

func TestRunningPlatformKeepsItsIndexUnderTheTag(t *testing.T) {
	image, v := upstream(t).Host+"/running:v1", directoryVault(t)
	exportRunning := func(running string) string {
		exported, err := v.exporter("prod").ExportRunning(t.Context(), parse(t, image), transfer.Running{Digest: digest.Digest(running)}, nil)
		require.NoError(t, err)
		return exported.Digest.String()
	}
	lone, index := lab.PushImage(t, image), lab.RandomIndex(t, "linux/amd64", "linux/arm64")
	top, children := lab.Push(t, image, index), childrenOf(t, index)
	assert.Equal(t, top, exportRunning(children[0]), "the registry's index")
	lab.PushImage(t, image)
	assert.Equal(t, top, exportRunning(children[1]), "the stored index")
	assert.Equal(t, lone, exportRunning(lone))
}

func TestReleasedImageCanBeTakenBackUntilItIsPruned(t *testing.T) {
	lab.PushIndex(t, upstream(t).Host+"/revived:v1")
	v, f := directoryVault(t), newFront(t, nil)
	hold := v.export(t, f.host+"/revived:v1").Hold
	f.Close()
	require.NoError(t, v.store.Release(t.Context(), hold))

	_, err := v.exporter("prod").Export(t.Context(), hold.Reference, nil)
	require.Error(t, err, "a tag alone no longer means anything")
	_, err = v.exporter("prod").ExportAs(t.Context(), hold.Reference, hold.Digest, nil)
	require.NoError(t, err)
	found, err := v.store.Find(t.Context(), hold.Reference)
	require.NoError(t, err)
	assert.Equal(t, hold.Digest, found.Root.Digest)
}
