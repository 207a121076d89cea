// Package cloud turns a pod's cloud identity into credentials for that cloud's registries.
package cloud

import (
	"context"
	"net/http"
	"regexp"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/google"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/httpx"
	"github.com/imagevault/imagevault/internal/imageref"
)

// IdentityFailed is the reason when the cloud gives no credentials.
const IdentityFailed fault.Reason = "CloudIdentityFailed"

const timeout = 30 * time.Second

// Credentials are sent to the image's host, which any pod's author can choose. These patterns must therefore match
// only names that the cloud itself serves.
var (
	ecrHost    = regexp.MustCompile(`^[0-9]{12}\.(?:dkr\.ecr(-fips)?\.` + awsRegion + `\.amazonaws\.com(?:\.cn)?|dkr-ecr(-fips)?\.` + awsRegion + `\.on\.aws)$`)
	googleHost = regexp.MustCompile(`^(?:(?:(?:us|eu|asia|marketplace)\.)?gcr\.io|[a-z][a-z0-9-]*-docker\.pkg\.dev)$`)
	acrHost    = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*(?:\.[a-z0-9]+\.geo)?\.(azurecr\.[a-z]+)$`)
)

const awsRegion = `([a-z]{2}(?:-[a-z]+)+-[0-9]+)`

// Credentials asks the cloud for credentials for an image's registry. For a host that is not ECR, ACR or Google's it
// returns nothing and makes no request. After an error, the image may still be public. Requests to Azure go through
// the transport; the other clouds' libraries bring their own.
func Credentials(ctx context.Context, transport http.RoundTripper, ref imageref.Ref) ([]distribution.Credential, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var credential distribution.Credential
	var err error
	switch ecr, acr := ecrHost.FindStringSubmatch(ref.Host), acrHost.FindStringSubmatch(ref.Host); {
	case ecr != nil:
		credential, err = ecrCredential(ctx, ecr[2]+ecr[4], ecr[1]+ecr[3] != "")
	case googleHost.MatchString(ref.Host):
		credential, err = googleCredential(ctx)
	case acr != nil && acr[1] == acrDomain():
		credential, err = acrCredential(ctx, ref.Host, transport)
	default:
		return nil, nil
	}
	if err != nil {
		return nil, IdentityFailed.Errorf("the Job's cloud identity got no credentials for %s (%.500s): check its service account and that account's role",
			ref.Host, httpx.Cause(err))
	}
	return []distribution.Credential{credential}, nil
}

// googleCredential bypasses google.Keychain, which hides errors and goes on to run gcloud.
func googleCredential(ctx context.Context) (distribution.Credential, error) {
	authenticator, err := google.NewEnvAuthenticator(ctx)
	if err != nil {
		return distribution.Credential{}, err
	}
	credential, err := authenticator.Authorization()
	if err != nil {
		return distribution.Credential{}, err
	}
	return *credential, nil
}
