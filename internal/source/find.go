package source

import (
	"cmp"
	"context"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
)

// Found is what a reference resolves to now, and the repository opened with the credential that worked.
type Found struct {
	*Repository
	Digest digest.Digest
}

// Metered reports whether downloads of manifests count against a pull quota.
func (f Found) Metered() bool { return f.api.Quota.Known() }

// Find is like Resolve, but uses HEAD, and downloads the manifest only if that gives no digest. The error is NotFound
// only if the image is certainly absent from the registry and all its mirrors.
func (c *Client) Find(ctx context.Context, ref imageref.Ref, credentials []distribution.Credential) (Found, error) {
	var failure error
	for _, at := range c.accesses(ref, credentials) {
		found, err := c.findAt(ctx, at, ref)
		if err == nil {
			return found, nil
		}
		// Some registries answer "not found" to anonymous requests, which must not hide that they refused the
		// credentials.
		if failure == nil || at.Credential != (distribution.Credential{}) || fault.ReasonOf(err) != distribution.NotFound {
			failure = lessConclusive(failure, err)
		}
	}
	return Found{}, cmp.Or(failure, distribution.NodeLocal.Errorf("%s exists only on a node", ref.Host))
}

func (c *Client) findAt(ctx context.Context, at distribution.Access, ref imageref.Ref) (Found, error) {
	repository, err := c.open(ctx, at, at.Credential)
	if err != nil {
		return Found{}, err
	}
	if shown, err := repository.headDigest(ctx, cmp.Or(ref.Digest.String(), ref.Tag)); err != nil || shown != "" {
		return Found{repository, cmp.Or(ref.Digest, shown)}, err
	}
	root, err := repository.manifest(ctx, ref.Tag, ref.Digest, beginReserveDivisor)
	if err != nil {
		return Found{}, err
	}
	return Found{repository, root.Digest}, nil
}
