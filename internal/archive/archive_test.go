package archive_test

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/archive"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
)

// content is blobs and manifests by digest.
type content map[digest.Digest][]byte

func (c content) OpenBlob(_ context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	return io.NopCloser(manifest.NewChecker(blob, bytes.NewReader(c[blob.Digest]))), nil
}

func (c content) add(algorithm digest.Algorithm, mediaType, data string) ocispec.Descriptor {
	d := algorithm.FromString(data)
	c[d] = []byte(data)
	return ocispec.Descriptor{MediaType: mediaType, Digest: d, Size: int64(len(data))}
}

func (c content) layer(data string) ocispec.Descriptor {
	return c.add(digest.SHA256, ocispec.MediaTypeImageLayerGzip, data)
}

func (c content) manifest(t *testing.T, mediaType string, fields map[string]any) ocispec.Descriptor {
	fields["schemaVersion"] = 2
	body, err := json.Marshal(fields)
	require.NoError(t, err)
	return c.add(digest.SHA256, mediaType, string(body))
}

func (c content) image(t *testing.T, platform string, layers ...ocispec.Descriptor) ocispec.Descriptor {
	system, architecture, _ := strings.Cut(platform, "/")
	config := c.add(digest.SHA256, ocispec.MediaTypeImageConfig, `{"os": "`+system+`", "architecture": "`+architecture+`"}`)
	image := c.manifest(t, ocispec.MediaTypeImageManifest, map[string]any{"config": config, "layers": layers})
	image.Platform = &ocispec.Platform{OS: system, Architecture: architecture}
	return image
}

func (c content) named(t *testing.T, name string, root ocispec.Descriptor) archive.Image {
	ref, err := imageref.Parse(name)
	require.NoError(t, err)
	fetch := func(_ context.Context, d digest.Digest) (*manifest.Manifest, error) { return manifest.Parse(d, c[d]) }
	m, err := fetch(t.Context(), root.Digest)
	require.NoError(t, err)
	graph, err := manifest.Load(t.Context(), m, fetch)
	require.NoError(t, err)
	image, err := archive.NewImage(t.Context(), ref, graph, c)
	require.NoError(t, err)
	return image
}

func plan(t *testing.T, platform string, images ...archive.Image) *archive.Archive {
	a, err := archive.New(images, platform)
	require.NoError(t, err)
	return a
}

func (c content) write(t *testing.T, a *archive.Archive) []byte {
	var out bytes.Buffer
	require.NoError(t, a.Write(t.Context(), &out, c))
	require.EqualValues(t, out.Len(), a.Size())
	return out.Bytes()
}

func unpack(t *testing.T, data []byte) map[string]string {
	files, reader := map[string]string{}, tar.NewReader(bytes.NewReader(data))
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		require.NoError(t, err)
		require.NotContains(t, files, header.Name, "each file is there once")
		body, err := io.ReadAll(reader)
		require.NoError(t, err)
		files[header.Name] = string(body)
	}
}

func pathOf(d ocispec.Descriptor) string {
	return "blobs/" + strings.Replace(d.Digest.String(), ":", "/", 1)
}

func TestEveryByteIsThereOnceInAnyOrder(t *testing.T) {
	c := content{}
	shared, longName := c.layer(strings.Repeat("x", 512)), c.add(digest.SHA512, ocispec.MediaTypeImageLayer, "long")
	a := c.named(t, "a:1", c.image(t, "linux/amd64", shared, c.layer(""), shared))
	b := c.named(t, "b:1", c.image(t, "linux/arm64", shared, longName, c.layer(strings.Repeat("y", 513))))

	data := c.write(t, plan(t, "linux/amd64", a, b))
	assert.Equal(t, data, c.write(t, plan(t, "linux/amd64", b, a, b)))
	files := unpack(t, data)
	assert.Len(t, files, len(c)+3)
	for d, want := range c {
		assert.Equal(t, string(want), files[pathOf(ocispec.Descriptor{Digest: d})])
	}
}

// endless is both a source of any blob, whose bytes do not matter, and a count of what is written.
type endless struct{ written int64 }

func (*endless) Read(p []byte) (int, error) { return len(p), nil }

func (e *endless) Write(p []byte) (int, error) {
	e.written += int64(len(p))
	return len(p), nil
}

func (e *endless) OpenBlob(_ context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	return io.NopCloser(io.LimitReader(e, blob.Size)), nil
}

func TestSizeIsExactPastThePlainHeadersLimit(t *testing.T) {
	c, counter := content{}, &endless{}
	huge := c.layer("huge")
	huge.Size = 8<<30 + 1
	a := plan(t, "linux/amd64", c.named(t, "model:1", c.image(t, "linux/amd64", huge)))
	require.NoError(t, a.Write(t.Context(), counter, counter))
	assert.Equal(t, counter.written, a.Size())
}

