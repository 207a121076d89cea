// Package backend defines the object storage that a store is built on. Each kind of storage is a
// subpackage, and backends.Open picks the one that a Location names.
package backend

import (
	"context"
	"io"
	"iter"
	"time"
)

// Backend keeps objects under slash-separated keys. An object appears whole or not at all, and is
// durable once its write returns. Reading a missing key returns ErrNotFound, and any other failure
// of the storage is made with Errorf. A back end repeats what fails for a reason that may pass, within
// the context's Patience.
type Backend interface {
	// Get streams one version of an object.
	Get(ctx context.Context, key string) (io.ReadCloser, error)
	// GetRange streams a range, which must lie within the object and not be empty.
	GetRange(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error)
	// Size returns an object's length in bytes.
	Size(ctx context.Context, key string) (int64, error)
	// Put creates or replaces an object in one request.
	Put(ctx context.Context, key string, data []byte) error
	// Begin starts a multipart upload. All parts but the last have partSize bytes.
	Begin(ctx context.Context, key string, partSize int64) (Upload, error)
	// List yields the keys below a prefix, which must end in a slash. An error ends the listing.
	List(ctx context.Context, prefix string) iter.Seq2[string, error]
	// Scan is like List, but also yields sizes and modification times.
	Scan(ctx context.Context, prefix string) iter.Seq2[Object, error]
	// Modified returns when an object was last written, by the back end's clock.
	Modified(ctx context.Context, key string) (time.Time, error)
	// Delete removes an object. A missing key is not an error.
	Delete(ctx context.Context, key string) error
	// Unfinished yields the uploads that were neither completed nor aborted.
	Unfinished(ctx context.Context) iter.Seq2[Unfinished, error]
	// String describes the location for messages. It contains no credentials.
	String() string
}

// Object is an entry of a listing.
type Object struct {
	Key      string
	Size     int64
	Modified time.Time
	// Version tells apart two contents of a key that have the same size and time. It is empty if the back
	// end cannot.
	Version string
}

// Unfinished is an upload that is either abandoned or still in progress. Its key is empty if the
// back end does not record it.
type Unfinished struct {
	Object
	Discard func(context.Context) error
}

// Upload is a multipart upload. The object is invisible until Complete.
type Upload interface {
	// WritePart may be called concurrently and in any order. Parts count from 0.
	WritePart(ctx context.Context, index int, data []byte) error
	Complete(ctx context.Context) error
	// Abort frees the parts, on a best-effort basis.
	Abort(ctx context.Context)
}

const abortTimeout = 5 * time.Second

// Finish completes an upload if err, the outcome of writing its parts, is nil. If that or the
// completion failed, it aborts the upload, even after ctx has ended.
func Finish(ctx context.Context, upload Upload, err error) error {
	if err == nil {
		err = upload.Complete(ctx)
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		upload.Abort(ctx)
	}
	return err
}

// The limits of a multipart upload.
const (
	MinPartSize = 8 << 20
	MaxParts    = 10000 // S3's limit
)

// PartSize returns the part size for an object of the given size. All parts but the last have the
// same size, because some services reject uneven ones.
func PartSize(objectSize int64) int64 {
	return max(MinPartSize, (objectSize+MaxParts-1)/MaxParts)
}

// KeysOf turns the result of Scan into that of List, for a back end whose listings always have sizes and times.
func KeysOf(objects iter.Seq2[Object, error]) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for object, err := range objects {
			if !yield(object.Key, err) {
				return
			}
		}
	}
}
