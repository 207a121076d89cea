package s3

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/httpx"
)

const identityTimeout = 30 * time.Second

// newCredentials uses only the source that the settings name. A provider chain, minio-go's IAM provider
// included, would fall back to the node's role if the pod had none.
func newCredentials(c backend.S3, transport http.RoundTripper) (*credentials.Credentials, error) {
	if c.Profile != "" {
		return profileCredentials(c)
	}
	// Agents on the node have link-local addresses, which no proxy reaches and httpx refuses.
	onNode := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}
	var source aws.CredentialsProvider
	var err error
	switch c.Identity {
	case "":
		return credentials.NewStaticV4(c.AccessKeyID, c.SecretAccessKey, c.SessionToken), nil
	case googleIdentity:
		return credentials.NewStaticV4("", "", ""), nil // minio-go signs nothing, and googleTransport adds the token
	case "WebIdentity":
		source, err = webIdentity(c.Region, &http.Client{Transport: transport})
	case "PodIdentity":
		source, err = podIdentity(onNode)
	case "InstanceRole":
		source = instanceRole(onNode)
	default:
		err = backend.Errorf(backend.InvalidSettings, "invalid identity %q: want WebIdentity, PodIdentity, InstanceRole or Google", c.Identity)
	}
	if err != nil {
		return nil, err
	}
	return credentials.New(&temporaryKeys{origin: c.Identity, advice: "check the role and whom it trusts", source: source}), nil
}

func webIdentity(region string, client *http.Client) (aws.CredentialsProvider, error) {
	role, tokenFile := os.Getenv("AWS_ROLE_ARN"), os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE")
	if role == "" || tokenFile == "" {
		return nil, backend.Errorf(backend.IdentityFailed, "WebIdentity needs AWS_ROLE_ARN and AWS_WEB_IDENTITY_TOKEN_FILE: "+
			"on EKS, annotate the Jobs' service account with eks.amazonaws.com/role-arn")
	}
	options := sts.Options{Region: cmp.Or(os.Getenv("AWS_REGION"), region, "us-east-1"), HTTPClient: client}
	if endpoint := os.Getenv("AWS_ENDPOINT_URL_STS"); endpoint != "" {
		options.BaseEndpoint = &endpoint
	}
	return stscreds.NewWebIdentityRoleProvider(sts.New(options), role, stscreds.IdentityTokenFile(tokenFile)), nil
}

func podIdentity(client *http.Client) (aws.CredentialsProvider, error) {
	agent, tokenFile := os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI"), os.Getenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")
	if agent == "" || tokenFile == "" {
		return nil, backend.Errorf(backend.IdentityFailed, "PodIdentity needs AWS_CONTAINER_CREDENTIALS_FULL_URI and AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE: "+
			"on EKS, create a Pod Identity association for the Jobs' service account")
	}
	return endpointcreds.New(agent, func(options *endpointcreds.Options) {
		options.HTTPClient = client
		options.AuthorizationTokenProvider = endpointcreds.TokenProviderFunc(func() (string, error) {
			token, err := os.ReadFile(tokenFile) // each time, as the kubelet rotates it
			return strings.TrimSpace(string(token)), err
		})
	}), nil
}

func instanceRole(client *http.Client) aws.CredentialsProvider {
	return ec2rolecreds.New(func(options *ec2rolecreds.Options) {
		options.Client = imds.New(imds.Options{
			Endpoint: os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), HTTPClient: client, EnableFallback: aws.FalseTernary,
		})
	})
}

// temporaryKeys adapts a provider of the AWS SDK to minio-go, and renews the keys before they expire.
type temporaryKeys struct {
	credentials.Expiry
	// origin and advice word a failure.
	origin, advice string
	source         aws.CredentialsProvider
}

func (k *temporaryKeys) Retrieve() (credentials.Value, error) {
	return k.RetrieveWithCredContext(&credentials.CredContext{})
}

func (k *temporaryKeys) RetrieveWithCredContext(caller *credentials.CredContext) (credentials.Value, error) {
	ctx, cancel := context.WithTimeout(cmp.Or(caller.Context, context.Background()), identityTimeout)
	defer cancel()
	keys, err := k.source.Retrieve(ctx)
	if err == nil && !keys.HasKeys() {
		err = errors.New("its answer is empty") // minio-go would go on anonymously
	}
	if errors.Is(err, context.Canceled) {
		return credentials.Value{}, err
	} else if err != nil {
		return credentials.Value{}, backend.Errorf(backend.IdentityFailed, "%s gave no keys (%.500s): %s", k.origin, httpx.Cause(err), k.advice)
	}
	k.SetExpiration(keys.Expires, credentials.DefaultExpiryWindow)
	return credentials.Value{
		AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.SessionToken,
		Expiration: keys.Expires, SignerType: credentials.SignatureV4,
	}, nil
}
