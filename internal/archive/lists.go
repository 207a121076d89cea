package archive

import (
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/manifest"
)

// containerdName is where containerd and Docker look for a name. Podman and skopeo use the standard annotation.
const containerdName = "io.containerd.image.name"

// Name returns the name under which the image is loaded. The tag in TAG@DIGEST is dropped, as a container
// runtime drops it.
func (i Image) Name() string {
	if i.Ref.Digest != "" {
		return i.Ref.At(i.Ref.Digest).String()
	}
	return i.Ref.String()
}

func ociIndex(images []Image) ocispec.Index {
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageIndex, Manifests: []ocispec.Descriptor{}}
	for _, image := range images {
		index.Manifests = append(index.Manifests, ocispec.Descriptor{
			MediaType: image.Root.MediaType, Digest: image.Root.Digest, Size: int64(len(image.Root.Body)),
			Annotations: map[string]string{containerdName: image.Name(), ocispec.AnnotationRefName: image.Name()},
		})
	}
	return index
}

// dockerImage is an entry of manifest.json.
type dockerImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// dockerList builds manifest.json. It leaves out artifacts that cannot run, since one such entry fails the
// whole docker load.
func dockerList(images []Image, platform string) []*dockerImage {
	list := []*dockerImage{}
	listed := map[digest.Digest]*dockerImage{}
	for _, image := range images {
		m := runnable(image.Graph, platform)
		if m == nil {
			continue
		}
		if listed[m.Digest] == nil {
			listed[m.Digest] = newDockerImage(m)
			list = append(list, listed[m.Digest])
		}
		if entry := listed[m.Digest]; image.Ref.Digest == "" {
			entry.RepoTags = append(entry.RepoTags, image.Name())
		}
	}
	return list
}

func newDockerImage(m *manifest.Manifest) *dockerImage {
	entry := &dockerImage{Config: blobPath(m.Config.Digest), RepoTags: []string{}, Layers: []string{}}
	for _, blob := range m.Blobs {
		if blob.Digest != m.Config.Digest {
			entry.Layers = append(entry.Layers, blobPath(blob.Digest))
		}
	}
	return entry
}

// runnable returns a graph's image for the platform, or else its first image. Attestations have no
// platform, and are skipped.
func runnable(graph *manifest.Graph, platform string) (first *manifest.Manifest) {
	if isImage(graph.Root) {
		return graph.Root
	}
	kept := graph.Manifests()
	for _, index := range kept {
		for _, child := range index.Children {
			name := manifest.PlatformName(child.Platform)
			i := slices.IndexFunc(kept, func(m *manifest.Manifest) bool { return m.Digest == child.Digest })
			switch {
			case name == "" || i < 0 || !isImage(kept[i]):
			case name == platform || strings.HasPrefix(name, platform+"/"):
				return kept[i]
			case first == nil:
				first = kept[i]
			}
		}
	}
	return first
}

// isImage reports whether a manifest is a runnable image. It checks the layers too, because signatures and
// attestations also have an image config.
func isImage(m *manifest.Manifest) bool {
	return m.Config != nil && types.MediaType(m.Config.MediaType).IsConfig() && !slices.ContainsFunc(m.Blobs, func(blob ocispec.Descriptor) bool {
		return blob.Digest != m.Config.Digest && !strings.Contains(blob.MediaType, ".tar")
	})
}
