package target

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/manifest"
)

// ImmutableTag is the reason for a tag that the registry refuses to move.
const ImmutableTag fault.Reason = "ImmutableTag"

// raceAttempts is how often a manifest is sent to a registry that calls a digest in it invalid. The stock registry
// does so if it reads one of its link files while another request rewrites it.
const raceAttempts = 4

// PushManifest makes a tag point to a manifest, or pushes it by digest if the tag is empty. It writes nothing if
// the registry has that already.
func (r *Repository) PushManifest(ctx context.Context, m *manifest.Manifest, tag string) error {
	// Under a tag alone, the registry would give the manifest a digest of its own algorithm.
	if tag != "" && m.Digest.Algorithm() != digest.SHA256 {
		if err := r.PushManifest(ctx, m, ""); err != nil {
			return err
		}
	}
	name := cmp.Or(tag, m.Digest.String())
	before, err := r.Resolve(ctx, name)
	if err != nil || IsDigestOf(before, m) {
		return err
	}
	if _, err = r.put(ctx, m, name); !refused(err) || tag == "" {
		return err
	}
	// An immutable tag also refuses the repetition of a request whose answer was lost.
	if after, _ := r.Resolve(ctx, tag); IsDigestOf(after, m) {
		return nil
	}
	// Registries refuse to move a tag with all kinds of status. If the manifest is accepted by digest, the tag was
	// the cause.
	if before != "" && r.PushManifest(ctx, m, "") == nil {
		return ImmutableTag.Errorf("%s does not let the tag %s:%s move from %s (%s), so it is immutable or these credentials may not overwrite it: "+
			"delete the tag there, or restore under another name", r.api.Host, r.api.Path, tag, before, distribution.RefusalOf(err))
	}
	return err
}

// PushReferrer pushes a manifest by digest, and reports whether the registry lists it among its subject's
// referrers. Only the answer to a push tells that, so it is pushed even if the registry has it.
func (r *Repository) PushReferrer(ctx context.Context, m *manifest.Manifest) (listed bool, _ error) {
	answer, err := r.put(ctx, m, m.Digest.String())
	return answer.Header.Get("OCI-Subject") != "", err
}

// Resolve returns the digest that a tag or digest has in the repository, or "" if the registry does not say.
func (r *Repository) Resolve(ctx context.Context, name string) (digest.Digest, error) {
	answer, err := r.api.Do(ctx, r.api.ManifestRequest(http.MethodHead, name))
	if err == nil && answer.Digest() == "" {
		if answer, err = r.api.Do(ctx, r.api.ManifestRequest(http.MethodGet, name)); err == nil {
			return digest.FromBytes(answer.Body), nil
		}
	}
	if refused(err) {
		return "", nil
	}
	return answer.Digest(), err
}

// IsDigestOf reports whether d is a digest of the manifest, by any algorithm.
func IsDigestOf(d digest.Digest, m *manifest.Manifest) bool {
	return d != "" && d.Algorithm().FromBytes(m.Body) == d
}

func (r *Repository) put(ctx context.Context, m *manifest.Manifest, name string) (answer distribution.Answer, err error) {
	request := r.api.ManifestRequest(http.MethodPut, name)
	request.Subject = "the manifest of " + request.Subject
	request.Header = http.Header{"Content-Type": {m.MediaType}}
	request.Size = int64(len(m.Body))
	request.Body = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(m.Body)), nil }
	attempts := 0
	err = r.api.Retry(ctx, func() error {
		attempts++
		answer, err = r.api.Send(ctx, request)
		refusal := distribution.RefusalOf(err)
		switch {
		case err == nil && answer.Digest() != "" && !IsDigestOf(answer.Digest(), m):
			return manifest.DigestMismatch.Errorf("%s stored manifest %s as %s: restore to a registry that keeps manifests as they are", r.api.Host, m.Digest, answer.Digest())
		case err == nil && answer.Status == http.StatusOK && answer.Digest() == "":
			return distribution.RegistryError.Errorf("%s answered HTTP 200 for %s, and not 201: check that it is a registry, and not a sign-in page", r.api.Host, request.Subject)
		case refusal.Status == http.StatusBadRequest && m.Digest.Algorithm() != digest.SHA256:
			return manifest.Unsupported.Errorf("%s refuses manifest %s (%s): restore to a registry that takes %s digests, or serve the store itself",
				r.api.Host, m.Digest, refusal, m.Digest.Algorithm())
		case refusesURLs(refusal, m):
			return manifest.ForeignLayer.Errorf("%s refuses manifest %s (%s), which gives URLs for its layers: let the registry accept those "+
				"(validation.manifests.urls.allow in the stock registry), or serve the store itself", r.api.Host, m.Digest, refusal)
		case refusal.Code == "DIGEST_INVALID" && attempts < raceAttempts:
			return distribution.Transient(err)
		}
		return err
	})
	return answer, err
}

// refusesURLs recognises the refusal of a manifest with foreign layers, which the stock registry gives as a 500.
func refusesURLs(refusal distribution.Refusal, m *manifest.Manifest) bool {
	return slices.Contains([]string{"UNKNOWN", "MANIFEST_INVALID", "MANIFEST_BLOB_UNKNOWN"}, refusal.Code) &&
		slices.ContainsFunc(m.Blobs, func(blob ocispec.Descriptor) bool { return len(blob.URLs) > 0 })
}
