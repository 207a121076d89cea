package s3

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"iter"
	"slices"
	"strings"
	"sync"

	minio "github.com/minio/minio-go/v7"

	"github.com/imagevault/imagevault/internal/backend"
)

// Begin implements backend.Backend.
func (s *Backend) Begin(ctx context.Context, key string, partSize int64) (backend.Upload, error) {
	id, err := s.core.NewMultipartUpload(ctx, s.bucket, s.prefix+key, s.putOptions(partSize))
	if err != nil {
		return nil, s.wrap("write", key, err)
	}
	return &multipartUpload{backend: s, key: key, id: id}, nil
}

type multipartUpload struct {
	backend *Backend
	key, id string

	mutex sync.Mutex
	parts []minio.CompletePart
}

func (u *multipartUpload) WritePart(ctx context.Context, index int, data []byte) error {
	part, err := u.backend.core.PutObjectPart(ctx, u.backend.bucket, u.backend.prefix+u.key, u.id, index+1, bytes.NewReader(data),
		int64(len(data)), minio.PutObjectPartOptions{Md5Base64: contentMD5(data), DisableContentSha256: true})
	if err != nil {
		return u.backend.wrap("write", u.key, err)
	}
	u.mutex.Lock()
	defer u.mutex.Unlock()
	u.parts = append(u.parts, minio.CompletePart{PartNumber: index + 1, ETag: part.ETag})
	return nil
}

func (u *multipartUpload) Complete(ctx context.Context) error {
	slices.SortFunc(u.parts, func(a, b minio.CompletePart) int { return a.PartNumber - b.PartNumber })
	_, err := u.backend.core.CompleteMultipartUpload(ctx, u.backend.bucket, u.backend.prefix+u.key, u.id, u.parts, minio.PutObjectOptions{})
	return u.backend.wrap("write", u.key, err)
}

func (u *multipartUpload) Abort(ctx context.Context) {
	_ = u.backend.core.AbortMultipartUpload(ctx, u.backend.bucket, u.backend.prefix+u.key, u.id)
}

// contentMD5 lets the server check what it received. Unlike chunked signatures and trailing
// checksums, every S3 implementation understands it, and Object Lock demands it.
func contentMD5(data []byte) string {
	sum := md5.Sum(data)
	return base64.StdEncoding.EncodeToString(sum[:])
}

// Unfinished implements backend.Backend. It lists the uploads of the whole bucket and filters them,
// because MinIO finds none by prefix.
func (s *Backend) Unfinished(ctx context.Context) iter.Seq2[backend.Unfinished, error] {
	return func(yield func(backend.Unfinished, error) bool) {
		for page := (minio.ListMultipartUploadsResult{IsTruncated: true}); page.IsTruncated; {
			var err error
			if page, err = s.core.ListMultipartUploads(ctx, s.bucket, "", page.NextKeyMarker, page.NextUploadIDMarker, "", 1000); err != nil {
				yield(backend.Unfinished{}, s.wrapDenied("s3:ListBucketMultipartUploads", "list the uploads in", "", err))
				return
			}
			for _, upload := range page.Uploads {
				if key, ours := strings.CutPrefix(upload.Key, s.prefix); ours && !yield(s.unfinished(ctx, key, upload), nil) {
					return
				}
			}
			page.IsTruncated = page.IsTruncated && page.NextKeyMarker != ""
		}
	}
}

func (s *Backend) unfinished(ctx context.Context, key string, upload minio.ObjectMultipartInfo) backend.Unfinished {
	found := backend.Unfinished{Object: backend.Object{Key: key, Modified: upload.Initiated}, Discard: func(ctx context.Context) error {
		err := s.core.AbortMultipartUpload(ctx, s.bucket, upload.Key, upload.UploadID)
		if minio.ToErrorResponse(err).Code == "NoSuchUpload" {
			return nil
		}
		return s.wrapDenied("s3:AbortMultipartUpload", "abort the upload of", key, err)
	}}
	// The size is only reported, so parts that cannot be listed count as zero.
	for marker := 0; ; {
		page, _ := s.core.ListObjectParts(ctx, s.bucket, upload.Key, upload.UploadID, marker, 1000)
		for _, part := range page.ObjectParts {
			found.Size += part.Size
		}
		if !page.IsTruncated || page.NextPartNumberMarker <= marker {
			return found
		}
		marker = page.NextPartNumberMarker
	}
}
