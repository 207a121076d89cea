package manifest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// attestedAnnotation is how BuildKit says which sibling an attestation manifest is about.
const attestedAnnotation = "vnd.docker.reference.digest"

// CheckPlatform returns an error unless name is os/architecture[/variant] in lower case.
func CheckPlatform(name string) error {
	if !platformSyntax.MatchString(name) || name != strings.ToLower(name) {
		return fmt.Errorf("invalid platform %.80q: want os/architecture[/variant] in lower case, such as linux/arm64", name)
	}
	return nil
}

// LoadPlatforms loads the children of an index that run on any of the platforms, with their attestations. It also
// loads the children that name no platform, and those for which keep returns true. An image that has none of the
// platforms is loaded whole.
func LoadPlatforms(ctx context.Context, root *Manifest, fetch Fetch, platforms []string, keep func(digest.Digest) bool) (*Graph, error) {
	if len(platforms) == 0 {
		return Load(ctx, root, fetch)
	}
	chosen := func(child ocispec.Descriptor) bool {
		return hasPlatform(child) && slices.ContainsFunc(platforms, func(name string) bool { return runsOn(child.Platform, name) })
	}
	unwanted := func(child ocispec.Descriptor) bool {
		return hasPlatform(child) && !chosen(child) && !keep(child.Digest)
	}
	graph, err := LoadPart(ctx, root, fetch, func(index *Manifest, child ocispec.Descriptor) bool {
		return unwanted(child) || !chosen(child) && !keep(child.Digest) && attestsOnlyUnwanted(index, child, unwanted)
	})
	if err != nil || len(graph.Omitted) == 0 {
		return graph, err
	}
	if slices.ContainsFunc(graph.Manifests(), func(m *Manifest) bool { return slices.ContainsFunc(m.Children, chosen) }) {
		return graph, nil
	}
	return Load(ctx, root, fetch)
}

// attestsOnlyUnwanted reports whether child is an attestation of a sibling that every entry of the index leaves
// out.
func attestsOnlyUnwanted(index *Manifest, child ocispec.Descriptor, unwanted func(ocispec.Descriptor) bool) (attests bool) {
	subject := digest.Digest(child.Annotations[attestedAnnotation])
	if subject == "" {
		return false
	}
	for _, sibling := range index.Children {
		if sibling.Digest == subject {
			if !unwanted(sibling) {
				return false
			}
			attests = true
		}
	}
	return attests
}

func hasPlatform(child ocispec.Descriptor) bool {
	return child.Platform != nil && child.Platform.OS != "" && child.Platform.OS != "unknown"
}

// runsOn reports whether an image for platform p is selected by name. A name with no variant selects all variants.
// One with a variant selects older ones too, because a runtime falls back on them.
//
// The matchers of containerd/platforms would select other images: they resolve aliases such as x86_64, read a
// missing variant as one default variant, and fall back from amd64 to 386 and from arm64 to arm.
func runsOn(p *ocispec.Platform, name string) bool {
	wanted := parsePlatform(name)
	return p.OS == wanted.OS && p.Architecture == wanted.Architecture && (wanted.Variant == "" || p.Variant <= wanted.Variant)
}

func parsePlatform(name string) *ocispec.Platform {
	system, rest, _ := strings.Cut(name, "/")
	architecture, variant, _ := strings.Cut(rest, "/")
	return &ocispec.Platform{OS: system, Architecture: architecture, Variant: variant}
}
