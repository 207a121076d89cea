package target

import (
	"context"
	"net/http"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/manifest"
)

// ListReferrers adds referrers to the list under their subject's fallback tag. It writes the tag at most once, since
// that is all that a registry with immutable tags allows. Calls for one subject must not overlap.
func (r *Repository) ListReferrers(ctx context.Context, subject digest.Digest, referrers []*manifest.Manifest) error {
	tag := manifest.FallbackTag(subject)
	existing, err := r.fallbackList(ctx, subject, tag)
	if err != nil {
		return err
	}
	list, err := manifest.ExtendReferrers(existing, referrers)
	if err != nil || list == existing {
		return err
	}
	return r.PushManifest(ctx, list, tag)
}

// fallbackList returns nil if there is no list yet.
func (r *Repository) fallbackList(ctx context.Context, subject digest.Digest, tag string) (*manifest.Manifest, error) {
	answer, err := r.api.Do(ctx, r.api.ManifestRequest(http.MethodGet, tag))
	// Some registries take a missing tag of this form for the subject's digest.
	if refused(err) || err == nil && subject.Algorithm().FromBytes(answer.Body) == subject {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	list, err := manifest.Parse(digest.FromBytes(answer.Body), answer.Body)
	if err != nil || list.Config != nil {
		return nil, distribution.RegistryError.Errorf("the tag %s/%s:%s is not a list of referrers, and was left alone: delete it there", r.api.Host, r.api.Path, tag)
	}
	return list, nil
}
