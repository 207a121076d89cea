// Package azure keeps a store in a container of Azure Blob Storage.
package azure

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/x509"
	"io"
	"net/http"
	"path"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/internal/remote"
)

// Backend is a backend.Backend in a container.
type Backend struct {
	client             *container.Client
	retrier            *remote.Retrier
	endpoint           string
	account, container string
	prefix             string // empty, or ends in a slash
	authorization      authorization
}

// New validates the settings and returns their back end, without sending a request. Roots are the CAs to
// trust, and nil means the system's.
func New(config backend.Azure, roots *x509.CertPool) (*Backend, error) {
	if err := validate(config); err != nil {
		return nil, err
	}
	prefix, err := remote.Prefix(config.Prefix)
	if err != nil {
		return nil, err
	}
	endpoint, err := parseEndpoint(config)
	if err != nil {
		return nil, err
	}
	client, err := newClient(config, endpoint, remote.NewTransport(roots))
	if err != nil {
		return nil, err
	}
	return &Backend{
		client: client, retrier: &remote.Retrier{Host: endpoint.Host, Refusal: refusal}, endpoint: endpoint.String(),
		account: config.Account, container: config.Container, prefix: prefix, authorization: authorizationOf(config),
	}, nil
}

func (b *Backend) String() string { return "azure://" + path.Join(b.account, b.container, b.prefix) }

func (b *Backend) blob(key string) *blockblob.Client {
	return b.client.NewBlockBlobClient(b.prefix + key)
}

// Put implements backend.Backend.
func (b *Backend) Put(ctx context.Context, key string, data []byte) error {
	sum := md5.Sum(data)
	options := &blockblob.UploadOptions{TransactionalValidation: blob.TransferValidationTypeMD5(sum[:])}
	return b.wrap("write", key, b.retrier.Do(ctx, remote.Request{
		Bulky: len(data) > remote.MaxSmallSize,
		Send: func(ctx context.Context) error {
			return remote.Lend(data, func(body io.ReadSeeker) error {
				_, err := b.blob(key).Upload(ctx, streaming.NopCloser(body), options)
				return err
			})
		},
		TookEffect: func(ctx context.Context, since time.Time) (bool, error) { return b.wasWritten(ctx, key, sum[:], since) },
	}))
}

// wasWritten reports whether a blob has the content with this MD5, and got it since that moment. An older copy
// does not count, because the time of a lease or a mark is part of its meaning.
func (b *Backend) wasWritten(ctx context.Context, key string, sum []byte, since time.Time) (bool, error) {
	var answer *http.Response
	properties, err := b.blob(key).GetProperties(policy.WithCaptureResponse(ctx, &answer), nil)
	if err != nil {
		return false, err
	}
	written, _ := remote.WrittenSince(answer.Header, since)
	return written && bytes.Equal(properties.ContentMD5, sum), nil
}

// Delete implements backend.Backend. It deletes a blob's snapshots too, since Azure otherwise refuses.
func (b *Backend) Delete(ctx context.Context, key string) error { return b.deleteIf(ctx, key, nil) }

func (b *Backend) deleteIf(ctx context.Context, key string, conditions *blob.AccessConditions) error {
	options := &blob.DeleteOptions{DeleteSnapshots: new(blob.DeleteSnapshotsOptionTypeInclude), AccessConditions: conditions}
	err := b.retrier.Do(ctx, remote.Request{
		Send: func(ctx context.Context) error {
			_, err := b.blob(key).Delete(ctx, options)
			return err
		},
		TookEffect: func(ctx context.Context, _ time.Time) (bool, error) {
			_, err := b.blob(key).GetProperties(ctx, nil)
			return bloberror.HasCode(err, bloberror.BlobNotFound), err
		},
	})
	if bloberror.HasCode(err, bloberror.BlobNotFound, bloberror.ConditionNotMet) {
		return nil
	}
	return b.wrap("delete", key, err)
}

// valueOf reads one of the SDK's optional fields.
func valueOf[T any](field *T) (value T) {
	if field != nil {
		value = *field
	}
	return value
}
