package cloud

import (
	"context"
	"encoding/base64"
	"errors"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ecr"

	"github.com/imagevault/imagevault/internal/distribution"
)

// ecrCredential uses the first source of AWS credentials that the environment sets up, and no other if that fails.
func ecrCredential(ctx context.Context, region string, fips bool) (distribution.Credential, error) {
	// Shared files are left out, as they can name a program to run.
	settings, err := config.LoadDefaultConfig(ctx, config.WithDefaultRegion(region),
		config.WithSharedConfigFiles([]string{}), config.WithSharedCredentialsFiles([]string{}))
	if err != nil {
		return distribution.Credential{}, err
	}
	client := ecr.NewFromConfig(settings, func(options *ecr.Options) {
		options.Region = region
		if fips {
			options.EndpointOptions.UseFIPSEndpoint = aws.FIPSEndpointStateEnabled
		}
	})
	answer, err := client.GetAuthorizationToken(ctx, &ecr.GetAuthorizationTokenInput{})
	if err != nil {
		return distribution.Credential{}, err
	}
	for _, data := range answer.AuthorizationData {
		token, err := base64.StdEncoding.DecodeString(aws.ToString(data.AuthorizationToken))
		if username, password, found := strings.Cut(string(token), ":"); err == nil && found {
			return distribution.Credential{Username: username, Password: password}, nil
		}
	}
	return distribution.Credential{}, errors.New("ECR's answer holds no usable token")
}
