package lab

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// RandomImage returns an image for a platform such as linux/amd64, with two small layers of its own.
func RandomImage(t T, platform string) v1.Image {
	t.Helper()
	image, err := random.Image(1024, 2)
	must(t, err)
	return configure(t, image, parsePlatform(t, platform), v1.Config{})
}

// RandomIndex returns an index with a [RandomImage] for each platform.
func RandomIndex(t T, platforms ...string) v1.ImageIndex {
	t.Helper()
	var index v1.ImageIndex = empty.Index
	for _, platform := range platforms {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        RandomImage(t, platform),
			Descriptor: v1.Descriptor{Platform: parsePlatform(t, platform)},
		})
	}
	return index
}

// RunnableImage returns an image that idles on this machine until it is told to stop. All such
// images share their first layer, which is busybox; the second is unique.
func RunnableImage(t T) v1.Image {
	t.Helper()
	image, err := mutate.AppendLayers(empty.Image, *busyboxLayer(t), fileLayer(t, "id", []byte(rand.Text())))
	must(t, err)
	return configure(t, image, &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}, v1.Config{
		User: "65532:65532",
		Cmd:  []string{"/busybox", "sh", "-c", "trap exit TERM; /busybox sleep 2147483647 & wait"},
	})
}

// busyboxLayer is compressed only once, because that is slow under the race detector.
var busyboxLayer = Shared(func(t T) *v1.Layer {
	busybox, err := os.ReadFile(Tool(t, "busybox"))
	must(t, err)
	return new(fileLayer(t, "busybox", busybox))
})

func configure(t T, image v1.Image, platform *v1.Platform, config v1.Config) v1.Image {
	t.Helper()
	file, err := image.ConfigFile()
	must(t, err)
	file = file.DeepCopy()
	file.OS, file.Architecture, file.Variant, file.Config = platform.OS, platform.Architecture, platform.Variant, config
	image, err = mutate.ConfigFile(image, file)
	must(t, err)
	return image
}

func parsePlatform(t T, text string) *v1.Platform {
	t.Helper()
	platform, err := v1.ParsePlatform(text)
	must(t, err)
	return platform
}

func fileLayer(t T, name string, content []byte) v1.Layer {
	t.Helper()
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	must(t, writer.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
	_, err := writer.Write(content)
	must(t, err)
	must(t, writer.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	}, tarball.WithCompressedCaching)
	must(t, err)
	return layer
}
