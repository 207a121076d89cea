package manifest

import (
	"encoding/json"
	"io"
	"path"
	"regexp"
	"slices"

	"github.com/google/go-containerregistry/pkg/v1/types"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// platformSyntax matches os/architecture[/variant]. Platforms come from registries and are shown in tables and
// status, so anything else is left out.
var platformSyntax = regexp.MustCompile(`^[\w.-]{1,20}(/[\w.-]{1,20}){1,2}$`)

// Platforms lists the platforms of the manifests in the graph, as in "linux/arm/v7". They come from the entries of
// an index or, for a single image, from its config blob, which is read with open. Artifacts and attestations have
// none.
func (g *Graph) Platforms(open func(ocispec.Descriptor) (io.ReadCloser, error)) ([]string, error) {
	if config := g.Root.Config; config != nil {
		if !types.MediaType(config.MediaType).IsConfig() || config.Size > MaxBytes {
			return nil, nil
		}
		body, err := open(*config)
		if err != nil {
			return nil, err
		}
		defer body.Close()
		data, err := io.ReadAll(body)
		return configPlatform(data), err
	}
	var platforms []string
	for _, m := range g.Manifests() {
		for _, child := range m.Children {
			if !slices.Contains(g.Omitted, child.Digest) {
				platforms = appendPlatform(platforms, child.Platform)
			}
		}
	}
	slices.Sort(platforms)
	return slices.Compact(platforms), nil
}

func configPlatform(config []byte) []string {
	var platform *ocispec.Platform
	if json.Unmarshal(config, &platform) != nil {
		return nil // a malformed config is no reason to refuse the image
	}
	return appendPlatform(nil, platform)
}

func appendPlatform(platforms []string, p *ocispec.Platform) []string {
	if name := PlatformName(p); name != "" {
		return append(platforms, name)
	}
	return platforms
}

// PlatformName formats a platform as os/architecture[/variant]. It returns "" for one that is nil, unknown or
// malformed.
func PlatformName(p *ocispec.Platform) string {
	if p == nil || p.OS == "unknown" {
		return ""
	}
	if name := path.Join(p.OS, p.Architecture, p.Variant); platformSyntax.MatchString(name) {
		return name
	}
	return ""
}
