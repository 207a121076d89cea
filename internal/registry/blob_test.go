package registry_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/registry"
)

func TestRanges(t *testing.T) {
	const size = 600_000
	onEachBackend(t, func(t *testing.T, v *vault) {
		path, data := v.exportLayer(size)
		for asked, want := range map[string][2]int{
			"0-0": {0, 0}, "0-": {0, size - 1}, "7-300000": {7, 300_000}, "599999-": {size - 1, size - 1},
			"-10": {size - 10, size - 1}, "-700000": {0, size - 1}, "5-99999999999999999999": {5, size - 1},
		} {
			got := v.get(path, "Range", "bytes="+asked)
			assert.Equal(t, http.StatusPartialContent, got.status, asked)
			assert.Equal(t, fmt.Sprintf("bytes %d-%d/%d", want[0], want[1], size), got.header.Get("Content-Range"))
			assert.True(t, got.body == string(data[want[0]:want[1]+1]), asked)
		}
		for _, asked := range []string{"600000-", "9-3", "-0"} {
			got := v.get(path, "Range", "bytes="+asked)
			assert.Equal(t, http.StatusRequestedRangeNotSatisfiable, got.status, asked)
			assert.Equal(t, "bytes */600000", got.header.Get("Content-Range"))
		}
		for _, ignored := range [][]string{{"Range", "bytes=0-1,5-6"}, {"Range", "lines=1-2"}, {"Range", "bytes=1-2", "If-Range", `"other"`}} {
			got := v.get(path, ignored...)
			assert.Equal(t, http.StatusOK, got.status, ignored)
			assert.True(t, got.body == string(data), ignored)
		}
	})
}

func (v *vault) overwrite(d digest.Digest, data []byte) {
	key := fmt.Sprintf("docker/registry/v2/blobs/sha256/%.2s/%s/data", d.Encoded(), d.Encoded())
	require.NoError(v.t, v.backend.Put(v.t.Context(), key, data))
}

func TestADamagedBlobNeverArrivesWhole(t *testing.T) {
	onEachBackend(t, func(t *testing.T, v *vault) {
		for _, size := range []int{100, 512 << 10, 600_000} {
			path, data := v.exportLayer(size)
			flipped := append([]byte{^data[0]}, data[1:]...)
			for _, damaged := range [][]byte{flipped, data[:size-1], append(data, 0), nil} {
				v.overwrite(digest.FromBytes(data), damaged)
				for _, got := range []answer{v.get(path), v.get(path, "Range", "bytes=0-"), v.get(path, "Range", "bytes=50-")} {
					assert.True(t, got.status == http.StatusInternalServerError || got.broken != nil, "%d of %d bytes: %d", len(damaged), size, got.status)
				}
			}
			v.overwrite(digest.FromBytes(data), data)
			assert.True(t, v.get(path).body == string(data), "a repair counts at once")
			assert.Contains(t, v.logged(), digest.FromBytes(data).Encoded()+"/data is damaged")
		}
	})
}

func TestNoPartIsGivenOfAMarkedBlob(t *testing.T) {
	v := start(t, registry.Config{Anonymous: true})
	path, data := v.exportLayer(100)
	mark := "imagevault/damage/sha256-" + digest.FromBytes(data).Encoded() + "/" + strings.Repeat("A", 26) + ".found"
	require.NoError(t, v.backend.Put(t.Context(), mark, nil))
	assert.Equal(t, http.StatusInternalServerError, v.get(path, "Range", "bytes=50-").status)
	assert.Equal(t, string(data), v.get(path).body, "the whole is hashed, which counts for more than a mark")
}

func TestADownloadIsStreamedAndOutlivesAStop(t *testing.T) {
	const size = 32 << 20 // more than the sockets hold
	v := start(t, registry.Config{Anonymous: true})
	path, data := v.exportLayer(size)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	response, err := http.Get("http://" + v.host + path)
	require.NoError(t, err)
	defer response.Body.Close()

	go v.stop()
	require.Eventually(t, func() bool {
		connection, err := net.Dial("tcp", v.host)
		return err != nil || connection.Close() != nil
	}, time.Minute, 10*time.Millisecond)
	received, err := io.Copy(io.Discard, response.Body)
	require.NoError(t, err)
	assert.EqualValues(t, len(data), received)
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size/8))
}
