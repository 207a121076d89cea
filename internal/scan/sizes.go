package scan

import (
	"context"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
)

// sizes adds up images as a store would keep them.
type sizes struct {
	images once[imageref.Ref, int64]
	blobs  sync.Map // digest → size
}

// add reads an image's manifests, and returns its own size. The error is NotFound for an index that has lost all its
// platforms, as a registry's cleanup of untagged manifests leaves it.
func (s *sizes) add(ctx context.Context, ref imageref.Ref, found source.Found) (int64, error) {
	return s.images.get(ref.At(found.Digest), func() (size int64, _ error) {
		root, err := found.Manifest(ctx, found.Digest)
		if err != nil {
			return 0, err
		}
		graph, err := manifest.Load(ctx, root, func(ctx context.Context, d digest.Digest) (*manifest.Manifest, error) {
			child, err := found.Manifest(ctx, d)
			if fault.ReasonOf(err) == distribution.NotFound {
				return nil, manifest.AsMissing(err)
			}
			return child, err
		})
		if err != nil {
			return 0, err
		}
		if len(graph.Missing) > 0 && len(graph.Blobs) == 0 {
			return 0, graph.Missing[0].Cause
		}
		count := func(d digest.Digest, bytes int64) {
			s.blobs.Store(d, bytes)
			size += bytes
		}
		for _, m := range graph.Manifests() {
			count(m.Digest, int64(len(m.Body)))
		}
		for _, blob := range graph.Blobs {
			count(blob.Digest, blob.Size)
		}
		return size, nil
	})
}

func (s *sizes) total() (bytes int64) {
	for _, size := range s.blobs.Range {
		bytes += size.(int64)
	}
	return bytes
}

// sizeOnNodes adds up the sizes that nodes give for images. Each is that of one platform, with its shared layers.
func sizeOnNodes(ctx context.Context, cluster client.Reader, images []*use) (bytes int64) {
	if len(images) == 0 {
		return 0
	}
	wanted := map[imageref.Ref]bool{}
	for _, u := range images {
		if u.ref.Digest != "" {
			wanted[u.ref.At(u.ref.Digest)] = true
		} else {
			wanted[u.ref] = true
		}
	}
	eachNodeImage(ctx, cluster, func(_ string, names []imageref.Ref, size int64) {
		if slices.ContainsFunc(names, func(ref imageref.Ref) bool { return wanted[ref] }) {
			bytes += size
			for _, ref := range names {
				delete(wanted, ref)
			}
		}
	})
	return bytes
}
