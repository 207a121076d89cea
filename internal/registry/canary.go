package registry

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"net/http"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/store"
)

var canaryPlatforms = []string{"amd64", "arm64", "arm/v7", "arm/v6", "arm/v5", "386", "ppc64le", "s390x", "riscv64", "loong64", "mips64le"}

// canary is a built-in image with one empty layer and no command. Pulling it proves that a node can reach
// this registry.
type canary struct {
	index    digest.Digest
	contents map[digest.Digest]ocispec.Descriptor // with their Data
}

var theCanary = sync.OnceValue(func() canary {
	c := canary{contents: map[digest.Digest]ocispec.Descriptor{}}
	version := specs.Versioned{SchemaVersion: 2}
	emptyTar := make([]byte, 1024)
	layer := c.add(ocispec.MediaTypeImageLayerGzip, compress(emptyTar))
	index := ocispec.Index{Versioned: version, MediaType: ocispec.MediaTypeImageIndex}
	for _, name := range canaryPlatforms {
		platform := ocispec.Platform{OS: "linux"}
		platform.Architecture, platform.Variant, _ = strings.Cut(name, "/")
		config := c.addJSON(ocispec.MediaTypeImageConfig,
			ocispec.Image{Platform: platform, RootFS: ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{digest.FromBytes(emptyTar)}}})
		image := c.addJSON(ocispec.MediaTypeImageManifest,
			ocispec.Manifest{Versioned: version, MediaType: ocispec.MediaTypeImageManifest, Config: config, Layers: []ocispec.Descriptor{layer}})
		image.Platform = &platform
		index.Manifests = append(index.Manifests, image)
	}
	c.index = c.addJSON(index.MediaType, index).Digest
	return c
})

func compress(data []byte) []byte {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = writer.Write(data) // a buffer takes anything
	_ = writer.Close()
	return compressed.Bytes()
}

func (c canary) addJSON(mediaType string, value any) ocispec.Descriptor {
	data, _ := json.Marshal(value) // these types always encode
	return c.add(mediaType, data)
}

func (c canary) add(mediaType string, data []byte) ocispec.Descriptor {
	d := digest.FromBytes(data)
	c.contents[d] = ocispec.Descriptor{MediaType: mediaType, Data: data}
	return ocispec.Descriptor{MediaType: mediaType, Digest: d, Size: int64(len(data))}
}

// serveCanary opens the store for each request, so that a pull also proves that the store is readable.
func (g *Registry) serveCanary(w http.ResponseWriter, r *http.Request, req route) error {
	if _, err := store.OpenForReading(backend.WithPatience(r.Context(), backend.Brief), g.config.Backend); err != nil {
		return err
	}
	d := digest.Digest(req.target)
	if req.kind == manifestRoute && validTag.MatchString(req.target) {
		d = theCanary().index
	}
	content, known := theCanary().contents[d]
	if !known {
		return errDenied
	}
	writeContent(w, d, content.MediaType, content.Data)
	return nil
}
