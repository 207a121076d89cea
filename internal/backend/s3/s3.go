// Package s3 keeps a store in a bucket of Amazon S3 or of a compatible service.
package s3

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"io"
	"iter"
	"net/http"
	"path"
	"strings"
	"time"

	minio "github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/httpx"
)

const (
	stallTimeout = time.Minute
	maxAttempts  = 4
	// minClassedSize is the smallest object that gets the configured storage class. Colder classes bill a
	// smaller one as if it had this size, and most objects of a store are tiny links.
	minClassedSize = 128 << 10
)

// Backend is a backend.Backend in a bucket.
type Backend struct {
	core         *minio.Core
	bucket       string
	prefix       string // empty, or ends in a slash
	encryption   encrypt.ServerSide
	storageClass string
}

// New validates the settings and returns their back end, without sending a request. Roots are the CAs to
// trust, and nil means the system's.
func New(config backend.S3, roots *x509.CertPool) (*Backend, error) {
	return newWithTransport(config, httpx.NewTransport(roots, httpx.Timeouts{Answer: stallTimeout, Stall: stallTimeout}))
}

func newWithTransport(config backend.S3, transport http.RoundTripper) (*Backend, error) {
	if err := validate(config); err != nil {
		return nil, err
	}
	encryption, err := serverSideEncryption(config)
	if err != nil {
		return nil, err
	}
	core, err := newCore(config, transport)
	if err != nil {
		return nil, err
	}
	prefix := strings.TrimPrefix(strings.Trim(config.Prefix, "/")+"/", "/")
	return &Backend{core: core, bucket: config.Bucket, prefix: prefix, encryption: encryption, storageClass: config.StorageClass}, nil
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
		Transport:    transport,
		MaxRetries:   maxAttempts,
	})
	if err != nil {
		return nil, backend.Errorf(backend.InvalidSettings, "invalid S3 endpoint: %w", err)
	}
	return core, nil
}

func (s *Backend) String() string { return "s3://" + path.Join(s.bucket, s.prefix) }

// Get implements backend.Backend.
func (s *Backend) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	return s.get(ctx, key, minio.GetObjectOptions{})
}

// GetRange implements backend.Backend.
func (s *Backend) GetRange(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	var options minio.GetObjectOptions
	if err := options.SetRange(offset, offset+length-1); err != nil {
		return nil, err
	}
	return s.get(ctx, key, options)
}

func (s *Backend) get(ctx context.Context, key string, options minio.GetObjectOptions) (io.ReadCloser, error) {
	body, _, _, err := s.core.GetObject(ctx, s.bucket, s.prefix+key, options)
	if err != nil {
		return nil, s.wrap("read", key, err)
	}
	return httpx.ExplainReads(body, func(err error) error { return s.wrap("read", key, err) }), nil
}

// Size implements backend.Backend.
func (s *Backend) Size(ctx context.Context, key string) (int64, error) {
	info, err := s.core.StatObject(ctx, s.bucket, s.prefix+key, minio.StatObjectOptions{})
	return info.Size, s.wrap("read", key, err)
}

// Modified implements backend.Backend.
func (s *Backend) Modified(ctx context.Context, key string) (time.Time, error) {
	info, err := s.core.StatObject(ctx, s.bucket, s.prefix+key, minio.StatObjectOptions{})
	return info.LastModified, s.wrap("read", key, err)
}

// Put implements backend.Backend.
func (s *Backend) Put(ctx context.Context, key string, data []byte) error {
	_, err := s.core.PutObject(ctx, s.bucket, s.prefix+key, bytes.NewReader(data), int64(len(data)),
		contentMD5(data), "", s.putOptions(int64(len(data))))
	return s.wrap("write", key, err)
}

func (s *Backend) putOptions(size int64) minio.PutObjectOptions {
	options := minio.PutObjectOptions{DisableContentSha256: true, ServerSideEncryption: s.encryption}
	if size >= minClassedSize {
		options.StorageClass = s.storageClass
	}
	return options
}

// List implements backend.Backend.
func (s *Backend) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for object, err := range s.Scan(ctx, prefix) {
			if !yield(object.Key, err) {
				return
			}
		}
	}
}

// Scan implements backend.Backend.
func (s *Backend) Scan(ctx context.Context, prefix string) iter.Seq2[backend.Object, error] {
	return func(yield func(backend.Object, error) bool) {
		for object := range s.core.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: s.prefix + prefix, Recursive: true}) {
			if object.Err != nil {
				yield(backend.Object{}, s.wrap("list", prefix, object.Err))
				return
			}
			if strings.HasSuffix(object.Key, "/") {
				continue // web consoles create such objects to stand for folders
			}
			key := strings.TrimPrefix(object.Key, s.prefix)
			if !yield(backend.Object{Key: key, Size: object.Size, Modified: object.LastModified}, nil) {
				return
			}
		}
		if err := ctx.Err(); err != nil {
			yield(backend.Object{}, err) // the client ends a cancelled listing as if it were complete
		}
	}
}

// Delete implements backend.Backend.
func (s *Backend) Delete(ctx context.Context, key string) error {
	err := s.core.RemoveObject(ctx, s.bucket, s.prefix+key, minio.RemoveObjectOptions{})
	if err = s.wrapDenied("s3:DeleteObject", "delete", key, err); errors.Is(err, backend.ErrNotFound) {
		return nil
	}
	return err
}
