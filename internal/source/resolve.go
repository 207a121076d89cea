package source

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
)

// discoveryTimeout limits the HEAD request that learns a registry's quota. Otherwise a slow proxy cache would be
// waited for twice.
const discoveryTimeout = 5 * time.Second

// Image is what a reference resolves to now: its top manifest, and the repository opened with the credential that
// worked.
type Image struct {
	*Repository
	Root *manifest.Manifest
	// Public is true only if the registry or its mirror served the manifest without credentials.
	Public   bool
	Mirrored bool
}

// AwaitTurn lets one index at a time fetch its children from a registry that has a quota. Call done once they are fetched.
func (i *Image) AwaitTurn() (done func()) {
	if len(i.Root.Children) == 0 {
		return func() {}
	}
	return i.api.Quota.OneImageAtATime()
}

// Resolve fetches a reference's top manifest: from its host's mirrors, and then from the host.
func (c *Client) Resolve(ctx context.Context, ref imageref.Ref, credentials []distribution.Credential) (*Image, error) {
	host, repository := split(ref)
	var mirrorErr error
	for _, mirror := range c.Mirrors[host] {
		image, err := c.resolveAt(ctx, mirror.access(host, repository), ref, mirror.Credentials)
		if err == nil {
			return image, nil
		}
		mirrorErr = cmp.Or(mirrorErr, err)
	}
	image, err := c.ResolveAtOrigin(ctx, ref, credentials)
	switch {
	case err == nil || mirrorErr == nil:
		return image, err
	case fault.ReasonOf(err) == distribution.NodeLocal:
		return nil, mirrorErr
	}
	return nil, fmt.Errorf("the mirror %s; and %w", mirrorErr.Error(), err) // the origin's reason decides what happens next
}

// Connect starts to connect to a reference's registry. If that fails, the next Resolve says why.
func (c *Client) Connect(ctx context.Context, ref imageref.Ref) {
	const firstRequests = 8 // after the manifest, an export looks for five kinds of attachment and asks for its first blobs
	host, _ := split(ref)
	c.registries.Preconnect(ctx, host, firstRequests)
}

// ResolveAtOrigin is Resolve with no mirrors.
func (c *Client) ResolveAtOrigin(ctx context.Context, ref imageref.Ref, credentials []distribution.Credential) (*Image, error) {
	host, repository := split(ref)
	if c.NodeLocal(host) {
		return nil, distribution.NodeLocal.Errorf(
			"%s exists only on a node, where no Job can read it: push the image to a registry, or give the store a mirror for that host", host)
	}
	return c.resolveAt(ctx, distribution.Access{Host: host, Path: repository}, ref, credentials)
}

// split returns the host to dial and the path. It does not use ref.Host, which is empty for a first component such
// as "my_host.example" that the reference grammar rejects as a host but runtimes still dial.
func split(ref imageref.Ref) (host, repository string) {
	host, repository, _ = strings.Cut(ref.Repository(), "/")
	return host, repository
}

// resolveAt asks one registry with each credential in turn, and then anonymously.
func (c *Client) resolveAt(ctx context.Context, at distribution.Access, ref imageref.Ref, credentials []distribution.Credential) (*Image, error) {
	var refusal error
	for _, credential := range credentials {
		image, err := c.resolveWith(ctx, at, ref, credential)
		if err == nil {
			image.Public = c.isPublic(ctx, at, image.Root)
			return image, nil
		}
		// Registries reject credentials with all kinds of status, so try the next after any of these.
		if !distribution.Gone(err) && fault.ReasonOf(err) != distribution.RegistryError {
			return nil, err
		}
		if refusal == nil || fault.ReasonOf(refusal) == distribution.Unauthorized {
			refusal = err // an error from past authentication is more informative
		}
	}
	image, err := c.resolveWith(ctx, at, ref, distribution.Credential{})
	if err == nil {
		image.Public = true
		return image, nil
	}
	if reason := fault.ReasonOf(err); reason == distribution.Unauthorized || reason == distribution.NotFound {
		err = cmp.Or(refusal, err)
	}
	if fault.ReasonOf(err) == distribution.Unauthorized {
		err = fmt.Errorf("%w (credentials tried: %d)", err, len(credentials))
	}
	return nil, err
}

func (c *Client) resolveWith(ctx context.Context, at distribution.Access, ref imageref.Ref, credential distribution.Credential) (*Image, error) {
	repository, err := c.open(ctx, at, credential)
	if err != nil {
		return nil, err
	}
	if repository.api.UsesTokens() { // only such registries have quotas
		repository.api.Quota.Discover.Do(func() {
			ctx, cancel := context.WithTimeout(ctx, discoveryTimeout)
			defer cancel()
			_, _ = repository.headDigest(ctx, cmp.Or(ref.Digest.String(), ref.Tag))
		})
	}
	root, err := repository.manifest(ctx, ref.Tag, ref.Digest, beginReserveDivisor)
	if err != nil {
		return nil, err
	}
	return &Image{Repository: repository, Root: root, Mirrored: at.Upstream != ""}, nil
}

func (c *Client) isPublic(ctx context.Context, at distribution.Access, m *manifest.Manifest) bool {
	repository, err := c.open(ctx, at, distribution.Credential{})
	return err == nil && repository.OffersManifest(ctx, m.Digest)
}
