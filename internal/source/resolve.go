package source

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
)

// Image is a reference as its registry has it now, opened with the login that worked.
type Image struct {
	*Repository
	Root *manifest.Manifest
	// Public is true only if the registry or its mirror showed the manifest to a request with no login.
	Public   bool
	Mirrored bool
}

// place is a repository on a registry.
type place struct {
	*Registry
	path string
	// upstream is the host that a mirror stands for.
	upstream string
}

// Resolve fetches a reference's top manifest: from its host's mirrors, and then from the host.
func (c *Client) Resolve(ctx context.Context, ref imageref.Ref, logins []Login) (*Image, error) {
	host, repository := split(ref)
	var mirrorErr error
	for _, mirror := range c.Mirrors[host] {
		image, err := c.resolveAt(ctx, mirror.Host, place{path: path.Join(mirror.Prefix, repository), upstream: host}, ref, mirror.Logins)
		if err == nil {
			return image, nil
		}
		mirrorErr = cmp.Or(mirrorErr, err)
	}
	image, err := c.ResolveAtOrigin(ctx, ref, logins)
	switch {
	case err == nil || mirrorErr == nil:
		return image, err
	case fault.ReasonOf(err) == NodeLocal:
		return nil, mirrorErr
	}
	return nil, fmt.Errorf("the mirror %s; and %w", mirrorErr.Error(), err) // the origin's reason decides what happens next
}

// ResolveAtOrigin is Resolve with no mirrors.
func (c *Client) ResolveAtOrigin(ctx context.Context, ref imageref.Ref, logins []Login) (*Image, error) {
	host, repository := split(ref)
	if c.NodeLocal(host) {
		return nil, NodeLocal.Errorf(
			"%s exists only on a node, where no Job can read it: push the image to a registry, or give the store a mirror for that host", host)
	}
	return c.resolveAt(ctx, host, place{path: repository}, ref, logins)
}

// split does not use ref.Host: runtimes also dial a first component that the grammar does not call a host.
func split(ref imageref.Ref) (host, repository string) {
	host, repository, _ = strings.Cut(ref.Repository(), "/")
	return host, repository
}

// resolveAt tries the logins in turn and then none.
func (c *Client) resolveAt(ctx context.Context, host string, at place, ref imageref.Ref, logins []Login) (_ *Image, err error) {
	if at.Registry, err = c.Registry(ctx, host); err != nil {
		return nil, err
	}
	var refusal error
	for _, login := range logins {
		image, err := at.resolve(ctx, ref, login)
		if err == nil {
			image.Public = at.showsAnyone(ctx, image.Root)
			return image, nil
		}
		// Registries turn a login down with all kinds of status.
		if !Gone(err) && fault.ReasonOf(err) != RegistryError {
			return nil, err
		}
		if refusal == nil || fault.ReasonOf(refusal) == Unauthorized {
			refusal = err // a login that got further has more to tell
		}
	}
	image, err := at.resolve(ctx, ref, Login{})
	if err == nil {
		image.Public = true
		return image, nil
	}
	if reason := fault.ReasonOf(err); reason == Unauthorized || reason == NotFound {
		err = cmp.Or(refusal, err)
	}
	if fault.ReasonOf(err) == Unauthorized {
		err = fmt.Errorf("%w (logins tried: %d)", err, len(logins))
	}
	return nil, err
}

func (p place) resolve(ctx context.Context, ref imageref.Ref, login Login) (*Image, error) {
	repository, err := p.signIn(ctx, login)
	if err != nil {
		return nil, err
	}
	if p.usesTokens() { // only such registries have quotas
		repository.pace.quota.asked.Do(func() { _, _ = repository.digestOf(ctx, cmp.Or(ref.Digest.String(), ref.Tag)) })
	}
	if err := repository.pace.quota.take(p.host, reserveToBegin); err != nil {
		return nil, err
	}
	root, err := repository.manifest(ctx, ref.Tag, ref.Digest)
	if err != nil {
		return nil, err
	}
	return &Image{Repository: repository, Root: root, Mirrored: p.upstream != ""}, nil
}

func (p place) showsAnyone(ctx context.Context, m *manifest.Manifest) bool {
	repository, err := p.signIn(ctx, Login{})
	if err != nil {
		return false
	}
	shown, _ := repository.digestOf(ctx, m.Digest.String())
	return shown == m.Digest
}
