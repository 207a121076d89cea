// Package s3 keeps a store in a bucket of Amazon S3 or of a compatible service.
package s3

import (
	"cmp"
	"context"
	"crypto/md5"
	"crypto/x509"
	"io"
	"net/http"
	"path"
	"strings"
	"time"

	minio "github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/internal/remote"
)

const (
	// minClassedSize is the smallest object that gets the configured storage class. Colder classes bill a
	// smaller one as if it had this size, and most objects of a store are tiny links.
	minClassedSize = 128 << 10
)

// Backend is a backend.Backend in a bucket.
type Backend struct {
	core         *minio.Core
	retrier      *remote.Retrier
	bucket       string
	prefix       string // empty, or ends in a slash
	encryption   encrypt.ServerSide
	storageClass string
	identity     string
	anonymous    bool
}

// New validates the settings and returns their back end, without sending a request. Roots are the CAs to
// trust, and nil means the system's.
func New(config backend.S3, roots *x509.CertPool) (*Backend, error) {
	return newWithTransport(config, remote.NewTransport(roots))
}

func newWithTransport(config backend.S3, transport http.RoundTripper) (*Backend, error) {
	if err := validate(config); err != nil {
		return nil, err
	}
	if config.Identity == googleIdentity {
		config.Endpoint = cmp.Or(config.Endpoint, googleEndpoint)
		config.Region = cmp.Or(config.Region, "auto")
		transport = &googleTransport{next: transport}
	}
	encryption, err := serverSideEncryption(config)
	if err != nil {
		return nil, err
	}
	core, err := newCore(config, transport)
	if err != nil {
		return nil, err
	}
	prefix, err := remote.Prefix(config.Prefix)
	if err != nil {
		return nil, err
	}
	retrier := &remote.Retrier{Host: core.EndpointURL().Host, Refusal: refusal}
	if config.Region == "" {
		retrier.LearntFrom = namesRegion
	}
	return &Backend{
		core: core, retrier: retrier, bucket: config.Bucket, prefix: prefix,
		encryption: encryption, storageClass: config.StorageClass, identity: config.Identity,
		anonymous: config.AccessKeyID+config.Identity+config.Profile == "",
	}, nil
}

func newCore(config backend.S3, transport http.RoundTripper) (*minio.Core, error) {
	endpoint, err := parseEndpoint(config.Endpoint)
	if err != nil {
		return nil, err
	}
	lookup, err := bucketLookup(config, endpoint)
	if err != nil {
		return nil, err
	}
	keys, err := newCredentials(config, transport)
	if err != nil {
		return nil, err
	}
	core, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds:        keys,
		Secure:       endpoint.Scheme == "https",
		Region:       config.Region,
		BucketLookup: lookup,
		Transport:    checkedTransport{transport},
		MaxRetries:   1, // counts attempts; the retrier makes the others
	})
	if err != nil {
		return nil, backend.Errorf(backend.InvalidSettings, "invalid S3 endpoint: %w", err)
	}
	// minio-go prefers Amazon's dual-stack names, which an IPv4 interface endpoint does not cover.
	core.SetS3EnableDualstack(strings.Contains(endpoint.Hostname(), ".dualstack."))
	return core, nil
}

func (s *Backend) String() string { return "s3://" + path.Join(s.bucket, s.prefix) }

// Put implements backend.Backend.
func (s *Backend) Put(ctx context.Context, key string, data []byte) error {
	size, sum := int64(len(data)), contentMD5(data)
	put := remote.Request{Bulky: size > remote.MaxSmallSize, Send: func(ctx context.Context) error {
		return remote.Lend(data, func(body io.ReadSeeker) error {
			_, err := s.core.PutObject(ctx, s.bucket, s.prefix+key, body, size, sum, "", s.putOptions(size))
			return err
		})
	}}
	put.TookEffect = func(ctx context.Context, since time.Time) (bool, error) { return s.wasWritten(ctx, key, data, since) }
	return s.wrap("write", key, s.retrier.Do(ctx, put))
}

// wasWritten reports whether an object has this content, and got it since that moment. An older copy does not
// count, because the time of a lease or a mark is part of its meaning.
func (s *Backend) wasWritten(ctx context.Context, key string, data []byte, since time.Time) (bool, error) {
	body, info, header, err := s.core.GetObject(ctx, s.bucket, s.prefix+key, minio.GetObjectOptions{})
	if err != nil {
		return false, err
	}
	defer body.Close()
	if written, _ := remote.WrittenSince(header, since); !written || info.Size != int64(len(data)) {
		return false, nil
	}
	stored := md5.New()
	_, err = io.Copy(stored, body)
	return err == nil && [md5.Size]byte(stored.Sum(nil)) == md5.Sum(data), err
}

func (s *Backend) putOptions(size int64) minio.PutObjectOptions {
	options := minio.PutObjectOptions{DisableContentSha256: true, ServerSideEncryption: s.encryption}
	if size >= minClassedSize {
		options.StorageClass = s.storageClass
	}
	return options
}

// Delete implements backend.Backend.
func (s *Backend) Delete(ctx context.Context, key string) error {
	err := s.retrier.Do(ctx, remote.Request{
		Send: func(ctx context.Context) error {
			return s.core.RemoveObject(ctx, s.bucket, s.prefix+key, minio.RemoveObjectOptions{})
		},
		TookEffect: func(ctx context.Context, _ time.Time) (bool, error) {
			_, err := s.head(ctx, key)
			return minio.ToErrorResponse(err).Code == "NoSuchKey", err
		},
	})
	if minio.ToErrorResponse(err).Code == "NoSuchKey" {
		return nil
	}
	return s.wrapDenied("s3:DeleteObject", "delete", key, err)
}
