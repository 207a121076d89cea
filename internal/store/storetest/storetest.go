// Package storetest fills stores for tests that count requests. It writes the objects directly, which
// takes a fraction of an export's requests and needs no registry.
package storetest

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/s3"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
	"github.com/imagevault/imagevault/test/lab"
)

// Repository has all of a Bucket's images.
var Repository = imageref.Ref{Host: "images.test", Path: "app"}

// Bucket is a store in a new bucket. What its methods add is written by Flush.
type Bucket struct {
	*store.Store
	*lab.Counter
	// Counted leads to the store through the Counter.
	Counted backend.S3

	t       testing.TB
	pending map[string][]byte
	config  ocispec.Descriptor
}

// NewBucket creates an empty store.
func NewBucket(t testing.TB, server *lab.MinIO) *Bucket {
	t.Helper()
	location := backend.S3{Bucket: server.NewBucket(t), Endpoint: server.Endpoint, AccessKeyID: lab.AccessKey, SecretAccessKey: lab.SecretKey}
	storage, err := s3.New(location, nil)
	require.NoError(t, err)
	s, err := store.OpenOrCreate(t.Context(), storage)
	require.NoError(t, err)
	b := &Bucket{Store: s, Counter: lab.StartCounter(t, server), Counted: location, t: t, pending: map[string][]byte{}}
	b.Counted.Endpoint = b.Endpoint
	b.config = b.addBlob(ocispec.MediaTypeImageConfig, ocispec.Platform{OS: "linux", Architecture: "amd64"}, layout.BlobLink)
	return b
}

// AddImage adds an image without layers, whose digest depends only on the name.
func (b *Bucket) AddImage(name string) ocispec.Descriptor {
	return b.addBlob(ocispec.MediaTypeImageManifest, ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest,
		Config: b.config, Layers: []ocispec.Descriptor{}, Annotations: map[string]string{ocispec.AnnotationTitle: name},
	}, layout.ManifestLink)
}

// AddIndex adds an index of images.
func (b *Bucket) AddIndex(images ...ocispec.Descriptor) ocispec.Descriptor {
	return b.addBlob(ocispec.MediaTypeImageIndex, ocispec.Index{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageIndex, Manifests: images,
	}, layout.ManifestLink)
}

// AddHold adds a hold on an image under a tag or, if that is empty, by digest.
func (b *Bucket) AddHold(holder, tag string, image ocispec.Descriptor, omitted ...digest.Digest) store.Hold {
	hold := store.Hold{Reference: Repository.At(image.Digest), Digest: image.Digest, Holder: holder, Time: time.Now().UTC(), Omitted: omitted}
	if tag != "" {
		hold.Reference = layout.WithTag(Repository, tag)
		for _, link := range objects.TagLinks(hold.Reference, image.Digest) {
			b.pending[link.Key] = link.Data
		}
	}
	b.pending[hold.Key()] = b.encode(hold)
	return hold
}

// Flush writes what was added.
func (b *Bucket) Flush() {
	b.t.Helper()
	var group errgroup.Group
	group.SetLimit(32)
	for key, data := range b.pending {
		group.Go(func() error { return b.Backend().Put(b.t.Context(), key, data) })
	}
	require.NoError(b.t, group.Wait())
	clear(b.pending)
}

func (b *Bucket) addBlob(mediaType string, content any, link func(imageref.Ref, digest.Digest) string) ocispec.Descriptor {
	data := b.encode(content)
	d := digest.FromBytes(data)
	b.pending[layout.Blob(d)] = data
	b.pending[link(Repository, d)] = []byte(d)
	return ocispec.Descriptor{MediaType: mediaType, Digest: d, Size: int64(len(data))}
}

func (b *Bucket) encode(content any) []byte {
	data, err := json.Marshal(content)
	require.NoError(b.t, err)
	return data
}
