package s3

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	minio "github.com/minio/minio-go/v7"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/internal/remote"
	"github.com/imagevault/imagevault/internal/layout"
)

// List implements backend.Backend.
func (s *Backend) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return backend.KeysOf(s.Scan(ctx, prefix))
}

// Scan implements backend.Backend.
func (s *Backend) Scan(ctx context.Context, prefix string) iter.Seq2[backend.Object, error] {
	return func(yield func(backend.Object, error) bool) {
		for page := (minio.ListBucketV2Result{IsTruncated: true}); page.IsTruncated; {
			token := page.NextContinuationToken
			err := s.retrier.Do(ctx, remote.Request{Send: func(ctx context.Context) (err error) {
				page, err = s.listPage(ctx, prefix, token)
				return err
			}})
			if err != nil {
				yield(backend.Object{}, s.wrap("list", prefix, err))
				return
			}
			for _, object := range page.Contents {
				if strings.HasSuffix(object.Key, "/") {
					continue // web consoles create such objects to stand for folders
				}
				key := strings.TrimPrefix(object.Key, s.prefix)
				if !yield(backend.Object{Key: key, Size: object.Size, Modified: object.LastModified, Version: object.ETag}, nil) {
					return
				}
			}
		}
	}
}

// listPage fetches one page. minio-go's iterator cannot repeat a page, and its call for one takes no
// context, so a request that is given up is left to the transport's timeout.
func (s *Backend) listPage(ctx context.Context, prefix, token string) (minio.ListBucketV2Result, error) {
	var page, none minio.ListBucketV2Result
	if err := ctx.Err(); err != nil {
		return none, err
	}
	done := make(chan error, 1)
	go func() {
		var err error
		page, err = s.core.ListObjectsV2(s.bucket, s.prefix+prefix, "", token, "", 0)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return none, ctx.Err()
	case err := <-done:
		switch code := minio.ToErrorResponse(err).Code; {
		case code == "NoSuchKey" && token == "":
			return none, nil // how some services say that no key has the prefix
		case code == "NoSuchKey":
			// The page before promised more. To end here could hide holds from a prune.
			return none, remote.Unusable("NoSuchKey in the middle of a listing")
		case page.IsTruncated && (page.NextContinuationToken == "" || page.NextContinuationToken == token):
			return none, remote.Unusable("a part of a listing, but no new NextContinuationToken")
		default:
			return page, err
		}
	}
}

// Size implements backend.Backend.
func (s *Backend) Size(ctx context.Context, key string) (int64, error) {
	object, err := s.stat(ctx, key, func(info minio.ObjectInfo) bool {
		// Some proxies give the length of the answer to HEAD itself, which would make every blob look damaged.
		return info.Size > 0 || info.Size == 0 && !strings.HasPrefix(key, layout.BlobsPrefix)
	})
	return object.Size, err
}

// Modified implements backend.Backend.
func (s *Backend) Modified(ctx context.Context, key string) (time.Time, error) {
	object, err := s.stat(ctx, key, func(info minio.ObjectInfo) bool { return !info.LastModified.Equal(remote.UnknownTime) })
	return object.Modified, err
}

// stat describes an object. If the answer to HEAD is not enough, it takes the object's entry in a listing,
// which does not depend on headers.
func (s *Backend) stat(ctx context.Context, key string, enough func(minio.ObjectInfo) bool) (backend.Object, error) {
	var info minio.ObjectInfo
	usable := false
	err := s.retrier.Do(ctx, remote.Request{Send: func(ctx context.Context) (err error) {
		if info, err = s.head(ctx, key); errors.As(err, new(remote.Unusable)) {
			return nil
		}
		usable = err == nil && enough(info)
		return err
	}})
	if err != nil || usable {
		return backend.Object{Key: key, Size: info.Size, Modified: info.LastModified}, s.wrap("read", key, err)
	}
	for object, err := range s.Scan(ctx, key) {
		if err != nil || object.Key == key {
			return object, err
		}
	}
	if info.Key != "" {
		return backend.Object{}, s.wrap("read", key, remote.Unusable("no Content-Length or Last-Modified for an object that it does not list"))
	}
	return backend.Object{}, fmt.Errorf("%s: %w", key, backend.ErrNotFound)
}

func (s *Backend) head(ctx context.Context, key string) (minio.ObjectInfo, error) {
	return s.core.StatObject(ctx, s.bucket, s.prefix+key, minio.StatObjectOptions{})
}
