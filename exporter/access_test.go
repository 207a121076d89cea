package exporter

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/test/wire"
)

func TestBucketSettingsReachTheJobWithoutASecret(t *testing.T) {
	f := newFixture(t, func(spec *v1alpha1.ImageStoreSpec) {
		spec.S3 = &v1alpha1.S3Store{
			Bucket: "images", Addressing: "Host", Identity: "WebIdentity", Encryption: "aws:kms", KMSKeyID: "key", StorageClass: "GLACIER_IR",
		}
	})
	require.Equal(t, &backend.S3{
		Bucket: "images", Addressing: "Host", Identity: "WebIdentity", Encryption: "aws:kms", KMSKeyID: "key", StorageClass: "GLACIER_IR",
	}, f.nextJob(wire.Probe).order.Store.S3)

	for says, s3 := range map[string]v1alpha1.S3Store{
		"exactly one of secretName": {},
		"secretName and identity":   {SecretName: "s3", Identity: "WebIdentity"},
		"kmsKeyID needs":            {SecretName: "s3", KMSKeyID: "key"},
		"cannot be read at once":    {SecretName: "s3", StorageClass: "GLACIER"},
	} {
		s3.Bucket = "images"
		store := &v1alpha1.ImageStore{ObjectMeta: f.named("invalid"), Spec: v1alpha1.ImageStoreSpec{S3: &s3}}
		assert.ErrorContains(t, f.Create(t.Context(), store), says)
	}
}
