package source

import (
	"context"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
)

// TagDeleted reports whether a tag is gone from its registry and all its mirrors, while the digest that it had is
// still there. The same credential must see the digest and not the tag, since some registries answer "not found" to
// those without access. It uses no pull quota, and is false if in doubt.
func (c *Client) TagDeleted(ctx context.Context, ref imageref.Ref, d digest.Digest, credentials []distribution.Credential) (deleted bool) {
	if ref.Digest != "" { // a runtime pulls by the digest, and ignores the tag
		return false
	}
	for _, at := range c.accesses(ref, credentials) {
		repository, err := c.open(ctx, at, at.Credential)
		if err != nil {
			return false
		}
		shown, err := repository.headDigest(ctx, ref.Tag)
		switch {
		case fault.ReasonOf(err) == distribution.NotFound:
			deleted = deleted || repository.OffersManifest(ctx, d)
		case shown != "", err != nil:
			return false
		}
	}
	return deleted
}

// accesses lists the ways to reach a reference: its mirrors and then its registry, each with every credential and none.
func (c *Client) accesses(ref imageref.Ref, credentials []distribution.Credential) (all []distribution.Access) {
	add := func(at distribution.Access, credentials []distribution.Credential) {
		for _, at.Credential = range slices.Concat(credentials, []distribution.Credential{{}}) {
			all = append(all, at)
		}
	}
	host, repository := split(ref)
	for _, mirror := range c.Mirrors[host] {
		add(mirror.access(host, repository), mirror.Credentials)
	}
	if !c.NodeLocal(host) {
		add(distribution.Access{Host: host, Path: repository}, credentials)
	}
	return all
}
