package cloud_test

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/cloud"
	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const acrHost = "acme.azurecr.io"

var azureNames = lab.Shared(func(t lab.T) *lab.Certificate {
	return lab.NewCertificate(t, "*.azurecr.io", "acme.westeurope.geo.azurecr.io", "acme.azurecr.cn", "login.chinacloudapi.cn")
})

// acrCredentials asks for a host's credentials, and leads every connection to the address.
func acrCredentials(t *testing.T, address, host string) ([]distribution.Credential, error) {
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: azureNames(t).Roots},
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}
	return cloud.Credentials(t.Context(), transport, imageref.Ref{Host: host, Path: "shop/web", Tag: "1"})
}

func TestACRCredentials(t *testing.T) {
	standIn := lab.StartCloud(t, keys)
	address := standIn.GiveWorkloadIdentity(t, azureNames(t))
	granted := []distribution.Credential{{Username: lab.ACRUser, Password: lab.CloudPassword}}
	for _, host := range []string{acrHost, "acme-e7ggejfuhzhgedc8.azurecr.io", "acme.westeurope.geo.azurecr.io"} {
		found, err := acrCredentials(t, address, host)
		require.NoError(t, err, host)
		assert.Equal(t, granted, found, host)
	}

	t.Setenv("AZURE_AUTHORITY_HOST", "https://login.chinacloudapi.cn/")
	for host, want := range map[string][]distribution.Credential{"acme.azurecr.cn": granted, acrHost: nil} {
		found, err := acrCredentials(t, address, host)
		require.NoError(t, err, host)
		assert.Equal(t, want, found, host)
	}
}

func TestACRSaysWhyItHasNoCredentials(t *testing.T) {
	standIn := lab.StartCloud(t, keys)
	_, err := credentials(t, acrHost)
	assert.ErrorContains(t, err, "azure.workload.identity/use")
	assert.Empty(t, standIn.Asked(), "the node's identity must not step in")

	address := standIn.GiveWorkloadIdentity(t, azureNames(t))
	for service, says := range map[string]string{lab.Entra: "(" + lab.CloudRefusal + ")", lab.ACR: "the registry answered 403"} {
		standIn.Refusing = service
		_, err := acrCredentials(t, address, acrHost)
		assert.ErrorContains(t, err, says)
		assert.Equal(t, cloud.IdentityFailed, fault.ReasonOf(err))
	}
}

func TestACRTokenFollowsNoRedirect(t *testing.T) {
	standIn := lab.StartCloud(t, keys)
	standIn.GiveWorkloadIdentity(t, azureNames(t))
	address := azureNames(t).Serve(t, "127.0.0.1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.False(t, strings.HasPrefix(r.Host, "other."), "the redirect was followed")
		if r.Host == acrHost {
			http.Redirect(w, r, "https://other.azurecr.io"+r.URL.Path, http.StatusTemporaryRedirect)
			return
		}
		standIn.ServeHTTP(w, r)
	}))
	_, err := acrCredentials(t, address, acrHost)
	assert.ErrorContains(t, err, "answered 307")
}
