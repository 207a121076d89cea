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

// Image is what a reference resolves to now: its top manifest, and the repository opened with the credential that
// worked.
type Image struct {
	*Repository
	Root *manifest.Manifest
	// Public is true only if the registry or its mirror served the manifest without credentials.
	Public   bool
	Mirrored bool
}

// endpoint is a repository on a registry or a mirror, before authentication.
type endpoint struct {
	*Registry
	path string
	// upstream is the host that a mirror serves images of. It is empty if this is not a mirror.
	upstream string
}

// Resolve fetches a reference's top manifest: from its host's mirrors, and then from the host.
func (c *Client) Resolve(ctx context.Context, ref imageref.Ref, credentials []Credential) (*Image, error) {
	host, repository := split(ref)
	var mirrorErr error
	for _, mirror := range c.Mirrors[host] {
		image, err := c.resolveAt(ctx, mirror.Host, endpoint{path: path.Join(mirror.Prefix, repository), upstream: host}, ref, mirror.Credentials)
		if err == nil {
			return image, nil
		}
		mirrorErr = cmp.Or(mirrorErr, err)
	}
	image, err := c.ResolveAtOrigin(ctx, ref, credentials)
	switch {
	case err == nil || mirrorErr == nil:
		return image, err
	case fault.ReasonOf(err) == NodeLocal:
		return nil, mirrorErr
	}
	return nil, fmt.Errorf("the mirror %s; and %w", mirrorErr.Error(), err) // the origin's reason decides what happens next
}

// ResolveAtOrigin is Resolve with no mirrors.
func (c *Client) ResolveAtOrigin(ctx context.Context, ref imageref.Ref, credentials []Credential) (*Image, error) {
	host, repository := split(ref)
	if c.NodeLocal(host) {
		return nil, NodeLocal.Errorf(
			"%s exists only on a node, where no Job can read it: push the image to a registry, or give the store a mirror for that host", host)
	}
	return c.resolveAt(ctx, host, endpoint{path: repository}, ref, credentials)
}

// split returns the host to dial and the path. It does not use ref.Host, which is empty for a first component such
// as "my_host.example" that the reference grammar rejects as a host but runtimes still dial.
func split(ref imageref.Ref) (host, repository string) {
	host, repository, _ = strings.Cut(ref.Repository(), "/")
	return host, repository
}

// resolveAt asks one registry with each credential in turn, and then anonymously.
func (c *Client) resolveAt(ctx context.Context, host string, at endpoint, ref imageref.Ref, credentials []Credential) (_ *Image, err error) {
	if at.Registry, err = c.Registry(ctx, host); err != nil {
		return nil, err
	}
	var refusal error
	for _, credential := range credentials {
		image, err := at.resolve(ctx, ref, credential)
		if err == nil {
			image.Public = at.isPublic(ctx, image.Root)
			return image, nil
		}
		// Registries reject credentials with all kinds of status, so try the next after any of these.
		if !Gone(err) && fault.ReasonOf(err) != RegistryError {
			return nil, err
		}
		if refusal == nil || fault.ReasonOf(refusal) == Unauthorized {
			refusal = err // an error from past authentication is more informative
		}
	}
	image, err := at.resolve(ctx, ref, Credential{})
	if err == nil {
		image.Public = true
		return image, nil
	}
	if reason := fault.ReasonOf(err); reason == Unauthorized || reason == NotFound {
		err = cmp.Or(refusal, err)
	}
	if fault.ReasonOf(err) == Unauthorized {
		err = fmt.Errorf("%w (logins tried: %d)", err, len(credentials))
	}
	return nil, err
}

func (e endpoint) resolve(ctx context.Context, ref imageref.Ref, credential Credential) (*Image, error) {
	repository, err := e.authenticate(ctx, credential)
	if err != nil {
		return nil, err
	}
	if e.usesTokens() { // only such registries have quotas
		repository.limiter.quota.discover.Do(func() { _, _ = repository.headDigest(ctx, cmp.Or(ref.Digest.String(), ref.Tag)) })
	}
	if err := repository.limiter.quota.take(e.host, beginReserveDivisor); err != nil {
		return nil, err
	}
	root, err := repository.manifest(ctx, ref.Tag, ref.Digest)
	if err != nil {
		return nil, err
	}
	return &Image{Repository: repository, Root: root, Mirrored: e.upstream != ""}, nil
}

func (e endpoint) isPublic(ctx context.Context, m *manifest.Manifest) bool {
	repository, err := e.authenticate(ctx, Credential{})
	if err != nil {
		return false
	}
	shown, _ := repository.headDigest(ctx, m.Digest.String())
	return shown == m.Digest
}
