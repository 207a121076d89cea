package source

import (
	"cmp"
	"context"
	"net/http"

	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/manifest"
)

// Exports share Docker Hub's quota with the nodes. To leave the nodes some, an image is begun only while more
// than a fifth of the quota is left, and may continue down to a tenth.
const (
	beginReserveDivisor  = 5
	finishReserveDivisor = 10
)

// Repository reads one repository with one credential.
type Repository struct{ api *distribution.Repository }

func (c *Client) open(ctx context.Context, at distribution.Access, credential distribution.Credential) (*Repository, error) {
	at.Credential = credential
	api, err := c.registries.Open(ctx, at)
	return &Repository{api}, err
}

// Manifest fetches a manifest and checks it against its digest.
func (r *Repository) Manifest(ctx context.Context, d digest.Digest) (*manifest.Manifest, error) {
	return r.manifest(ctx, "", d, finishReserveDivisor)
}

// manifest fetches by digest if there is one, and else by tag.
func (r *Repository) manifest(ctx context.Context, tag string, want digest.Digest, reserveDivisor int) (*manifest.Manifest, error) {
	done, err := r.api.Quota.Take(reserveDivisor)
	if err != nil {
		return nil, err
	}
	answer, err := r.api.Do(ctx, r.api.ManifestRequest(http.MethodGet, cmp.Or(want.String(), tag)))
	done()
	if err != nil {
		return nil, err
	}
	// A signed schema 1 manifest never hashes to its digest, and would pass for corruption.
	if types.MediaType(answer.Header.Get("Content-Type")).IsSchema1() {
		return nil, manifest.ErrSchema1
	}
	return manifest.Parse(cmp.Or(want, answer.Digest(), digest.FromBytes(answer.Body)), answer.Body)
}

// headDigest gets a manifest's digest with HEAD, which does not count against pull quotas. It returns neither a
// digest nor an error if the response is inconclusive: some registries refuse HEAD, and a sign-in page also
// answers 200.
func (r *Repository) headDigest(ctx context.Context, tagOrDigest string) (digest.Digest, error) {
	answer, err := r.api.Do(ctx, r.api.ManifestRequest(http.MethodHead, tagOrDigest))
	if reason := fault.ReasonOf(err); reason == distribution.RegistryError || reason == distribution.Unauthorized {
		return "", nil
	}
	return answer.Digest(), err
}

// OffersManifest reports whether the registry has the manifest in this repository, and lets this credential
// read it. It costs no quota.
func (r *Repository) OffersManifest(ctx context.Context, d digest.Digest) bool {
	shown, _ := r.headDigest(ctx, d.String())
	return shown == d
}

// Offers reports whether the registry has the blob in this repository, and lets this credential read it.
func (r *Repository) Offers(ctx context.Context, blob ocispec.Descriptor) bool {
	answer, err := r.api.Do(ctx, r.api.BlobRequest(http.MethodHead, blob.Digest))
	return err == nil && answer.ContentLength == blob.Size
}
