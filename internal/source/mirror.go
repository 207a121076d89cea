package source

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Mirror is a registry that serves another registry's images, below a prefix that may be empty.
type Mirror struct {
	Host, Prefix string
	// Credentials are the mirror's own credentials. It is never sent those of the upstream registry.
	Credentials []Credential
}

// mirrorTransport adds the ns query parameter, as containerd does, to tell a mirror which upstream registry is
// meant.
type mirrorTransport struct {
	upstream string
	next     http.RoundTripper
}

func (t mirrorTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Response == nil { // leave redirects alone: their URLs may be signed
		request = request.Clone(request.Context())
		query := request.URL.Query()
		query.Set("ns", t.upstream)
		request.URL.RawQuery = query.Encode()
	}
	return t.next.RoundTrip(request)
}

// IsNodeLocal reports whether a host[:port] is loopback, or a placeholder such as kind.local for images that a build
// tool loaded straight into a node.
func IsNodeLocal(host string) bool {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	address, _ := netip.ParseAddr(name)
	return address.Unmap().IsLoopback() || address.IsUnspecified() || strings.HasSuffix(name, ".localhost") ||
		slices.Contains([]string{"localhost", "ko.local", "kind.local", "dev.local"}, name)
}
