package manifest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// MaxAttachments bounds the attachments of one image, its children's included.
const MaxAttachments = 1024

// Attachment is a manifest that is about another: a signature, an attestation or an SBOM.
type Attachment struct {
	Subject digest.Digest `json:"subject"`
	Digest  digest.Digest `json:"digest"`
	// Tag is one of the subject's CosignTags, its FallbackTag for a list of referrers, or empty for a referrer.
	Tag string `json:"tag,omitempty"`
}

// Valid reports whether the fields are safe in a key or a URL.
func (a Attachment) Valid() bool {
	return a.Subject.Validate() == nil && a.Digest.Validate() == nil &&
		(a.Tag == "" || a.IsList() || slices.Contains(CosignTags(a.Subject), a.Tag))
}

// IsList reports whether this is the index under the fallback tag, which only lists the subject's referrers.
func (a Attachment) IsList() bool { return a.Tag == FallbackTag(a.Subject) }

// FallbackTag is where a registry without the referrers API keeps the list of a subject's referrers.
func FallbackTag(subject digest.Digest) string {
	return fmt.Sprintf("%s-%.64s", subject.Algorithm(), subject.Encoded())
}

// CosignTags are where cosign puts a subject's signatures, attestations and SBOM.
func CosignTags(subject digest.Digest) []string {
	if subject.Algorithm() != digest.SHA256 {
		return nil // cosign signs no other kind
	}
	tag := FallbackTag(subject)
	return []string{tag + ".sig", tag + ".att", tag + ".sbom"}
}

// ListReferrers makes the index that the referrers API or a fallback tag gives. The same referrers
// always make the same bytes. Their annotations are left out if the index would be too large with them.
func ListReferrers(referrers []*Manifest) (*Manifest, error) { return ExtendReferrers(nil, referrers) }

// ExtendReferrers is ListReferrers with the entries of an existing list, which may be nil. It returns that list
// itself if it has all the referrers.
func ExtendReferrers(existing *Manifest, referrers []*Manifest) (*Manifest, error) {
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageIndex, Manifests: []ocispec.Descriptor{}}
	if existing != nil {
		index.Manifests = slices.Concat(existing.Children, existing.Blobs)
	}
	before := len(index.Manifests)
	for _, m := range referrers {
		if !slices.ContainsFunc(index.Manifests[:before], func(entry ocispec.Descriptor) bool { return entry.Digest == m.Digest }) {
			index.Manifests = append(index.Manifests, m.asReferrer())
		}
	}
	if existing != nil && len(index.Manifests) == before {
		return existing, nil
	}
	slices.SortFunc(index.Manifests, func(a, b ocispec.Descriptor) int { return cmp.Compare(a.Digest, b.Digest) })
	body, err := json.Marshal(index)
	if len(body) > MaxBytes {
		for i := range index.Manifests {
			index.Manifests[i].Annotations = nil
		}
		body, err = json.Marshal(index)
	}
	if err != nil {
		return nil, err
	}
	return Parse(digest.FromBytes(body), body)
}

func (m *Manifest) asReferrer() ocispec.Descriptor {
	var fields struct {
		ArtifactType string
		Annotations  map[string]string
	}
	_ = json.Unmarshal(m.Body, &fields) // a field of the wrong type is only left out of the list
	if fields.ArtifactType == "" && m.Config != nil {
		fields.ArtifactType = m.Config.MediaType
	}
	return ocispec.Descriptor{
		MediaType: m.MediaType, Digest: m.Digest, Size: int64(len(m.Body)),
		ArtifactType: fields.ArtifactType, Annotations: fields.Annotations,
	}
}
