//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/archive"
	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/test/lab"
)

const nativePlatform = "linux/" + runtime.GOARCH

// archived is an image in an archive of its own. id is the config's digest on this machine.
type archived struct {
	archive.Image
	path, name, digest, id string
}

func TestArchiveReaders(t *testing.T) {
	images, all := writeArchives(t)
	t.Run("ctr imports every name and digest", func(t *testing.T) {
		ctr := newCtr(t)
		ctr.run(t, "images", "import", "--snapshotter", "native", all)
		listed := ctr.run(t, "images", "list")
		ready := strings.Fields(ctr.run(t, "images", "check", "--snapshotter", "native", "--quiet"))
		for _, image := range images {
			assert.Regexp(t, regexp.QuoteMeta(image.name)+` +\S+ +`+image.digest, listed)
			assert.Contains(t, ready, image.name)
		}
	})
	t.Run("skopeo copies each by its name", func(t *testing.T) {
		skopeo := archiveReader{lab.Tool(t, "skopeo"), "--insecure-policy", "copy", "--preserve-digests"}
		for shape, image := range images {
			dir, from := t.TempDir(), "oci-archive:"+all+":"+image.name
			if _, err := skopeo.try("--all", from, "dir:"+dir); shape == "partial" {
				assert.ErrorContains(t, err, image.Omitted[0].Encoded())
				skopeo.run(t, from, "dir:"+dir)
				assert.FileExists(t, filepath.Join(dir, image.id))
			} else {
				require.NoError(t, err)
				body, err := os.ReadFile(filepath.Join(dir, "manifest.json"))
				require.NoError(t, err)
				assert.EqualValues(t, image.digest, digest.FromBytes(body), shape)
			}
		}
	})
	t.Run("podman loads a lone image with its digest", func(t *testing.T) {
		podman := newPodman(t)
		for _, image := range images {
			podman.run(t, "load", "--input", image.path)
			assert.Contains(t, podman.run(t, "image", "inspect", "--format", "{{.RepoDigests}}", image.name), image.digest)
		}
	})
	t.Run("podman loads several through manifest.json, and pulls one with its digest", func(t *testing.T) {
		podman := newPodman(t)
		podman.run(t, "load", "--input", all)
		listed := podman.run(t, "images", "--no-trunc", "--format", "{{.ID}} {{.Names}}")
		for shape, image := range images {
			if shape == "pinned" {
				image.name = ""
			}
			assert.Contains(t, listed, image.id+" ["+image.name+"]")
		}
		pinned := images["pinned"]
		podman.run(t, "pull", "oci-archive:"+all+":"+pinned.name)
		assert.Contains(t, podman.run(t, "image", "inspect", "--format", "{{.RepoDigests}}", pinned.id), pinned.name)
	})
}

// writeArchives exports an image of each shape, and writes an archive for each and one of them all.
func writeArchives(t *testing.T) (images map[string]archived, all string) {
	dir, host := t.TempDir(), lab.StartRegistry(t).Host
	s, err := store.OpenOrCreate(t.Context(), directory.New(filepath.Join(dir, "store")))
	require.NoError(t, err)
	write := func(name string, images ...archive.Image) string {
		tar, err := archive.New(images, nativePlatform)
		require.NoError(t, err)
		path := filepath.Join(dir, name+".tar")
		require.NoError(t, tar.WriteFile(t.Context(), path, s))
		return path
	}
	client := source.NewClient(distribution.Options{PlainHTTP: func(string) bool { return true }})
	images = map[string]archived{}
	var together []archive.Image
	for _, shape := range []string{"oci", "docker", "attested", "partial", "pinned"} {
		exporter := &transfer.Exporter{Source: client, Store: s, Holder: store.CommandLine}
		native := ociImage(t, runtime.GOARCH)
		var artifact lab.Artifact = native
		switch shape {
		case "docker":
			native = lab.RandomImage(t, nativePlatform)
			artifact = native
		case "attested":
			artifact = attestedIndex(t, native)
		case "partial":
			artifact, exporter.Platforms = attestedIndex(t, native), []string{nativePlatform}
		}
		image := archived{name: host + "/" + shape + ":v1"}
		if image.digest = lab.Push(t, image.name, artifact); shape == "pinned" {
			image.name = host + "/" + shape + "@" + image.digest
		}
		ref, err := imageref.Parse(image.name)
		require.NoError(t, err)
		_, err = exporter.Export(t.Context(), ref, nil)
		require.NoError(t, err)
		found, err := s.Find(t.Context(), ref)
		require.NoError(t, err)
		id, err := native.ConfigName()
		require.NoError(t, err)
		image.Image, image.id = archive.Image{Ref: ref, Graph: found.Graph}, id.Hex
		image.path = write(shape, image.Image)
		images[shape], together = image, append(together, image.Image)
	}
	require.NotEmpty(t, images["partial"].Omitted)
	return images, write("all", together...)
}

func ociImage(t *testing.T, architecture string) v1.Image {
	layer, err := random.Layer(1024, types.OCILayer)
	require.NoError(t, err)
	return ociImageOf(t, "linux", architecture, layer)
}

func ociImageOf(t *testing.T, system, architecture string, layer v1.Layer) v1.Image {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: system, Architecture: architecture, RootFS: v1.RootFS{Type: "layers"}})
	require.NoError(t, err)
	image, err = mutate.AppendLayers(mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), types.OCIConfigJSON), layer)
	require.NoError(t, err)
	return image
}

// attestedIndex has another platform, the native image, and its attestation as BuildKit writes it.
func attestedIndex(t *testing.T, native v1.Image) v1.ImageIndex {
	subject, err := native.Digest()
	require.NoError(t, err)
	return mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: ociImage(t, "s390x"), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}},
		mutate.IndexAddendum{Add: native, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}}},
		mutate.IndexAddendum{
			Add: ociImageOf(t, "unknown", "unknown", static.NewLayer([]byte(`{}`), "application/vnd.in-toto+json")),
			Descriptor: v1.Descriptor{
				Platform:    &v1.Platform{OS: "unknown", Architecture: "unknown"},
				Annotations: map[string]string{"vnd.docker.reference.type": "attestation-manifest", "vnd.docker.reference.digest": subject.String()},
			},
		})
}
