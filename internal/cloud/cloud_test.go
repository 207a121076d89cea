package cloud_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/cloud"
	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/test/lab"
)

const ecrHost = "111122223333.dkr.ecr.eu-west-1.amazonaws.com"

var keys = lab.Keys{ID: "temporary", Secret: "temporary-secret", Token: "session-token"}

// nowhere fails a test that sends a request through it.
type nowhere struct{ t *testing.T }

func (n nowhere) RoundTrip(request *http.Request) (*http.Response, error) {
	n.t.Errorf("a request went to %s", request.URL.Host)
	return nil, http.ErrNotSupported
}

func credentials(t *testing.T, host string) ([]distribution.Credential, error) {
	return cloud.Credentials(t.Context(), nowhere{t}, imageref.Ref{Host: host, Path: "shop/web", Tag: "1"})
}

func TestOtherHostsCauseNoTraffic(t *testing.T) {
	standIn := lab.StartCloud(t, keys)
	standIn.GiveWorkloadIdentity(t, lab.NewCertificate(t))
	for _, host := range []string{
		"", "docker.io", "public.ecr.aws", "registry.k8s.io",
		ecrHost + ".example", "x" + ecrHost, ecrHost + ":5000",
		"111122223333.dkr.ecr.s3.amazonaws.com", "111122223333.dkr.ecr.s3-us-west-1.amazonaws.com", // anyone's bucket
		"notgcr.io", "gcr.io.example", "gcr.io:5000", "us-docker.pkg.dev.example", "us-dockerxpkg.dev",
		"azurecr.io", "acme.azurecr.io.example", "acme.azurecr.io:5000", "acmexazurecr.io", "acme.notazurecr.io", "acme.azurecr.com",
		"acme.azurecr.cn", "acme.azurecr.us", // not the identity's cloud
	} {
		found, err := credentials(t, host)
		assert.NoError(t, err, host)
		assert.Empty(t, found, host)
	}
	assert.Empty(t, standIn.Asked())
}

func TestCredentials(t *testing.T) {
	standIn := lab.StartCloud(t, keys)
	for host, username := range map[string]string{
		ecrHost: "AWS", "111122223333.dkr.ecr.cn-north-1.amazonaws.com.cn": "AWS", "111122223333.dkr-ecr.us-gov-west-1.on.aws": "AWS",
		"gcr.io": "_token", "eu.gcr.io": "_token", "europe-west4-docker.pkg.dev": "_token",
	} {
		found, err := credentials(t, host)
		require.NoError(t, err, host)
		assert.Equal(t, []distribution.Credential{{Username: username, Password: lab.CloudPassword}}, found, host)
	}
	assert.Subset(t, []string{lab.IMDS, lab.ECR, lab.Google}, standIn.Asked())
}

func TestECRUsesThePodsIdentityOrNone(t *testing.T) {
	for service, give := range map[string]func(*lab.Cloud, *testing.T){
		lab.STS: (*lab.Cloud).GiveWebIdentity, lab.PodIdentity: (*lab.Cloud).GivePodIdentity,
	} {
		t.Run(service+" agrees", func(t *testing.T) {
			standIn := lab.StartCloud(t, keys)
			give(standIn, t)
			_, err := credentials(t, ecrHost)
			require.NoError(t, err)
			assert.Equal(t, []string{service, lab.ECR}, standIn.Asked())
		})
		t.Run(service+" refuses", func(t *testing.T) {
			standIn := lab.StartCloud(t, keys)
			standIn.Refusing = service
			give(standIn, t)
			_, err := credentials(t, ecrHost)
			assert.ErrorContains(t, err, lab.CloudRefusal)
			assert.Equal(t, []string{service}, standIn.Asked(), "the node's role must not step in")
		})
	}
}

func TestARefusalIsQuoted(t *testing.T) {
	for service, host := range map[string]string{lab.ECR: ecrHost, lab.Google: "gcr.io"} {
		t.Run(service, func(t *testing.T) {
			lab.StartCloud(t, keys).Refusing = service
			_, err := credentials(t, host)
			assert.ErrorContains(t, err, lab.CloudRefusal)
			assert.Equal(t, cloud.IdentityFailed, fault.ReasonOf(err))
		})
	}
}
