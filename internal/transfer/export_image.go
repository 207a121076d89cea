package transfer

import (
	"context"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
)

// imageExport is the export of one image from one source, under one lease.
type imageExport struct {
	*Exporter
	writer *store.Writer
	ref    imageref.Ref
	from   source.Content
	// origin is the same as from if that is ref's own registry or its mirror, and otherwise nil.
	origin *source.Image
	pacer  pacer
}

// run copies the image and commits it. It reads the children of an index with fetch.
func (e *imageExport) run(ctx context.Context, fetch manifest.Fetch) (Exported, error) {
	done, public := func() {}, false
	if e.origin != nil {
		done, public = e.origin.AwaitTurn(), e.origin.Public
	}
	// Read the earlier hold lazily: unless it decides which children to load, that overlaps with the blobs.
	earlier := sync.OnceValues(func() (store.Hold, error) { return e.Store.Held(ctx, e.ref, e.from.Top().Digest, e.Holder) })
	lacking := &gaps{image: e.from, piecemeal: e.origin == nil}
	graph, err := manifest.LoadPlatforms(ctx, e.from.Top(), lacking.skipMissing(fetch), e.Platforms, func(child digest.Digest) bool {
		held, _ := earlier() // an error ends the export below
		return held.Digest != "" && !slices.Contains(held.Omitted, child)
	})
	done()
	if err != nil {
		return Exported{}, err
	}
	if err := graph.CheckMissing(e.Platforms); err != nil { // before any layer is fetched
		return Exported{}, err
	}
	expectBlobs(ctx, graph.Blobs)
	attachments := &attacher{imageExport: e}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return lacking.copyBlobs(groupCtx, e, graph) })
	group.Go(func() error {
		held, err := earlier()
		if err != nil {
			return err
		}
		return attachments.run(groupCtx, graph, held.Attachments)
	})
	isNew := false
	group.Go(func() error {
		if held, err := earlier(); err != nil || held.Digest != "" {
			return err
		}
		stored, err := e.Store.HasBlob(groupCtx, ocispec.Descriptor{Digest: graph.Root.Digest, Size: int64(len(graph.Root.Body))})
		isNew = !stored
		return err
	})
	if err := group.Wait(); err != nil {
		return Exported{}, err
	}
	held, _ := earlier()
	if graph, err = lacking.remainder(ctx, graph, e.Platforms, held); err != nil {
		return Exported{}, err
	}
	hold, err := e.writer.Commit(ctx, e.ref, store.Image{Graph: graph, Attached: attachments.attached, Public: public, New: isNew}, e.Holder)
	return Exported{Hold: hold, IDs: idsOf(graph), Missing: graph.Missing, AttachmentError: attachmentError(attachments.failures...)}, err
}

func (e *imageExport) blobs(ctx context.Context, graph *manifest.Graph) error {
	return eachBlob(ctx, graph.Blobs, e.blob)
}

func (e *imageExport) blob(ctx context.Context, blob ocispec.Descriptor) error {
	defer advance(ctx, blob, blob.Size)
	return e.fallBackToDescriptor(ctx, blob, e.exportBlob(ctx, blob))
}
