package lab

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"os/exec"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// The keys and the region of every MinIO that the tests start, the test cluster's included.
const (
	AccessKey = "tester"
	SecretKey = "tester-password"
	Region    = "us-east-1"
)

// What a [MinIO] on loopback offers beyond the defaults.
const (
	// KMSKey names the key with which it encrypts on request.
	KMSKey = "test-key"
	// BucketDomain is the domain below which it takes a request's host for a bucket. No DNS knows it.
	BucketDomain = "buckets.test"
)

// MinIO is a running object store.
type MinIO struct {
	// Endpoint is a URL such as http://127.0.0.1:41234.
	Endpoint string
	// Client has full access.
	Client *minio.Client
	// Stop kills the server before the test ends.
	Stop func()
}

// StartMinIO starts a MinIO with no buckets.
func StartMinIO(t T) *MinIO {
	t.Helper()
	program, address := Tool(t, "minio"), ReserveAddress(t)
	cmd := exec.Command(program, "server", "--quiet", "--address", address, t.TempDir())
	cmd.Env = []string{
		"HOME=" + t.TempDir(), "MINIO_ROOT_USER=" + AccessKey, "MINIO_ROOT_PASSWORD=" + SecretKey,
		"MINIO_BROWSER=off", "MINIO_UPDATE=off", "MINIO_SCANNER_SPEED=slowest",
		"MINIO_DOMAIN=" + BucketDomain,
		"MINIO_KMS_SECRET_KEY=" + KMSKey + ":" + base64.StdEncoding.EncodeToString(make([]byte, 32)),
	}
	endpoint := "http://" + address
	stop := serve(t, cmd, endpoint+"/minio/health/cluster")
	return &MinIO{Endpoint: endpoint, Client: newS3Client(t, address), Stop: stop}
}

func newS3Client(t T, address string) *minio.Client {
	t.Helper()
	client, err := minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Region: Region})
	must(t, err)
	return client
}

// NewBucket creates an empty bucket and returns its name.
func (m *MinIO) NewBucket(t T) string {
	t.Helper()
	return m.makeBucket(t, minio.MakeBucketOptions{})
}

// NewLockedBucket creates an empty bucket in which no version of an object can be deleted for a day.
func (m *MinIO) NewLockedBucket(t T) string {
	t.Helper()
	bucket := m.makeBucket(t, minio.MakeBucketOptions{ObjectLocking: true})
	must(t, m.Client.SetObjectLockConfig(context.Background(), bucket, new(minio.Compliance), new(uint(1)), new(minio.Days)))
	return bucket
}

// NewKeys returns temporary keys that may do only what an IAM policy allows.
func (m *MinIO) NewKeys(t T, policy string) Keys {
	t.Helper()
	role, err := credentials.NewSTSAssumeRole(m.Endpoint, credentials.STSAssumeRoleOptions{AccessKey: AccessKey, SecretKey: SecretKey, Policy: policy})
	must(t, err)
	keys, err := role.GetWithContext(nil)
	must(t, err)
	return Keys{ID: keys.AccessKeyID, Secret: keys.SecretAccessKey, Token: keys.SessionToken}
}

func (m *MinIO) makeBucket(t T, options minio.MakeBucketOptions) string {
	t.Helper()
	bucket := "test-" + strings.ToLower(rand.Text())
	must(t, m.Client.MakeBucket(context.Background(), bucket, options))
	return bucket
}
