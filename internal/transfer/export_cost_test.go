package transfer_test

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/test/lab"
)

func TestNewImageReadsBackNothingButItsConfig(t *testing.T) {
	w := &watched{Backend: directory.New(t.TempDir())}
	v := newVault(t, w, nil)
	layer, hex := randomLayer(t, 1000)
	pushWith(t, "/few-reads:v1", layer)
	v.export(t, upstream(t).Host+"/few-reads:v1")

	assert.Len(t, w.requests.matching(hex), 1)
	assert.Len(t, w.requests.matching("size "), 5, "one for each layer, the config and the manifest")
	assert.Len(t, w.requests.matching("get docker/"), 1)
}

// trickling sends a blob that has one of the digests a byte at a time, until hurry is closed.
func trickling(layers map[string][]byte, begun *atomic.Int64, hurry <-chan struct{}) quirk {
	return func(w http.ResponseWriter, r *http.Request) bool {
		_, hex, _ := strings.Cut(r.URL.Path, "/blobs/sha256:")
		data := layers[hex]
		if r.Method != http.MethodGet || data == nil {
			return false
		}
		begun.Add(1)
		w.Header().Set("Content-Length", strconv.Itoa(len(data)))
		for len(data) > 0 {
			n := 1
			select {
			case <-hurry:
				n = len(data)
			case <-time.After(10 * time.Millisecond):
			case <-r.Context().Done():
				return true
			}
			_, _ = w.Write(data[:n])
			_ = http.NewResponseController(w).Flush()
			data = data[n:]
		}
		return true
	}
}

func TestLayersTakeTurnsOnASlowLink(t *testing.T) {
	image, layers := lab.RandomImage(t, "linux/amd64"), map[string][]byte{}
	for n := range 4 {
		layer, hex := randomLayer(t, 1<<20)
		content, err := layer.Compressed()
		require.NoError(t, err)
		layers[hex], err = io.ReadAll(content)
		require.NoError(t, err)
		image, err = mutate.AppendLayers(image, layer)
		require.NoError(t, err)
		pushWith(t, fmt.Sprint("/one-of-four:", n), layer)
	}
	lab.Push(t, upstream(t).Host+"/four-layers:v1", image)
	var begun atomic.Int64
	hurry := make(chan struct{})
	slow := withQuirk(t, trickling(layers, &begun, hurry))
	v := directoryVault(t)
	exporter := v.exporter("prod")

	var exports sync.WaitGroup
	exports.Go(func() {
		_, err := exporter.Export(t.Context(), parse(t, slow+"/four-layers:v1"), nil)
		assert.NoError(t, err)
	})
	require.Eventually(t, func() bool { return exporter.Traffic.Moved() >= 50 }, time.Minute, 10*time.Millisecond)
	assert.EqualValues(t, 1, begun.Load(), "one layer has the link to itself")

	// The layers that wait their turn do not hold up other images that have them.
	var others atomic.Int64
	for n := range 4 {
		exports.Go(func() {
			_, err := exporter.Export(t.Context(), parse(t, fmt.Sprint(upstream(t).Host, "/one-of-four:", n)), nil)
			assert.NoError(t, err)
			others.Add(1)
		})
	}
	assert.Eventually(t, func() bool { return others.Load() == 3 }, time.Minute, 10*time.Millisecond)
	close(hurry)
	exports.Wait()
}
