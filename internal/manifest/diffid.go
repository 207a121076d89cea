package manifest

import (
	"encoding/json"
	"io"

	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Layers returns the blobs of an image manifest without its config, in order.
func (m *Manifest) Layers() []ocispec.Descriptor {
	if m.Config == nil {
		return nil
	}
	return m.Blobs[:len(m.Blobs)-1]
}

// DiffIDs reads from an image's config the digests that its layers have when they are not compressed.
func DiffIDs(config io.Reader) ([]digest.Digest, error) {
	var fields struct{ RootFS ocispec.RootFS }
	if err := json.NewDecoder(io.LimitReader(config, MaxBytes)).Decode(&fields); err != nil {
		return nil, Invalid.Errorf("the image's config is malformed: %w", err)
	}
	return fields.RootFS.DiffIDs, nil
}

// Decompress reads a stream that is compressed with gzip or zstd, or not at all.
func Decompress(stream io.Reader) (io.ReadCloser, error) {
	layer, err := partial.CompressedToLayer(compressed{stream: stream})
	if err != nil {
		return nil, err
	}
	return layer.Uncompressed()
}

// compressed implements the one method of a layer that decompressing it needs.
type compressed struct {
	partial.CompressedLayer
	stream io.Reader
}

func (c compressed) Compressed() (io.ReadCloser, error) { return io.NopCloser(c.stream), nil }

// DiffID returns the digest of a layer's uncompressed bytes.
func DiffID(layer io.Reader) (digest.Digest, error) {
	content, err := Decompress(layer)
	if err != nil {
		return "", err
	}
	defer content.Close()
	return digest.FromReader(content)
}
