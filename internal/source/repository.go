package source

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/httpx"
	"github.com/imagevault/imagevault/internal/manifest"
)

// Repository is a registry's repository, opened with one credential.
type Repository struct {
	registry   *Registry
	path, base string
	client     *http.Client
	limiter    *rateLimiter
}

// Manifest fetches a manifest and checks it against its digest.
func (r *Repository) Manifest(ctx context.Context, d digest.Digest) (*manifest.Manifest, error) {
	if err := r.limiter.quota.take(r.registry.host, finishReserveDivisor); err != nil {
		return nil, err
	}
	return r.manifest(ctx, "", d)
}

// manifest fetches by digest if there is one, and else by tag.
func (r *Repository) manifest(ctx context.Context, tag string, want digest.Digest) (*manifest.Manifest, error) {
	response, err := r.request(ctx, http.MethodGet, "manifests", cmp.Or(want.String(), tag))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	// A signed schema 1 manifest never hashes to its digest, and would pass for corruption.
	if types.MediaType(response.Header.Get("Content-Type")).IsSchema1() {
		return nil, manifest.ErrSchema1
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, manifest.MaxBytes+1))
	if err != nil {
		return nil, err
	}
	return manifest.Parse(cmp.Or(want, claimedDigest(response), digest.FromBytes(body)), body)
}

// headDigest gets a manifest's digest with HEAD, which does not count against pull quotas. It returns neither a
// digest nor an error if the response is inconclusive: some registries refuse HEAD, and a sign-in page also
// answers 200.
func (r *Repository) headDigest(ctx context.Context, tagOrDigest string) (digest.Digest, error) {
	response, err := r.request(ctx, http.MethodHead, "manifests", tagOrDigest)
	if reason := fault.ReasonOf(err); reason == RegistryError || reason == Unauthorized {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer response.Body.Close()
	return claimedDigest(response), nil
}

// claimedDigest returns the Docker-Content-Digest header, or "" if that is not a valid digest.
func claimedDigest(response *http.Response) digest.Digest {
	if d := digest.Digest(response.Header.Get("Docker-Content-Digest")); d.Validate() == nil {
		return d
	}
	return ""
}

// Offers reports whether the registry has the blob in this repository, and lets this credential read it.
func (r *Repository) Offers(ctx context.Context, blob ocispec.Descriptor) bool {
	response, err := r.request(ctx, http.MethodHead, "blobs", blob.Digest.String())
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.ContentLength == blob.Size
}

// request returns a response only if its status is 200. All errors, including those of reading the body, have been
// through Explain.
func (r *Repository) request(ctx context.Context, method, kind, id string) (*http.Response, error) {
	explain := func(err error) error { return r.registry.Explain(r.subject(kind, id), err) }
	request, err := http.NewRequestWithContext(ctx, method, r.base+kind+"/"+id, nil)
	if err != nil {
		return nil, explain(err)
	}
	if kind == "manifests" {
		request.Header.Set("Accept", strings.Join(manifest.MediaTypes, ", "))
	}
	response, err := r.client.Do(request)
	if err != nil {
		return nil, explain(err)
	}
	if err := transport.CheckError(response, http.StatusOK); err != nil {
		_ = response.Body.Close()
		return nil, explain(err)
	}
	response.Body = httpx.ExplainReads(response.Body, explain)
	return response, nil
}

func (r *Repository) subject(kind, id string) string {
	switch {
	case kind == "blobs":
		return "blob " + id + " of " + r.path
	case strings.Contains(id, ":"):
		return r.path + "@" + id
	}
	return r.path + ":" + id
}
