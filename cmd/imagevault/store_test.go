package main

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
)

// behindTLS puts MinIO behind a CA that it writes to ca.crt, and expects requests signed for a region.
func behindTLS(t *testing.T, region string) string {
	proxy := httputil.NewSingleHostReverseProxy(objectStore(t).Client.EndpointURL())
	front := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Contains(t, r.Header.Get("Authorization"), "/"+region+"/s3/")
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	require.NoError(t, os.WriteFile("ca.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}), 0o600))
	return front.URL
}

func TestS3FlagsReachTheBucket(t *testing.T) {
	isolate(t)
	content, err := random.Image(256<<10, 1) // large enough for a storage class
	require.NoError(t, err)
	manifest, err := content.Manifest()
	require.NoError(t, err)
	layer := fmt.Sprintf("prod/docker/registry/v2/blobs/sha256/%.2s/%[1]s/data", manifest.Layers[0].Digest.Hex)
	image := lab.StartRegistry(t).Host + "/shop:v1"
	lab.Push(t, image, content)
	succeed(t, "export", image)

	for prefix, command := range map[string]string{"--s3-": "export " + image + " --store", "--to-s3-": "copy --to"} {
		t.Run(prefix, func(t *testing.T) {
			cloud := lab.StartCloud(t, objectStore(t).NewKeys(t, `{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":["s3:*"],"Resource":["arn:aws:s3:::*"]}]}`))
			cloud.GiveWebIdentity(t)
			for _, variables := range []string{"AWS_", "TO_AWS_"} { // the flags must win
				t.Setenv(variables+"ENDPOINT_URL", "http://127.0.0.1:1")
				t.Setenv(variables+"REGION", "us-west-2")
			}
			bucket, endpoint := objectStore(t).NewBucket(t), behindTLS(t, "eu-west-1")
			run := func(flags ...string) error {
				args := strings.Fields(command + " s3://" + bucket + "/prod")
				for _, flag := range slices.Concat([]string{"endpoint=" + endpoint, "region=eu-west-1", "identity=WebIdentity"}, flags) {
					args = append(args, prefix+flag)
				}
				_, _, err := execute(t, "", args...)
				return err
			}

			assert.ErrorContains(t, run(), "cannot trust "+endpoint)
			assert.ErrorContains(t, run("trusted-ca=missing"), "read the trusted CA")
			assert.ErrorContains(t, run("trusted-ca=config.json"), "holds no certificate")
			assert.ErrorContains(t, run("addressing=Host"), "needs a name in the endpoint")
			assert.ErrorContains(t, run("trusted-ca=ca.crt", "encryption=aws:kms", "kms-key-id=unknown"), "cannot use the encryption")
			require.NoError(t, run("trusted-ca=ca.crt", "addressing=Path", "encryption=aws:kms", "kms-key-id="+lab.KMSKey, "storage-class=REDUCED_REDUNDANCY"))

			assert.Equal(t, []string{lab.STS}, cloud.Asked())
			stored, err := objectStore(t).Client.StatObject(t.Context(), bucket, layer, minio.StatObjectOptions{})
			require.NoError(t, err)
			assert.Equal(t, "aws:kms", stored.Metadata.Get("X-Amz-Server-Side-Encryption"))
			assert.Equal(t, "REDUCED_REDUNDANCY", stored.Metadata.Get("X-Amz-Storage-Class"))
		})
	}
}
