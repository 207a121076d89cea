//go:build bench

package bench

import (
	"archive/tar"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/stream"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

const mib = 1 << 20

// imageSet is images of the cluster's registry, named without a host.
type imageSet []string

// fleet is 30 applications on three runtimes and one system, all made of real programs and sources.
func fleet(b *testing.B) imageSet {
	var set imageSet
	for n := range 30 {
		set = append(set, fmt.Sprintf("fleet/app-%d:v1", n))
	}
	if set.pushed() {
		return set
	}
	shell, system := programs(b, "busybox"), programs(b, "kube-proxy", "etcd")
	sources := os.DirFS(filepath.Join(cluster.Run(b, "go", "env", "GOROOT"), "src"))
	runtimes := []v1.Layer{
		pushLayer(b, gzip.BestSpeed, func(w *tar.Writer) error { return w.AddFS(sources) }),
		programs(b, "kubectl", "helm"),
		programs(b, "minio", "kube-scheduler"),
	}
	code := openProgram(b, "kube-apiserver")
	for n, image := range set {
		app := pushLayer(b, gzip.BestSpeed, file("app", io.NewSectionReader(code, int64(n)*mib, int64(n+10)*mib), int64(n+10)*mib))
		id := pushLayer(b, gzip.BestSpeed, file("id", strings.NewReader(image), int64(len(image))))
		pushImage(b, image, shell, system, runtimes[n%3], app, id)
	}
	return set
}

// big is one image with an incompressible layer, as a model's is.
func big(b *testing.B, gib int64) imageSet {
	set := imageSet{fmt.Sprintf("big/model:%dg", gib)}
	if !set.pushed() {
		pushImage(b, set[0], programs(b, "busybox"), pushLayer(b, gzip.NoCompression, file("weights", rand.NewChaCha8([32]byte{}), gib<<30)))
	}
	return set
}

// small is images that share busybox's layer, and have a tiny one and a repository of their own.
func small(b *testing.B, count int) (set imageSet) {
	for n := range count {
		set = append(set, fmt.Sprintf("small/app-%d:v1", n))
	}
	if !set.pushed() {
		for _, image := range set.at(cluster.Registry) {
			lab.PushRunnable(b, image)
		}
	}
	return set
}

func (s imageSet) at(host string) []string {
	refs := make([]string, len(s))
	for i, image := range s {
		refs[i] = host + "/" + image
	}
	return refs
}

func (s imageSet) pushed() bool {
	ref, err := name.ParseReference(s.at(cluster.Registry)[len(s)-1])
	if err == nil {
		_, err = remote.Head(ref)
	}
	return err == nil
}

// distinctBytes counts each manifest, config and layer once.
func (s imageSet) distinctBytes(b *testing.B) (total int64) {
	seen := map[v1.Hash]bool{}
	for _, image := range s.at(cluster.Registry) {
		body := cluster.Crane(b, "manifest", image)
		manifest, err := v1.ParseManifest(strings.NewReader(body))
		require.NoError(b, err)
		total += int64(len(body))
		for _, blob := range append(manifest.Layers, manifest.Config) {
			if !seen[blob.Digest] {
				seen[blob.Digest], total = true, total+blob.Size
			}
		}
	}
	return total
}

type filler func(*tar.Writer) error

func file(path string, content io.Reader, size int64) filler {
	return func(w *tar.Writer) error {
		if err := w.WriteHeader(&tar.Header{Name: path, Mode: 0o755, Size: size}); err != nil {
			return err
		}
		_, err := io.CopyN(w, content, size)
		return err
	}
}

func openProgram(b *testing.B, program string) *os.File {
	content, err := os.Open(lab.Tool(b, program))
	require.NoError(b, err)
	b.Cleanup(func() { _ = content.Close() })
	return content
}

func programs(b *testing.B, names ...string) v1.Layer {
	var files []filler
	for _, program := range names {
		content := openProgram(b, program)
		info, err := content.Stat()
		require.NoError(b, err)
		files = append(files, file(program, content, info.Size()))
	}
	return pushLayer(b, gzip.BestSpeed, files...)
}

// pushLayer streams a layer to the registry, from where images mount it.
func pushLayer(b *testing.B, level int, fillers ...filler) v1.Layer {
	reader, writer := io.Pipe()
	go func() {
		archive := tar.NewWriter(writer)
		for _, fill := range fillers {
			if err := fill(archive); err != nil {
				writer.CloseWithError(err)
			}
		}
		writer.CloseWithError(archive.Close())
	}()
	home := name.MustParseReference(cluster.Registry + "/layers")
	layer := stream.NewLayer(reader, stream.WithCompressionLevel(level), stream.WithMediaType(types.OCILayer))
	require.NoError(b, remote.WriteLayer(home.Context(), layer))
	return &remote.MountableLayer{Layer: layer, Reference: home}
}

func pushImage(b *testing.B, path string, layers ...v1.Layer) {
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.AppendLayers(base, layers...)
	require.NoError(b, err)
	lab.Push(b, cluster.Registry+"/"+path, image)
}
