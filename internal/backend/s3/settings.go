package s3

import (
	"cmp"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	minio "github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/imagevault/imagevault/internal/backend"
)

var (
	storageClassName = regexp.MustCompile(`^[A-Z0-9_]*$`)
	// An object of these classes must be restored, which takes hours, before it can be read.
	archiveClasses = []string{"GLACIER", "DEEP_ARCHIVE", "ARCHIVE"}
)

func parseEndpoint(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "https://" + cmp.Or(text, "s3.amazonaws.com")
	}
	endpoint, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || endpoint.Scheme != "https" && endpoint.Scheme != "http" ||
		endpoint.User != nil || endpoint.Path != "" || endpoint.RawQuery != "" {
		// Do not quote the text, which may contain a password.
		return nil, backend.Errorf(backend.InvalidSettings, "invalid S3 endpoint: want http[s]://host[:port], with no user, path or query")
	}
	return endpoint, nil
}

func validate(c backend.S3) error {
	if err := s3utils.CheckValidBucketName(c.Bucket); err != nil {
		return backend.Errorf(backend.InvalidSettings, "invalid bucket %q: %w", c.Bucket, err)
	}
	switch {
	case c.Identity != "" && c.AccessKeyID+c.SecretAccessKey != "":
		return backend.Errorf(backend.InvalidSettings, "both keys and the identity %q are given: keep one", c.Identity)
	case c.Identity != "" && c.Profile != "":
		return backend.Errorf(backend.InvalidSettings, "both the profile %q and the identity %q are given: keep one", c.Profile, c.Identity)
	case c.Identity == googleIdentity && strings.HasPrefix(strings.ToLower(c.Endpoint), "http://"):
		return backend.Errorf(backend.InvalidSettings, "the identity Google needs an https endpoint, or its token could be read on the way")
	case c.Identity == googleIdentity && c.Encryption != "":
		return backend.Errorf(backend.InvalidSettings, "Google Cloud Storage takes no encryption setting: set a default key on the bucket")
	case c.AccessKeyID == "" && c.SecretAccessKey != "":
		return backend.Errorf(backend.InvalidAccessKey, "AWS_ACCESS_KEY_ID is empty: set it beside AWS_SECRET_ACCESS_KEY")
	case c.AccessKeyID != "" && c.SecretAccessKey == "":
		return backend.Errorf(backend.InvalidSecretKey, "AWS_SECRET_ACCESS_KEY is empty: set it beside AWS_ACCESS_KEY_ID")
	case strings.ContainsAny(c.AccessKeyID+c.SessionToken, "\r\n"):
		return backend.Errorf(backend.InvalidAccessKey, "AWS_ACCESS_KEY_ID or AWS_SESSION_TOKEN contains a line break: remove it")
	case !storageClassName.MatchString(c.StorageClass):
		return backend.Errorf(backend.InvalidSettings, "invalid storage class %q: want a name in capitals, such as STANDARD_IA", c.StorageClass)
	case slices.Contains(archiveClasses, c.StorageClass):
		return backend.Errorf(backend.InvalidSettings, "objects of the storage class %s cannot be read at once: use GLACIER_IR or a warmer class", c.StorageClass)
	}
	return nil
}

func bucketLookup(c backend.S3, endpoint *url.URL) (minio.BucketLookupType, error) {
	switch c.Addressing {
	case "":
		return minio.BucketLookupAuto, nil
	case "Path":
		return minio.BucketLookupPath, nil
	case "Host":
		if _, err := netip.ParseAddr(endpoint.Hostname()); err == nil {
			return 0, backend.Errorf(backend.InvalidSettings, "addressing by Host needs a name in the endpoint, not %s: use Path", endpoint.Hostname())
		}
		return minio.BucketLookupDNS, nil
	}
	return 0, backend.Errorf(backend.InvalidSettings, "invalid addressing %q: want Path or Host", c.Addressing)
}

func serverSideEncryption(c backend.S3) (encrypt.ServerSide, error) {
	switch {
	case strings.ContainsFunc(c.KMSKeyID, unicode.IsControl):
		return nil, backend.Errorf(backend.InvalidSettings, "invalid KMS key %q: it contains a control character", c.KMSKeyID)
	case c.Encryption == "aws:kms":
		return encrypt.NewSSEKMS(c.KMSKeyID, nil)
	case c.KMSKeyID != "":
		return nil, backend.Errorf(backend.InvalidSettings, "a KMS key needs the encryption aws:kms")
	case c.Encryption == "AES256":
		return encrypt.NewSSE(), nil
	case c.Encryption != "":
		return nil, backend.Errorf(backend.InvalidSettings, "invalid encryption %q: want AES256 or aws:kms", c.Encryption)
	}
	return nil, nil
}
