package source

import (
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/imagevault/imagevault/internal/distribution"
)

// Mirror is a registry that serves another registry's images, below a prefix that may be empty.
type Mirror struct {
	Host, Prefix string
	// Credentials are the mirror's own credentials. It is never sent those of the upstream registry.
	Credentials []distribution.Credential
}

func (m Mirror) access(upstream, repository string) distribution.Access {
	return distribution.Access{Host: m.Host, Path: path.Join(m.Prefix, repository), Upstream: upstream}
}

// IsNodeLocal reports whether a host[:port] is loopback, or a placeholder such as kind.local for images that a build
// tool loaded straight into a node.
func IsNodeLocal(host string) bool {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	address, _ := netip.ParseAddr(name)
	return address.Unmap().IsLoopback() || address.IsUnspecified() || strings.HasSuffix(name, ".localhost") ||
		slices.Contains([]string{"localhost", "ko.local", "kind.local", "dev.local"}, name)
}
