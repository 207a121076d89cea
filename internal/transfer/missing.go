package transfer

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
)

// gaps collects the manifests and blobs that a source lacks of one index, so that the rest can be stored.
type gaps struct {
	image source.Content
	// piecemeal is set for an import. Another source may have the rest, so even a part of a single image is worth
	// storing.
	piecemeal bool
	blobs     sync.Map // digest → the registry's error
	// refused is set if the registry said "forbidden" in place of "not found".
	refused atomic.Bool
}

// isGap reports whether an error says that the registry lacks a part of the index.
func (g *gaps) isGap(err error) bool {
	if len(g.image.Top().Children) == 0 && !g.piecemeal {
		return false
	}
	if forbidden(err) {
		g.refused.Store(true)
		return true
	}
	return fault.ReasonOf(err) == distribution.NotFound
}

func forbidden(err error) bool { return distribution.RefusalOf(err).Status == http.StatusForbidden }

// retryIfForbidden repeats a read that was forbidden. An expired link or a CDN's filter gives a 403 too, and a part that
// counts as missing is not tried again.
func retryIfForbidden(read func() error) error {
	if err := read(); !forbidden(err) {
		return err
	}
	return read()
}

// skipMissing returns a Fetch that goes on without the manifests that the registry lacks.
func (g *gaps) skipMissing(fetch manifest.Fetch) manifest.Fetch {
	return func(ctx context.Context, d digest.Digest) (m *manifest.Manifest, err error) {
		err = retryIfForbidden(func() error {
			m, err = fetch(ctx, d)
			return err
		})
		if g.isGap(err) {
			return nil, manifest.AsMissing(err)
		}
		return m, err
	}
}

// copyBlobs exports the graph's blobs, and notes those that the registry lacks.
func (g *gaps) copyBlobs(ctx context.Context, export *imageExport, graph *manifest.Graph) error {
	return eachBlob(ctx, graph.Blobs, func(ctx context.Context, blob ocispec.Descriptor) error {
		err := retryIfForbidden(func() error { return export.blob(ctx, blob) })
		if g.isGap(err) {
			g.blobs.Store(blob.Digest, err)
			return nil
		}
		return err
	})
}

// remainder returns the part of the graph that is stored whole, or an error if that is not enough to be held. The
// earlier hold is zero if there is none.
func (g *gaps) remainder(ctx context.Context, graph *manifest.Graph, platforms []string, earlier store.Hold) (*manifest.Graph, error) {
	graph, err := graph.Without(ctx, func(blob digest.Digest) error {
		if cause, lacking := g.blobs.Load(blob); lacking {
			return cause.(error)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	// Expired credentials get a 403 too. Read the index again, which fails in that case.
	if g.refused.Load() {
		if _, err := g.image.Manifest(ctx, graph.Root.Digest); err != nil {
			return nil, err
		}
	}
	if earlier.Digest != "" {
		if err := graph.CheckKeeps(earlier.Omitted); err != nil {
			return nil, err
		}
	}
	return graph, graph.CheckMissing(platforms)
}
