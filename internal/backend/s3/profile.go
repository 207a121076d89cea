package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/imagevault/imagevault/internal/backend"
)

// Profile is what a profile in AWS's shared files says about reaching S3.
type Profile struct{ Endpoint, Region, CAFile string }

// ReadProfile reads a profile. It refuses one that names no credentials, for which the SDK would go on to the machine's role.
func ReadProfile(ctx context.Context, name string) (Profile, error) {
	configFile := cmp.Or(os.Getenv("AWS_CONFIG_FILE"), config.DefaultSharedConfigFilename())
	credentialsFile := cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), config.DefaultSharedCredentialsFilename())
	shared, err := config.LoadSharedConfigProfile(ctx, name, func(options *config.LoadSharedConfigOptions) {
		options.ConfigFiles = []string{configFile}
		options.CredentialsFiles = []string{credentialsFile}
	})
	if missing, ok := errors.AsType[config.SharedConfigProfileNotExistError](err); ok && missing.Profile == name {
		return Profile{}, backend.Errorf(backend.InvalidSettings, "there is no AWS profile %q in %s or %s", name, configFile, credentialsFile)
	} else if err != nil {
		return Profile{}, backend.Errorf(backend.InvalidSettings, "read the AWS profile %q: %w", name, err)
	}
	if !shared.Credentials.HasKeys() && shared.RoleARN+shared.CredentialProcess+shared.SSOAccountID+shared.LoginSession == "" {
		return Profile{}, backend.Errorf(backend.InvalidSettings, "the AWS profile %q has no keys, role, single sign-on or credential process", name)
	}
	endpoint, _, err := shared.GetServiceBaseEndpoint(ctx, "S3")
	return Profile{Endpoint: cmp.Or(endpoint, shared.BaseEndpoint), Region: shared.Region, CAFile: shared.CustomCABundle}, err
}

// profileCredentials renews a role's or a session's keys, so that a long transfer outlasts them.
func profileCredentials(c backend.S3) (*credentials.Credentials, error) {
	settings, err := config.LoadDefaultConfig(context.Background(),
		config.WithSharedConfigProfile(c.Profile),
		config.WithDefaultRegion(cmp.Or(c.Region, "us-east-1")),
		config.WithCredentialsCacheOptions(func(options *aws.CredentialsCacheOptions) { options.ExpiryWindow = time.Minute }))
	if err != nil {
		return nil, backend.Errorf(backend.InvalidSettings, "read the AWS profile %q: %w", c.Profile, err)
	}
	return credentials.New(&temporaryKeys{
		origin: fmt.Sprintf("the AWS profile %q", c.Profile), advice: "check the profile, or sign in again", source: settings.Credentials,
	}), nil
}
