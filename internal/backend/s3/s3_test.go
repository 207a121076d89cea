package s3_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	miniogo "github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backendtest"
	"github.com/imagevault/imagevault/internal/backend/s3"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// wiretap sends every request to one address, whatever its host, and keeps it.
type wiretap struct {
	address  string
	requests []*http.Request
}

func (w *wiretap) RoundTrip(request *http.Request) (*http.Response, error) {
	w.requests = append(w.requests, request)
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, w.address)
	}
	return (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(request)
}

// writeEachWay writes the objects "tiny", "whole" and "parts", and returns the requests that it took.
func writeEachWay(t *testing.T, config backend.S3) []*http.Request {
	t.Helper()
	tap := &wiretap{address: strings.TrimPrefix(backendtest.MinIO(t).Endpoint, "http://")}
	storage, err := s3.NewWithTransport(config, tap)
	require.NoError(t, err)
	data := make([]byte, 128<<10)
	require.NoError(t, storage.Put(t.Context(), "tiny", data[1:]))
	require.NoError(t, storage.Put(t.Context(), "whole", data))
	upload, err := storage.Begin(t.Context(), "parts", 5<<20)
	require.NoError(t, err)
	require.NoError(t, upload.WritePart(t.Context(), 0, data))
	require.NoError(t, upload.Complete(t.Context()))
	require.ElementsMatch(t, []string{"tiny", "whole", "parts"}, backendtest.List(t, storage, ""))
	return tap.requests
}

func stored(t *testing.T, config backend.S3, key string) http.Header {
	t.Helper()
	info, err := backendtest.MinIO(t).Client.StatObject(t.Context(), config.Bucket, "some/prefix/"+key, miniogo.StatObjectOptions{})
	require.NoError(t, err)
	return info.Metadata
}

// MinIO forgives all of this, so the requests themselves are checked: Amazon's Object Lock demands
// Content-MD5, and other stores refuse chunked signatures and trailers, or ignore conditions.
func TestS3WritesWhatEveryServiceUnderstands(t *testing.T) {
	puts := 0
	for _, request := range writeEachWay(t, backendtest.NewBucket(t)) {
		if request.Method == http.MethodPut {
			puts++
			assert.NotEmpty(t, request.Header.Get("Content-Md5"))
			assert.Positive(t, request.ContentLength)
		}
		assert.NotContains(t, request.Header.Get("X-Amz-Content-Sha256"), "STREAMING")
		for name := range request.Header {
			assert.NotRegexp(t, `(?i)checksum|trailer|^if-`, name)
		}
	}
	assert.Equal(t, 3, puts)
}

func TestS3Addressing(t *testing.T) {
	for _, addressing := range []string{"", "Path", "Host"} {
		config := backendtest.NewBucket(t)
		config.Endpoint, config.Addressing, config.Region = "http://"+lab.BucketDomain, addressing, lab.Region
		want := lab.BucketDomain + "/" + config.Bucket + "/"
		if addressing == "Host" {
			want = config.Bucket + "." + lab.BucketDomain + "/"
		}
		for _, request := range writeEachWay(t, config) {
			assert.Contains(t, request.URL.String(), "http://"+want)
			assert.False(t, request.URL.Query().Has("location"), "a region that is given is not looked up")
		}
	}
}

