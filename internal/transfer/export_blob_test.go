package transfer_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/transfer"
)

// flipLastByte spoils downloads whose path ends in the suffix.
func flipLastByte(suffix string) spoiler {
	return func(r *http.Response) error {
		if r.Request.Method != http.MethodGet || !strings.HasSuffix(r.Request.URL.Path, suffix) {
			return nil
		}
		defer r.Body.Close()
		data := make([]byte, r.ContentLength)
		_, err := io.ReadFull(r.Body, data)
		data[len(data)-1]++
		r.Body = io.NopCloser(bytes.NewReader(data))
		return err
	}
}

func exportAll(t *testing.T, v *vault, images ...string) []error {
	t.Helper()
	refs, errs, exporter := make([]imageref.Ref, len(images)), make([]error, len(images)), v.exporter("prod")
	for i, image := range images {
		refs[i] = parse(t, image)
	}
	transfer.Each(t.Context(), refs, func(i int, ref imageref.Ref) { _, errs[i] = exporter.Export(t.Context(), ref, nil) })
	return errs
}

func TestWrongBytesLeaveNothing(t *testing.T) {
	for _, size := range []int{1000, 32 << 20} {
		layer, hex := randomLayer(t, size)
		name := fmt.Sprintf("/wrong:%d", size)
		pushWith(t, name, layer)
		f := newFront(t, flipLastByte(hex))
		onEachBackend(t, func(t *testing.T, v *vault) {
			assert.Equal(t, manifest.DigestMismatch, fault.ReasonOf(exportAll(t, v, f.host+name)[0]))
			for _, prefix := range []string{"docker/", "imagevault/"} {
				for key, err := range v.List(t.Context(), prefix) {
					require.NoError(t, err)
					assert.NotRegexp(t, hex+"|_manifests|holds", key)
				}
			}
		})
	}
}

func TestFailingImageSparesOneThatSharesItsLayer(t *testing.T) {
	layer, hex := randomLayer(t, 1000)
	pushWith(t, "/spoilt:v1", layer)
	pushWith(t, "/sound:v1", layer)
	v, spoiling := directoryVault(t), newFront(t, flipLastByte(hex))

	errs := exportAll(t, v, spoiling.host+"/spoilt:v1", upstream(t).Host+"/absent:v1", upstream(t).Host+"/sound:v1")
	assert.Equal(t, manifest.DigestMismatch, fault.ReasonOf(errs[0]))
	assert.Equal(t, distribution.NotFound, fault.ReasonOf(errs[1]))
	assert.NoError(t, errs[2])
}

func TestSharedLayerMovesOnce(t *testing.T) {
	layer, hex := randomLayer(t, 1000)
	v, f := directoryVault(t), newFront(t, nil)
	var images []string
	for _, name := range []string{"/shared/a:v1", "/shared/b:v1", "/shared/c:v1"} {
		pushWith(t, name, layer)
		images = append(images, f.host+name)
	}

	require.NoError(t, errors.Join(exportAll(t, v, images...)...))
	assert.Len(t, f.requests.matching("GET", hex), 1)
	assert.Len(t, v.puts.matching(hex, "/data"), 1)
	assert.Len(t, v.puts.matching(hex, "/_layers/"), 3)
}

func TestKnowingADigestIsNoProofOfAccess(t *testing.T) {
	layer, hex := randomLayer(t, 1000)
	pushWith(t, "/owner:v1", layer)
	pushWith(t, "/other:v1", layer)
	v := directoryVault(t)
	home := newFront(t, func(r *http.Response) error {
		if r.Request.URL.Path == "/v2/other/blobs/sha256:"+hex {
			r.StatusCode = http.StatusForbidden
		}
		return nil
	})
	v.export(t, home.host+"/owner:v1")

	// The same host withholds the layer; another host offers it but cannot deliver.
	errs := exportAll(t, v, home.host+"/other:v1", newFront(t, flipLastByte(hex)).host+"/other:v1")
	assert.Equal(t, distribution.Unauthorized, fault.ReasonOf(errs[0]))
	assert.Equal(t, manifest.DigestMismatch, fault.ReasonOf(errs[1]))
	assert.Empty(t, v.puts.matching(hex, "/other/"))

	honest := newFront(t, nil)
	ref := v.export(t, honest.host+"/other:v1").Reference
	assert.Len(t, honest.requests.matching("GET", hex), 1)
	assert.Len(t, v.puts.matching(hex, layout.Repository(ref)), 1)
	assert.Len(t, v.puts.matching(hex, "/data"), 1)
}

func TestSecondImageOfARunReadsNoMoreThanItMust(t *testing.T) {
	layer, hex := randomLayer(t, 1000)
	w := &watched{Backend: directory.New(t.TempDir())}
	v := newVault(t, w, nil)
	for _, path := range []string{"/thrift-a:v1", "/thrift-b:v1"} {
		pushWith(t, path, layer)
		v.export(t, upstream(t).Host+path)
	}
	assert.Empty(t, w.requests.matching("/origins/", hex), "the run recorded it itself")
	assert.Empty(t, w.requests.matching("/revisions/"), "a new manifest has no link yet")
	assert.Empty(t, w.requests.matching("/current/"), "nor does a tag point to it")

	pushWith(t, "/thrift-c:v1", layer)
	later := newVault(t, w, nil).exporter("prod")
	_, err := later.Export(t.Context(), parse(t, upstream(t).Host+"/thrift-c:v1"), nil)
	require.NoError(t, err)
	assert.EqualValues(t, 1000, later.Traffic.Saved(), "a later run reads the origin")
}
