package main

import (
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/minio/minio-go/v7"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
)

const firstPart = 8 << 20

// program is imagevault as a process of its own, which a signal can reach.
func program(t *testing.T, args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env = append(os.Environ(), asProgram+"=1")
	return cmd
}

func TestCtrlCEndsTheWaitForInput(t *testing.T) {
	isolate(t)
	var stderr strings.Builder
	export := program(t, "export", "-f", "-")
	export.Stderr = &stderr
	stdin, err := export.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, export.Start())
	_, err = io.WriteString(stdin, strings.Repeat("\n", 2<<20)) // more than a pipe holds, so it is being read
	require.NoError(t, err)

	require.NoError(t, export.Process.Signal(os.Interrupt))
	assert.EqualError(t, export.Wait(), "exit status 1")
	assert.Equal(t, "imagevault: interrupted\n", stderr.String())
}

func TestKilledExportLeavesASoundStore(t *testing.T) {
	t.Run("directory", func(t *testing.T) {
		isolate(t)
		killExportMidBlob(t, func() bool {
			files, _ := filepath.Glob(defaultStore + "/imagevault/uploads/*")
			return slices.ContainsFunc(files, func(file string) bool {
				info, err := os.Stat(file)
				return err == nil && info.Size() >= firstPart
			})
		}, func(key string) bool {
			_, err := os.Stat(filepath.Join(defaultStore, key))
			return err == nil
		})
	})
	t.Run("bucket", func(t *testing.T) {
		isolate(t)
		bucket, core := useBucket(t), minio.Core{Client: objectStore(t).Client}
		killExportMidBlob(t, func() bool {
			open, _ := core.ListMultipartUploads(t.Context(), bucket, "", "", "", "", 10)
			return slices.ContainsFunc(open.Uploads, func(upload minio.ObjectMultipartInfo) bool {
				parts, _ := core.ListObjectParts(t.Context(), bucket, upload.Key, upload.UploadID, 0, 10)
				return len(parts.ObjectParts) > 0
			})
		}, func(key string) bool {
			_, err := core.StatObject(t.Context(), bucket, key, minio.StatObjectOptions{})
			return err == nil
		})
	})
}

// killExportMidBlob sends SIGKILL once the store has a layer's first part, while the registry withholds the rest.
func killExportMidBlob(t *testing.T, hasFirstPart func() bool, has func(key string) bool) {
	data, base, origin := make([]byte, firstPart+1<<20), lab.RandomImage(t, "linux/amd64"), lab.StartRegistry(t).Host
	_, _ = rand.Read(data)
	large, err := mutate.AppendLayers(base, static.NewLayer(data, types.OCIUncompressedLayer))
	require.NoError(t, err)
	lab.Push(t, origin+"/shop:base", base)
	want, layer := lab.Push(t, origin+"/shop:large", large), digest.FromBytes(data).Encoded()
	key := "docker/registry/v2/blobs/sha256/" + layer[:2] + "/" + layer + "/data"

	var killed atomic.Bool
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: origin})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !killed.Load() && strings.HasSuffix(r.URL.Path, layer) && !strings.HasPrefix(r.Header.Get("Range"), "bytes=0-") {
			<-r.Context().Done()
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	shop := front.Listener.Addr().String() + "/shop"
	succeed(t, "export", shop+":base")

	export := program(t, "export", shop+":large")
	require.NoError(t, export.Start())
	require.Eventually(t, hasFirstPart, 2*time.Minute, 20*time.Millisecond)
	require.NoError(t, export.Process.Kill())
	require.EqualError(t, export.Wait(), "signal: killed")
	killed.Store(true)

	assert.False(t, has(key), "nothing is under the digest")
	_, stderr := succeed(t, "verify")
	assert.Contains(t, stderr, "1 image sound")

	stdout, _ := succeed(t, "export", shop+":large")
	assert.Contains(t, stdout, want)
	assert.True(t, has(key))
	_, stderr = succeed(t, "verify")
	assert.Contains(t, stderr, "2 images sound, 9.0 MiB hashed")
}
