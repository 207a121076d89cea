package s3_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backendtest"
	"github.com/imagevault/imagevault/internal/backend/s3"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/test/lab"
)

var identityServices = map[string]string{"WebIdentity": lab.STS, "PodIdentity": lab.PodIdentity, "InstanceRole": lab.IMDS}

func withIdentity(config backend.S3, identity string) backend.S3 {
	config.AccessKeyID, config.SecretAccessKey, config.Identity = "", "", identity
	return config
}

// inCloud returns a bucket, and a stand-in whose every source gives keys that MinIO accepts for it.
func inCloud(t *testing.T, identity string) (backend.S3, *lab.Cloud) {
	config := withIdentity(backendtest.NewBucket(t), identity)
	cloud := lab.StartCloud(t, backendtest.LeastKeys(t, config.Bucket))
	cloud.GiveWebIdentity(t)
	cloud.GivePodIdentity(t)
	return config, cloud
}

func TestS3IdentityAsksOnlyItsOwnSource(t *testing.T) {
	for identity, service := range identityServices {
		t.Run(identity, func(t *testing.T) {
			config, cloud := inCloud(t, identity)
			storage := backendtest.NewS3(t, config)
			require.NoError(t, storage.Put(t.Context(), "a", nil))
			assert.Equal(t, []string{service}, cloud.Asked())

			cloud.Refusing = service
			assert.NoError(t, storage.Put(t.Context(), "a", nil), "keys are kept while they last")
		})
	}
}

func TestS3IdentityRenewsKeysOrSaysWhyNot(t *testing.T) {
	for identity, service := range identityServices {
		t.Run(identity, func(t *testing.T) {
			config, cloud := inCloud(t, identity)
			cloud.Lifetime = -time.Minute
			storage := backendtest.NewS3(t, config)
			require.NoError(t, storage.Put(t.Context(), "a", nil))

			cloud.Refusing = service
			err := storage.Put(t.Context(), "a", nil)
			assert.Equal(t, backend.IdentityFailed, fault.ReasonOf(store.Cause(err)))
			if service == lab.IMDS {
				assert.ErrorContains(t, err, "403")
			} else {
				assert.ErrorContains(t, err, lab.CloudRefusal)
			}
			assert.Equal(t, []string{service}, cloud.Asked())
		})
	}
}

func TestS3IdentityThatThePodLacksIsNotReplacedByTheNodes(t *testing.T) {
	cloud := lab.StartCloud(t, lab.Keys{})
	for identity, says := range map[string]string{"WebIdentity": "AWS_ROLE_ARN", "PodIdentity": "association"} {
		_, err := s3.New(withIdentity(backendtest.NewBucket(t), identity), nil)
		assert.ErrorContains(t, err, says)
	}
	assert.Empty(t, cloud.Asked())
}

func TestS3IdentityWithoutKeysDoesNotGoOnAnonymously(t *testing.T) {
	config, cloud := inCloud(t, "PodIdentity")
	cloud.Keys = lab.Keys{}
	assert.Equal(t, backend.IdentityFailed, fault.ReasonOf(backendtest.NewS3(t, config).Put(t.Context(), "a", nil)))
}

func TestS3UsesNoIdentityUnasked(t *testing.T) {
	config, cloud := inCloud(t, "")
	assert.Equal(t, backend.AccessDenied, fault.ReasonOf(backendtest.NewS3(t, config).Put(t.Context(), "a", nil)))
	assert.Empty(t, cloud.Asked())
}
