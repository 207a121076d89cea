package store

import (
	"context"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/manifest"
)

func TestChildOfAnOmittedIndexIsNotTakenForKept(t *testing.T) {
	children := map[digest.Digest][]ocispec.Descriptor{
		"root":   {{Digest: "amd64"}, {Digest: "nested"}},
		"nested": {{Digest: "arm-v6"}, {Digest: "arm-v7"}},
	}
	var fetch manifest.Fetch = func(_ context.Context, d digest.Digest) (*manifest.Manifest, error) {
		return &manifest.Manifest{Digest: d, Children: children[d]}, nil
	}
	holds := []Hold{{Omitted: []digest.Digest{"nested"}}, {Omitted: []digest.Digest{"amd64", "arm-v6"}}}
	omitted, err := omittedByAll(holds, func(omitted []digest.Digest) (*manifest.Graph, error) {
		return loadGraph(t.Context(), fetch, "root", omitted)
	})
	require.NoError(t, err)
	require.Equal(t, []digest.Digest{"arm-v6"}, omitted)
}
