package source

import (
	"context"
	"path"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
)

// Present returns nil if the reference's registry or one of its mirrors still offers the digest.
// The error is NotFound or Unauthorized only if every one of them said so.
func (c *Client) Present(ctx context.Context, ref imageref.Ref, d digest.Digest, logins []Login) error {
	host, repository := split(ref)
	var failure error
	for _, mirror := range c.Mirrors[host] {
		err := c.presentAt(ctx, mirror.Host, place{path: path.Join(mirror.Prefix, repository), upstream: host}, d, mirror.Logins)
		if err == nil {
			return nil
		}
		failure = moreTelling(err, failure)
	}
	if c.NodeLocal(host) {
		return moreTelling(failure, NodeLocal.Errorf("%s exists only on a node, where no Job can read it", host))
	}
	if err := c.presentAt(ctx, host, place{path: repository}, d, logins); err != nil {
		return moreTelling(err, failure)
	}
	return nil
}

// presentAt tries the logins in turn and then none.
func (c *Client) presentAt(ctx context.Context, host string, at place, d digest.Digest, logins []Login) (failure error) {
	if at.Registry, failure = c.Registry(ctx, host); failure != nil {
		return failure
	}
	for _, login := range slices.Concat(logins, []Login{{}}) {
		repository, err := at.signIn(ctx, login)
		if err == nil {
			err = repository.present(ctx, d)
		}
		if err == nil {
			return nil
		}
		failure = moreTelling(failure, err)
	}
	return failure
}

func (r *Repository) present(ctx context.Context, d digest.Digest) error {
	if shown, err := r.digestOf(ctx, d.String()); err != nil || shown == d {
		return err
	}
	_, err := r.Manifest(ctx, d)
	return err
}

// moreTelling prefers the failure that leaves most doubt, and of two alike the first.
func moreTelling(first, second error) error {
	if doubt(second) > doubt(first) {
		return second
	}
	return first
}

func doubt(err error) int {
	switch reason := fault.ReasonOf(err); {
	case err == nil:
		return 0
	case reason == NodeLocal:
		return 1
	case reason == Unauthorized:
		return 2
	case reason == NotFound:
		return 3
	case reason == RateLimited:
		return 5
	}
	return 4
}
