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

// Exporter copies images into a store during one run. It is safe for concurrent use.
type Exporter struct {
	Source *source.Client
	Store  *store.Store
	Holder string
	// Platforms, such as "linux/arm64", choose among an index's children. Empty means all.
	Platforms []string
	// Traffic counts the run's bytes.
	Traffic Traffic

	blobTurns turns
}

// Exported is a successful export.
type Exported struct {
	store.Hold
	// SourceError is set when the registry failed but the store already had the image whole.
	SourceError error
	// AttachmentError is set when the image is held, but maybe not with all of its attachments.
	AttachmentError error
}

// Export copies an image and its attachments. Repeating it moves only what is missing, and never
// narrows what this holder keeps of the image.
func (e *Exporter) Export(ctx context.Context, ref imageref.Ref, logins []source.Login) (Exported, error) {
	return e.ExportAs(ctx, ref, "", logins)
}

// ExportAs is Export for a tag that is to mean the given digest, wherever it points by now.
func (e *Exporter) ExportAs(ctx context.Context, ref imageref.Ref, d digest.Digest, logins []source.Login) (Exported, error) {
	wanted := ref
	if d != "" && ref.Digest == "" {
		wanted = ref.At(d)
	}
	image, err := e.Source.Resolve(ctx, wanted, logins)
	if source.Gone(err) {
		return e.adopt(ctx, ref, wanted, err)
	} else if err != nil {
		return Exported{}, err
	}
	return e.copyOrFallBack(ctx, ref, image, logins)
}

func (e *Exporter) copyOrFallBack(ctx context.Context, ref imageref.Ref, image *source.Image, logins []source.Login) (Exported, error) {
	exported, err := e.copy(ctx, ref, image)
	if source.Gone(err) && image.Mirrored { // a mirror may have only some of an image
		if whole, originErr := e.Source.ResolveAtOrigin(ctx, ref.At(image.Root.Digest), logins); originErr == nil {
			return e.copy(ctx, ref, whole)
		}
	}
	return exported, err
}

func (e *Exporter) copy(ctx context.Context, ref imageref.Ref, image *source.Image) (exported Exported, err error) {
	err = e.Store.Write(ctx, func(w *store.Writer) error {
		exported, err = e.copyWith(ctx, w, ref, image)
		return err
	})
	return exported, err
}

func (e *Exporter) copyWith(ctx context.Context, w *store.Writer, ref imageref.Ref, image *source.Image) (Exported, error) {
	done, err := image.AwaitQuota()
	if err != nil {
		return Exported{}, err
	}
	export := &imageExport{Exporter: e, writer: w, ref: ref, from: image.Repository}
	// Unless it decides which children to load, the earlier hold is read beside the blobs.
	earlier := sync.OnceValues(func() (store.Hold, error) { return e.Store.Held(ctx, ref, image.Root.Digest, e.Holder) })
	graph, err := manifest.LoadPlatforms(ctx, image.Root, e.manifests(ref, image.Repository), e.Platforms, func(child digest.Digest) bool {
		held, _ := earlier() // an error ends the export below
		return held.Digest != "" && !slices.Contains(held.Omitted, child)
	})
	if done(); err != nil {
		return Exported{}, err
	}
	attachments := &attacher{imageExport: export}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return export.blobs(groupCtx, graph) })
	group.Go(func() error {
		held, err := earlier()
		if err != nil {
			return err
		}
		return attachments.run(groupCtx, graph, held.Attachments)
	})
	if err := group.Wait(); err != nil {
		return Exported{}, err
	}
	hold, err := w.Commit(ctx, ref, store.Image{Graph: graph, Attached: attachments.attached, Public: image.Public}, e.Holder)
	return Exported{Hold: hold, AttachmentError: incomplete(attachments.failures...)}, err
}

// manifests returns a Fetch for ref's repository. It prefers stored copies, because registries count
// manifest requests against their quotas.
func (e *Exporter) manifests(ref imageref.Ref, from *source.Repository) manifest.Fetch {
	return func(ctx context.Context, d digest.Digest) (*manifest.Manifest, error) {
		if stored, err := e.Store.Manifest(ctx, ref, d); !store.Lacks(err) {
			return stored, err
		}
		return from.Manifest(ctx, d)
	}
}

// imageExport copies from one repository.
type imageExport struct {
	*Exporter
	writer *store.Writer
	ref    imageref.Ref
	from   *source.Repository
}

func (e *imageExport) blobs(ctx context.Context, graph *manifest.Graph) error {
	return eachBlob(ctx, graph.Blobs, func(ctx context.Context, blob ocispec.Descriptor) error {
		return e.orElsewhere(ctx, blob, e.exportBlob(ctx, blob))
	})
}
