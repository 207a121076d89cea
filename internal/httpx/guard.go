package httpx

import (
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/imagevault/imagevault/internal/fault"
)

// ForbiddenAddress is the reason for refusing to connect to a link-local or cloud metadata address.
const ForbiddenAddress fault.Reason = "ForbiddenAddress"

// Some clouds hand out credentials at addresses that are not link-local.
var metadataAddresses = []netip.Addr{
	netip.MustParseAddr("fd00:ec2::254"), netip.MustParseAddr("fd00:ec2::23"), // AWS
	netip.MustParseAddr("fd20:ce::254"),    // Google
	netip.MustParseAddr("100.100.100.200"), // Alibaba
}

// newDialer checks each address after DNS, so neither a name nor a redirect gets round it.
func newDialer() *net.Dialer {
	return &net.Dialer{Timeout: connectTimeout, Control: func(_, address string, _ syscall.RawConn) error {
		host, _, err := net.SplitHostPort(address)
		if err != nil {
			return err
		}
		return checkHost(host)
	}}
}

// checkHost refuses the IP addresses at which clouds serve a node's credentials. A host name passes, and is
// checked by the dialer once it is resolved.
func checkHost(host string) error {
	address, _ := netip.ParseAddr(host)
	address = address.Unmap().WithZone("")
	if address.IsLinkLocalUnicast() || address.IsLinkLocalMulticast() || slices.Contains(metadataAddresses, address) {
		return ForbiddenAddress.Errorf("%s is a link-local or cloud metadata address, to which imagevault never connects", address)
	}
	return nil
}
