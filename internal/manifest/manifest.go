// Package manifest parses image manifests and indexes, and walks what they refer to. It never changes their bytes,
// so digests stay the same.
package manifest

import (
	"cmp"
	_ "crypto/sha256" // a digest is valid only if its algorithm is linked in
	_ "crypto/sha512" // likewise
	"encoding/json"
	"slices"

	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/fault"
)

// Reasons for refusing content.
const (
	Invalid        fault.Reason = "InvalidManifest"
	Unsupported    fault.Reason = "UnsupportedManifest"
	TooLarge       fault.Reason = "TooLarge"
	DigestMismatch fault.Reason = "DigestMismatch"
	// ForeignLayer is for a non-distributable layer, which is hosted outside its registry.
	ForeignLayer fault.Reason = "ForeignLayer"
)

const (
	// MaxBytes is the largest manifest that containerd and the stock registry take.
	MaxBytes = 4 << 20
	// MaxBlobBytes is the largest layer.
	MaxBlobBytes = 256 << 30
)

// MediaTypes are the kinds of manifest that can be copied.
var MediaTypes = []string{
	ocispec.MediaTypeImageIndex, ocispec.MediaTypeImageManifest,
	string(types.DockerManifestList), string(types.DockerManifestSchema2),
}

// ErrSchema1 refuses the format that current runtimes and registries have dropped.
var ErrSchema1 = Unsupported.Errorf("the manifest has Docker's obsolete schema 1: push the image again with a current tool")

// Manifest is an image manifest or an index whose bytes match its digest.
type Manifest struct {
	Digest    digest.Digest
	MediaType string
	Body      []byte
	// Children are the manifests that an index lists. Blobs are everything else that it refers to, Config
	// included.
	Children, Blobs []ocispec.Descriptor
	Config          *ocispec.Descriptor
}

// Parse checks the body against a valid digest and reads its descriptors.
func Parse(want digest.Digest, body []byte) (*Manifest, error) {
	if len(body) > MaxBytes {
		return nil, TooLarge.Errorf("the manifest is over the limit of %d bytes", MaxBytes)
	}
	if got := want.Algorithm().FromBytes(body); got != want {
		return nil, DigestMismatch.Errorf("manifest %s arrived as %s: the registry or a proxy sent wrong bytes", want, got)
	}
	var fields struct {
		SchemaVersion     int
		MediaType         string
		Config            *ocispec.Descriptor
		Layers, Manifests []ocispec.Descriptor
	}
	switch err := json.Unmarshal(body, &fields); {
	case err != nil:
		return nil, Invalid.Errorf("the registry's answer is not a manifest: %w", err)
	case fields.SchemaVersion == 1:
		return nil, ErrSchema1
	case fields.SchemaVersion != 2 || fields.Config == nil && fields.Manifests == nil:
		return nil, Unsupported.Errorf("%s is neither an image manifest nor an index", want)
	}
	m := &Manifest{Digest: want, Body: body, Config: fields.Config, Blobs: fields.Layers}
	m.MediaType = cmp.Or(fields.MediaType, ocispec.MediaTypeImageIndex)
	if m.Config != nil {
		m.MediaType = cmp.Or(fields.MediaType, ocispec.MediaTypeImageManifest)
		m.Blobs = append(m.Blobs, *m.Config)
	}
	for _, entry := range fields.Manifests {
		if isManifest(entry.MediaType) {
			m.Children = append(m.Children, entry)
		} else {
			m.Blobs = append(m.Blobs, entry) // build caches list layers in an index
		}
	}
	if err := m.validate(); err != nil {
		return nil, err
	}
	return m, nil
}

func isManifest(mediaType string) bool {
	return mediaType == "" || slices.Contains(MediaTypes, mediaType) || types.MediaType(mediaType).IsSchema1()
}

// validate makes descriptors safe to use: digests become keys and URLs, and sizes become buffers.
func (m *Manifest) validate() error {
	for _, d := range slices.Concat(m.Children, m.Blobs) {
		if d.Digest.Validate() != nil || d.Size < 0 {
			return Invalid.Errorf("manifest %s has an invalid entry: digest %.80q, size %d", m.Digest, d.Digest, d.Size)
		}
		if d.Size > MaxBlobBytes {
			return TooLarge.Errorf("%s has %d bytes, over the limit of %d GiB", d.Digest, d.Size, MaxBlobBytes>>30)
		}
	}
	return nil
}
