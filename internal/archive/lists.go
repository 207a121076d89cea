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

// variant is the one manifest of an image that manifest.json has room for.
type variant struct {
	image    Image
	manifest *manifest.Manifest
	platform string // empty if unknown
}

// loadable chooses what manifest.json lists. An artifact that cannot run, or an image for another operating system,
// fails the whole docker load, so those are left out. An archive with nothing for the platform's system is meant for
// another machine, and keeps its images.
func loadable(images []Image, platform string) (listed []variant, unlisted []string) {
	var all []variant
	for _, image := range images {
		if chosen, ok := runnable(image, platform); ok {
			all = append(all, chosen)
		}
	}
	for _, v := range all {
		if v.platform == "" || system(v.platform) == system(platform) {
			listed = append(listed, v)
		} else {
			unlisted = append(unlisted, v.image.Name())
		}
	}
	if len(listed) == 0 {
		return all, nil
	}
	return listed, unlisted
}

func system(platform string) string {
	name, _, _ := strings.Cut(platform, "/")
	return name
}

// dockerList builds manifest.json.
func dockerList(variants []variant) []*dockerImage {
	list := []*dockerImage{}
	listed := map[digest.Digest]*dockerImage{}
	for _, v := range variants {
		image, m := v.image, v.manifest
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

// runnable returns the variant of an image that is nearest to the platform. Attestations have no platform, and are
// skipped.
func runnable(image Image, platform string) (nearest variant, found bool) {
	if isImage(image.Root) {
		return variant{image, image.Root, image.platform}, true
	}
	kept := image.Manifests()
	for _, index := range kept {
		for _, child := range index.Children {
			name := manifest.PlatformName(child.Platform)
			i := slices.IndexFunc(kept, func(m *manifest.Manifest) bool { return m.Digest == child.Digest })
			switch {
			case name == "" || i < 0 || !isImage(kept[i]):
			case name == platform || strings.HasPrefix(name, platform+"/"):
				return variant{image, kept[i], name}, true
			case !found, system(name) == system(platform) && system(nearest.platform) != system(platform):
				nearest, found = variant{image, kept[i], name}, true
			}
		}
	}
	return nearest, found
}

// isImage reports whether a manifest is a runnable image. It checks the layers too, because signatures and
// attestations also have an image config.
func isImage(m *manifest.Manifest) bool {
	return m.Config != nil && types.MediaType(m.Config.MediaType).IsConfig() && !slices.ContainsFunc(m.Blobs, func(blob ocispec.Descriptor) bool {
		return blob.Digest != m.Config.Digest && !strings.Contains(blob.MediaType, ".tar")
	})
}