func TestDockersListHasOnlyWhatRuns(t *testing.T) {
	c := content{}
	amd, arm, statement := c.layer("amd"), c.layer("arm"), c.add(digest.SHA256, "application/vnd.in-toto+json", "{}")
	attestation := c.image(t, "unknown/unknown", statement)
	index := c.manifest(t, ocispec.MediaTypeImageIndex, map[string]any{
		"manifests": []ocispec.Descriptor{attestation, c.image(t, "linux/amd64", amd, amd), c.image(t, "linux/arm64", arm)},
	})
	images := []archive.Image{
		c.named(t, "shop:1", index), c.named(t, "shop:2", index), c.named(t, "shop:3@"+index.Digest.String(), index), c.named(t, "proof:1", attestation),
	}
	for platform, layers := range map[string][]string{
		"linux/arm64": {pathOf(arm)}, "linux/amd64": {pathOf(amd), pathOf(amd)}, "linux/s390x": {pathOf(amd), pathOf(amd)},
	} {
		var list []struct{ RepoTags, Layers []string }
		require.NoError(t, json.Unmarshal([]byte(unpack(t, c.write(t, plan(t, platform, images...)))["manifest.json"]), &list))
		require.Len(t, list, 1)
		assert.Equal(t, []string{"docker.io/library/shop:1", "docker.io/library/shop:2"}, list[0].RepoTags)
		assert.Equal(t, layers, list[0].Layers, platform)
	}
}

func TestDockersListHasOneOperatingSystem(t *testing.T) {
	c := content{}
	windows, linux := c.layer("windows"), c.layer("linux")
	index := func(children ...ocispec.Descriptor) ocispec.Descriptor {
		return c.manifest(t, ocispec.MediaTypeImageIndex, map[string]any{"manifests": children})
	}
	iis := c.named(t, "r.test/iis:1", c.image(t, "windows/amd64", windows))
	all := []archive.Image{
		iis,
		c.named(t, "r.test/nano:1", index(c.image(t, "windows/amd64", windows))),
		c.named(t, "r.test/pause:1", index(c.image(t, "windows/amd64", windows), c.image(t, "linux/arm64", linux))),
		c.named(t, "r.test/shop:1", c.image(t, "linux/arm64", linux)),
	}
	for _, test := range []struct {
		platform         string
		images           []archive.Image
		layer            ocispec.Descriptor
		listed, unlisted []string
	}{
		{"linux/amd64", all, linux, []string{"r.test/pause:1", "r.test/shop:1"}, []string{"r.test/iis:1", "r.test/nano:1"}},
		{"windows/amd64", all, windows, []string{"r.test/iis:1", "r.test/nano:1", "r.test/pause:1"}, []string{"r.test/shop:1"}},
		{"linux/amd64", []archive.Image{iis}, windows, []string{"r.test/iis:1"}, nil},
	} {
		a := plan(t, test.platform, test.images...)
		files := unpack(t, c.write(t, a))
		var list []struct{ RepoTags, Layers []string }
		require.NoError(t, json.Unmarshal([]byte(files["manifest.json"]), &list))
		require.Len(t, list, 1)
		assert.Equal(t, test.listed, list[0].RepoTags)
		assert.Equal(t, []string{pathOf(test.layer)}, list[0].Layers)
		assert.Equal(t, test.unlisted, a.Unlisted())
		assert.Contains(t, files["index.json"], "r.test/iis:1")
	}
}

func TestAFileAppearsOnlyWhenWhole(t *testing.T) {
	c, dir := content{}, t.TempDir()
	layer, path := c.layer("sound"), filepath.Join(dir, "images.tar")
	a := plan(t, "linux/amd64", c.named(t, "shop:1", c.image(t, "linux/amd64", layer)))
	want := c.write(t, a)
	require.NoError(t, a.WriteFile(t.Context(), path, c))

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, a.WriteFile(cancelled, filepath.Join(dir, "other.tar"), c), context.Canceled)
	c[layer.Digest] = []byte("wrong")
	assert.ErrorContains(t, a.WriteFile(t.Context(), path, c), "docker.io/library/shop:1: blob "+layer.Digest.String())
	assert.ErrorContains(t, a.WriteFile(t.Context(), dir, c), "is a directory")

	got, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, want, got)
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, entries, 1)
}

func TestAPipeIsWrittenAndNotReplaced(t *testing.T) {
	c, path := content{}, filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	reader, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	require.NoError(t, err)
	defer reader.Close()
	a := plan(t, "linux/amd64", c.named(t, "shop:1", c.image(t, "linux/amd64", c.layer("fits in a pipe"))))
	require.NoError(t, a.WriteFile(t.Context(), path, c))
	got, err := io.ReadAll(reader)
	require.NoError(t, err)
	assert.Equal(t, c.write(t, a), got)
}