func TestS3Encrypts(t *testing.T) {
	for encryption, key := range map[string]string{"": "", "AES256": "", "aws:kms": lab.KMSKey} {
		config := backendtest.NewBucket(t)
		config.Encryption, config.KMSKeyID = encryption, key
		writeEachWay(t, config)
		for _, object := range []string{"tiny", "whole", "parts"} {
			header := stored(t, config, object)
			assert.Equal(t, encryption, header.Get("X-Amz-Server-Side-Encryption"), object)
			assert.Equal(t, key, strings.TrimPrefix(header.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id"), "arn:aws:kms:"), object)
		}
	}
}

func TestS3StorageClassSparesTinyObjects(t *testing.T) {
	config := backendtest.NewBucket(t)
	config.StorageClass = "REDUCED_REDUNDANCY"
	writeEachWay(t, config)
	for object, class := range map[string]string{"tiny": "", "whole": config.StorageClass, "parts": config.StorageClass} {
		assert.Equal(t, class, stored(t, config, object).Get("X-Amz-Storage-Class"), object)
	}
}

func TestS3GuardedBucketIsGuarded(t *testing.T) {
	config := backendtest.NewGuardedBucket(t)
	require.NoError(t, backendtest.NewS3(t, config).Put(t.Context(), "a", []byte("kept")))
	mode, _, err := backendtest.MinIO(t).Client.GetObjectRetention(t.Context(), config.Bucket, "a", "")
	require.NoError(t, err)
	assert.Equal(t, miniogo.Compliance, *mode)

	client, err := miniogo.New(backendtest.MinIO(t).Client.EndpointURL().Host,
		&miniogo.Options{Creds: credentials.NewStaticV4(config.AccessKeyID, config.SecretAccessKey, config.SessionToken)})
	require.NoError(t, err)
	err = client.RemoveObject(t.Context(), config.Bucket, "a", miniogo.RemoveObjectOptions{})
	assert.Equal(t, "AccessDenied", miniogo.ToErrorResponse(err).Code)
}

func TestS3BadSettingsAreNamed(t *testing.T) {
	for says, change := range map[string]func(*backend.S3){
		"GLACIER cannot be read at once":      func(c *backend.S3) { c.StorageClass = "GLACIER" },
		"DEEP_ARCHIVE cannot be read at once": func(c *backend.S3) { c.StorageClass = "DEEP_ARCHIVE" },
		"invalid storage class":               func(c *backend.S3) { c.StorageClass = "glacier" },
		"no storage class GLACIER_IR":         func(c *backend.S3) { c.StorageClass = "GLACIER_IR" },
		"invalid encryption":                  func(c *backend.S3) { c.Encryption = "yes" },
		"needs the encryption aws:kms":        func(c *backend.S3) { c.KMSKeyID = lab.KMSKey },
		"control character":                   func(c *backend.S3) { c.Encryption, c.KMSKeyID = "aws:kms", "a\n" },
		"cannot use the encryption":           func(c *backend.S3) { c.Encryption, c.KMSKeyID = "aws:kms", "unknown" },
		"invalid addressing":                  func(c *backend.S3) { c.Addressing = "dns" },
		"needs a name in the endpoint":        func(c *backend.S3) { c.Addressing = "Host" },
		"invalid identity":                    func(c *backend.S3) { *c = withIdentity(*c, "Any") },
		"both keys and the identity":          func(c *backend.S3) { c.Identity = "WebIdentity" },
	} {
		config := backendtest.NewBucket(t)
		change(&config)
		storage, err := s3.New(config, nil)
		if err == nil {
			err = storage.Put(t.Context(), "a", make([]byte, 128<<10))
		}
		assert.ErrorContains(t, err, says)
		assert.Equal(t, backend.InvalidSettings, fault.ReasonOf(err), says)
	}
}

func faultyS3(t *testing.T, handler http.HandlerFunc) *s3.Backend {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return backendtest.NewS3(t, backend.S3{Bucket: "images", Endpoint: server.URL, Region: lab.Region})
}

func TestS3BrokenListingEndsInAnError(t *testing.T) {
	for name, token := range map[string]string{"no token": "", "second page fails": "next"} {
		storage := faultyS3(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Get("continuation-token") != "" {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			fmt.Fprintf(w, "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>%s</NextContinuationToken>"+
				"<Contents><Key>a/1</Key></Contents></ListBucketResult>", token)
		})
		var last error
		for _, last = range storage.List(t.Context(), "a/") {
			continue
		}
		assert.Error(t, store.Cause(last), name)
	}
}

func TestS3ArchivedObjectIsNotTakenForMissing(t *testing.T) {
	_, err := faultyS3(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprint(w, "<Error><Code>InvalidObjectState</Code></Error>")
	}).Get(t.Context(), "a")
	assert.Equal(t, backend.Archived, fault.ReasonOf(err))
	assert.False(t, store.Lacks(err))
}

func TestKeysThatCannotDeleteNameTheFix(t *testing.T) {
	err := backendtest.NewS3(t, backendtest.NewGuardedBucket(t)).Delete(t.Context(), "a")
	assert.Equal(t, backend.AccessDenied, fault.ReasonOf(err))
	assert.ErrorContains(t, err, "s3:DeleteObject")
}

func TestS3FaultsAreNamed(t *testing.T) {
	closed, untrusted := "http://"+lab.ReserveAddress(t), httptest.NewTLSServer(nil)
	t.Cleanup(untrusted.Close)
	for name, c := range map[string]struct {
		change func(*backend.S3)
		reason fault.Reason
	}{
		"wrong key id":    {func(c *backend.S3) { c.AccessKeyID = "nobody" }, backend.InvalidAccessKey},
		"wrong secret":    {func(c *backend.S3) { c.SecretAccessKey += "x" }, backend.InvalidSecretKey},
		"half a key":      {func(c *backend.S3) { c.SecretAccessKey = "" }, backend.InvalidSecretKey},
		"no keys":         {func(c *backend.S3) { c.AccessKeyID, c.SecretAccessKey = "", "" }, backend.AccessDenied},
		"missing bucket":  {func(c *backend.S3) { c.Bucket = "missing" }, backend.BucketNotFound},
		"closed port":     {func(c *backend.S3) { c.Endpoint = closed }, backend.Unreachable},
		"unknown CA":      {func(c *backend.S3) { c.Endpoint = untrusted.URL }, backend.Untrusted},
		"escaping prefix": {func(c *backend.S3) { c.Prefix = "a/../b" }, backend.InvalidSettings},
		"keys in the URL": {func(c *backend.S3) { c.Endpoint = "http://u:" + lab.SecretKey + "@127.0.0.1:1" }, backend.InvalidSettings},
	} {
		for _, region := range []string{"", lab.Region} {
			t.Run(name+" "+region, func(t *testing.T) {
				t.Parallel()
				config := backendtest.NewBucket(t)
				config.Region = region
				c.change(&config)
				storage, err := s3.New(config, nil)
				if err == nil {
					_, err = store.OpenOrCreate(t.Context(), storage)
				}
				require.Error(t, store.Cause(err))
				assert.Equal(t, c.reason, fault.ReasonOf(err), err.Error())
				assert.NotContains(t, err.Error(), lab.SecretKey)
			})
		}
	}
}
