package source

import (
	"context"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
)

// Present returns nil if the reference's registry or one of its mirrors still has the digest. The error is
// NotFound or Unauthorized only if every one of them gave one of those two answers.
func (c *Client) Present(ctx context.Context, ref imageref.Ref, d digest.Digest, credentials []distribution.Credential) error {
	host, repository := split(ref)
	var failure error
	for _, mirror := range c.Mirrors[host] {
		err := c.presentAt(ctx, mirror.access(host, repository), d, mirror.Credentials)
		if err == nil {
			return nil
		}
		failure = lessConclusive(err, failure)
	}
	if c.NodeLocal(host) {
		return lessConclusive(failure, distribution.NodeLocal.Errorf("%s exists only on a node, where no Job can read it", host))
	}
	if err := c.presentAt(ctx, distribution.Access{Host: host, Path: repository}, d, credentials); err != nil {
		return lessConclusive(err, failure)
	}
	return nil
}

// presentAt asks one registry with each credential in turn, and then anonymously.
func (c *Client) presentAt(ctx context.Context, at distribution.Access, d digest.Digest, credentials []distribution.Credential) (failure error) {
	for _, credential := range slices.Concat(credentials, []distribution.Credential{{}}) {
		repository, err := c.open(ctx, at, credential)
		if err == nil {
			err = repository.present(ctx, d)
		}
		if err == nil {
			return nil
		}
		failure = lessConclusive(failure, err)
	}
	return failure
}

func (r *Repository) present(ctx context.Context, d digest.Digest) error {
	if shown, err := r.headDigest(ctx, d.String()); err != nil || shown == d {
		return err
	}
	_, err := r.Manifest(ctx, d)
	return err
}

// lessConclusive returns the error that is weaker evidence that the image is gone, or the first if they are equal.
// This keeps an outage of one source from being reported as a lost image.
func lessConclusive(first, second error) error {
	if uncertainty(second) > uncertainty(first) {
		return second
	}
	return first
}

// uncertainty ranks errors for lessConclusive. NotFound outranks Unauthorized because it comes from credentials
// that were accepted.
func uncertainty(err error) int {
	switch reason := fault.ReasonOf(err); {
	case err == nil:
		return 0
	case reason == distribution.NodeLocal:
		return 1
	case reason == distribution.Unauthorized:
		return 2
	case reason == distribution.NotFound:
		return 3
	case reason == distribution.RateLimited:
		return 5
	}
	return 4
}
