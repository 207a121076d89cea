package manifest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/manifest"
)

func imageBody(configDigest digest.Digest, size int64) string {
	return fmt.Sprintf(`{"schemaVersion":2,"config":{"digest":%q,"size":%d}}`, configDigest, size)
}

func TestParseRefuses(t *testing.T) {
	valid := digest.FromString("config")
	for body, reason := range map[string]fault.Reason{
		"<html>":                                 manifest.Invalid,
		`{"schemaVersion":1}`:                    manifest.Unsupported,
		`{"schemaVersion":2}`:                    manifest.Unsupported,
		imageBody("sha256:../../store.json", 1):  manifest.Invalid,
		imageBody(valid, -1):                     manifest.Invalid,
		imageBody(valid, 1<<60):                  manifest.TooLarge,
		strings.Repeat(" ", manifest.MaxBytes+1): manifest.TooLarge,
	} {
		_, err := manifest.Parse(digest.FromString(body), []byte(body))
		assert.Equal(t, reason, fault.ReasonOf(err), "%.80s", body)
	}
	_, err := manifest.Parse(valid, []byte(imageBody(valid, 1)))
	assert.Equal(t, manifest.DigestMismatch, fault.ReasonOf(err))
}

type library map[digest.Digest]*manifest.Manifest

func (l library) add(t *testing.T, body string) ocispec.Descriptor {
	t.Helper()
	m, err := manifest.Parse(digest.FromString(body), []byte(body))
	require.NoError(t, err)
	l[m.Digest] = m
	return ocispec.Descriptor{MediaType: m.MediaType, Digest: m.Digest, Size: int64(len(body))}
}

func (l library) index(t *testing.T, entries ...ocispec.Descriptor) ocispec.Descriptor {
	t.Helper()
	body, err := json.Marshal(map[string]any{"schemaVersion": 2, "manifests": entries})
	require.NoError(t, err)
	return l.add(t, string(body))
}

func (l library) load(root ocispec.Descriptor) (*manifest.Graph, error) {
	return manifest.Load(context.Background(), l[root.Digest], func(_ context.Context, d digest.Digest) (*manifest.Manifest, error) {
		return l[d], nil
	})
}

func TestGraphPutsChildrenFirstAndCountsEachOnce(t *testing.T) {
	l := library{}
	image := l.add(t, imageBody(digest.FromString("config"), 6))
	image.Platform = &ocispec.Platform{OS: "linux", Architecture: "arm", Variant: "v7"}
	attestation := l.add(t, imageBody(digest.FromString("proof"), 5))
	attestation.Platform = &ocispec.Platform{OS: "unknown", Architecture: "unknown"}
	cache := ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayerGzip, Digest: digest.FromString("cache"), Size: 100}
	inner := l.index(t, image)
	root := l.index(t, inner, image, attestation, cache)

	graph, err := l.load(root)
	require.NoError(t, err)
	assert.Equal(t, []*manifest.Manifest{l[image.Digest], l[inner.Digest], l[attestation.Digest], l[root.Digest]}, graph.Manifests())
	var sum int64
	for _, blob := range graph.Blobs {
		sum += blob.Size
	}
	assert.EqualValues(t, 6+5+100, sum)
	platforms, err := graph.Platforms(nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"linux/arm/v7"}, platforms)
}

func TestGraphRefuses(t *testing.T) {
	l := library{}
	image := l.add(t, imageBody(digest.FromString("config"), 6))
	deep, missized := image, image
	for range 20 {
		deep = l.index(t, deep)
	}
	missized.Size++
	wide := make([]ocispec.Descriptor, 2000)
	for i := range wide {
		wide[i].Digest = digest.FromString(fmt.Sprint(i))
	}
	for name, c := range map[string]struct {
		root   ocispec.Descriptor
		reason fault.Reason
	}{
		"too deep":              {deep, manifest.TooLarge},
		"too wide":              {l.index(t, wide...), manifest.TooLarge},
		"a child's wrong size":  {l.index(t, missized), manifest.Invalid},
		"one blob of two sizes": {l.index(t, image, l.add(t, imageBody(digest.FromString("config"), 7))), manifest.Invalid},
	} {
		_, err := l.load(c.root)
		assert.Equal(t, c.reason, fault.ReasonOf(err), name)
	}
}
