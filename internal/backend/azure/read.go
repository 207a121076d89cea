package azure

import (
	"context"
	"errors"
	"io"
	"iter"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/internal/remote"
	"github.com/imagevault/imagevault/internal/layout"
)

// pageSize is a fifth of Azure's default, which keeps a page's memory small.
const pageSize = 1000

// Get implements backend.Backend.
func (b *Backend) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	return b.retrier.Download(ctx, b.source(key), 0, remote.Unknown)
}

// GetRange implements backend.Backend.
func (b *Backend) GetRange(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	return b.retrier.Download(ctx, b.source(key), offset, offset+length)
}

func (b *Backend) source(key string) remote.Source {
	return remote.Source{
		Name: b.String() + "/" + key,
		Open: func(ctx context.Context, start, end int64) (remote.Content, error) {
			return b.open(ctx, key, start, end)
		},
		Size:    func(ctx context.Context) (int64, error) { return b.Size(ctx, key) },
		Explain: func(err error) error { return b.wrap("read", key, err) },
	}
}

func (b *Backend) open(ctx context.Context, key string, start, end int64) (remote.Content, error) {
	wanted := blob.HTTPRange{Offset: start}
	if end != remote.Unknown {
		wanted.Count = end - start
	}
	answer, err := b.blob(key).DownloadStream(ctx, &blob.DownloadStreamOptions{Range: wanted})
	if bloberror.HasCode(err, bloberror.InvalidRange) {
		err = errors.Join(err, remote.ErrPastEnd)
	}
	if err != nil {
		return remote.Content{}, err
	}
	return remote.Content{
		Body: answer.Body, Length: lengthOf(answer.ContentLength), Range: valueOf(answer.ContentRange), Version: string(valueOf(answer.ETag)),
	}, nil
}

func lengthOf(contentLength *int64) int64 {
	if contentLength == nil {
		return remote.Unknown
	}
	return *contentLength
}

// Size implements backend.Backend.
func (b *Backend) Size(ctx context.Context, key string) (int64, error) {
	object, err := b.stat(ctx, key)
	return object.Size, err
}

// Modified implements backend.Backend.
func (b *Backend) Modified(ctx context.Context, key string) (time.Time, error) {
	object, err := b.stat(ctx, key)
	return object.Modified, err
}

// stat describes a blob. If a proxy may have spoiled the headers of the answer to HEAD, it takes the blob's
// entry in a listing.
func (b *Backend) stat(ctx context.Context, key string) (backend.Object, error) {
	var properties blob.GetPropertiesResponse
	err := b.retrier.Do(ctx, remote.Request{Send: func(ctx context.Context) (err error) {
		properties, err = b.blob(key).GetProperties(ctx, nil)
		return err
	}})
	if err != nil {
		return backend.Object{}, b.wrap("read", key, err)
	}
	size, modified := lengthOf(properties.ContentLength), valueOf(properties.LastModified)
	if (size > 0 || size == 0 && !strings.HasPrefix(key, layout.BlobsPrefix)) && modified.After(remote.UnknownTime) {
		return backend.Object{Key: key, Size: size, Modified: modified}, nil
	}
	for object, err := range b.Scan(ctx, key) {
		if err != nil || object.Key == key {
			return object, err
		}
	}
	return backend.Object{}, b.wrap("read", key, remote.Unusable("no Content-Length or Last-Modified for a blob that it does not list"))
}

// List implements backend.Backend.
func (b *Backend) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return backend.KeysOf(b.Scan(ctx, prefix))
}

// Scan implements backend.Backend.
func (b *Backend) Scan(ctx context.Context, prefix string) iter.Seq2[backend.Object, error] {
	return b.scan(ctx, prefix, container.ListBlobsInclude{})
}

func (b *Backend) scan(ctx context.Context, prefix string, include container.ListBlobsInclude) iter.Seq2[backend.Object, error] {
	return func(yield func(backend.Object, error) bool) {
		options := container.ListBlobsFlatOptions{Prefix: new(b.prefix + prefix), Include: include, MaxResults: new(int32(pageSize))}
		for {
			var objects []backend.Object
			var next string
			err := b.retrier.Do(ctx, remote.Request{Send: func(ctx context.Context) (err error) {
				objects, next, err = b.listPage(ctx, options)
				return err
			}})
			if err != nil {
				yield(backend.Object{}, b.wrap("list", prefix, err))
				return
			}
			for _, object := range objects {
				if !yield(object, nil) {
					return
				}
			}
			// A page may be short, or even empty, and still not be the last.
			if next == "" {
				return
			}
			options.Marker = &next
		}
	}
}

// listPage insists on each blob's size and time, since a lease without either would count as ended.
func (b *Backend) listPage(ctx context.Context, options container.ListBlobsFlatOptions) (objects []backend.Object, next string, _ error) {
	page, err := b.client.NewListBlobsFlatPager(&options).NextPage(ctx)
	if err != nil {
		return nil, "", err
	}
	if next = valueOf(page.NextMarker); next != "" && next == valueOf(options.Marker) {
		return nil, "", remote.Unusable("a part of a listing, but no new NextMarker")
	}
	for _, item := range valueOf(page.Segment).BlobItems {
		name, properties := valueOf(item.Name), valueOf(item.Properties)
		switch {
		case valueOf(properties.ResourceType) == "directory", strings.HasSuffix(name, "/"):
			continue // a hierarchical namespace has these, and some tools create them to stand for folders
		case name == "" || !options.Include.UncommittedBlobs && (properties.ContentLength == nil || properties.LastModified == nil):
			return nil, "", remote.Unusable("a listing that lacks the name, size or time of a blob")
		}
		objects = append(objects, backend.Object{
			Key: strings.TrimPrefix(name, b.prefix), Size: valueOf(properties.ContentLength),
			Modified: valueOf(properties.LastModified), Version: string(valueOf(properties.ETag)),
		})
	}
	return objects, next, nil
}
