package transfer

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/manifest"
)

// PartialIndex is the reason for an index that a registry refuses because children were omitted.
const PartialIndex fault.Reason = "PartialIndex"

// explainRefusal words the cases in which a registry turns down a sound manifest.
func explainRefusal(repository name.Repository, graph *manifest.Graph, m *manifest.Manifest, err error) error {
	answer, answered := errors.AsType[*transport.Error](err)
	switch {
	case !answered || !slices.Contains([]int{http.StatusBadRequest, http.StatusNotFound, http.StatusInternalServerError}, answer.StatusCode):
		return err
	case answer.StatusCode == http.StatusBadRequest && m.Digest.Algorithm() != digest.SHA256:
		return manifest.Unsupported.Errorf("%s refuses manifest %s (HTTP %d): restore to a registry that takes %s digests, or serve the store itself",
			repository.RegistryStr(), m.Digest, answer.StatusCode, m.Digest.Algorithm())
	case slices.ContainsFunc(m.Blobs, func(blob ocispec.Descriptor) bool { return len(blob.URLs) > 0 }):
		return ForeignLayer.Errorf("%s refuses manifest %s (HTTP %d), which gives URLs for its layers: let the registry accept those "+
			"(validation.manifests.urls.allow in the stock registry), or serve the store itself", repository.RegistryStr(), m.Digest, answer.StatusCode)
	case answer.StatusCode != http.StatusInternalServerError &&
		slices.ContainsFunc(m.Children, func(child ocispec.Descriptor) bool { return slices.Contains(graph.Omitted, child.Digest) }):
		return PartialIndex.Errorf("%s refuses index %s (HTTP %d), because only some of its platforms were exported: "+
			"export it again with all platforms, serve the store itself, or use what was pushed: %s",
			repository.RegistryStr(), m.Digest, answer.StatusCode, keptChildren(repository, graph, m))
	}
	return err
}

func keptChildren(repository name.Repository, graph *manifest.Graph, index *manifest.Manifest) string {
	var kept []string
	for _, child := range index.Children {
		if platform := manifest.PlatformName(child.Platform); platform != "" && graph.Has(child.Digest) {
			kept = append(kept, repository.Digest(child.Digest.String()).Name()+" for "+platform)
		}
	}
	return strings.Join(kept, ", ")
}
