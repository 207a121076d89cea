package transfer

import (
	"context"
	"errors"
	"fmt"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/verify"
)

// Exporter copies images into a store during one run. It is safe for concurrent use.
type Exporter struct {
	// Source is needed for all but Import.
	Source *source.Client
	Store  *store.Store
	Holder string
	// Platforms, such as "linux/arm64", select the children of an index. Empty means all.
	Platforms []string
	// Traffic counts the run's bytes.
	Traffic Traffic

	blobLocks keyedMutex
}

// Exported is the result of a successful export.
type Exported struct {
	store.Hold
	// IDs are the digests that a node may report for the image: those of its configs, and then of its manifests.
	IDs []digest.Digest
	// Missing are the children of the image's indexes that were wanted, but that neither the registry nor the store has.
	Missing []manifest.MissingChild
	// SourceError is set when the registry failed, and the image is held as the store or a mirror had it.
	SourceError error
	// AttachmentError is set when the image is held, but maybe not with all of its attachments.
	AttachmentError error
}

// Export copies an image and its attachments. Repeating it moves only what is missing, and never drops a
// platform or attachment that this holder already keeps.
func (e *Exporter) Export(ctx context.Context, ref imageref.Ref, credentials []distribution.Credential) (Exported, error) {
	return e.ExportAs(ctx, ref, "", credentials)
}

// ExportAs is like Export, but stores digest d under the tag, wherever the tag points in the registry by
// now. An empty d means the registry's current digest.
func (e *Exporter) ExportAs(ctx context.Context, ref imageref.Ref, d digest.Digest, credentials []distribution.Credential) (Exported, error) {
	wanted := ref
	if d != "" && ref.Digest == "" {
		wanted = ref.At(d)
	}
	image, err := e.Source.Resolve(ctx, wanted, credentials)
	if distribution.Gone(err) {
		return e.adopt(ctx, ref, wanted, err)
	} else if err != nil {
		return Exported{}, err
	}
	return e.copyOrFallBack(ctx, ref, image, credentials)
}

// copyOrFallBack copies a resolved image. If it was resolved at a mirror that turns out to have only part
// of it, it tries again at the original registry.
func (e *Exporter) copyOrFallBack(ctx context.Context, ref imageref.Ref, image *source.Image, credentials []distribution.Credential) (Exported, error) {
	exported, err := e.copy(ctx, ref, image)
	if !image.Mirrored || !distribution.Gone(err) && len(exported.Missing) == 0 {
		return exported, err
	}
	origin, originErr := e.Source.ResolveAtOrigin(ctx, ref.At(image.Root.Digest), credentials)
	if originErr == nil {
		var whole Exported
		if whole, originErr = e.copy(ctx, ref, origin); originErr == nil || err != nil || !distribution.Gone(originErr) {
			return whole, originErr
		}
	}
	// The export has the mirror's part, which is all that nodes can pull. Report the registry's error so that the
	// rest is tried again, unless the registry lacks it too.
	if reason := fault.ReasonOf(originErr); err == nil && reason != distribution.NotFound && reason != distribution.NodeLocal {
		exported.SourceError = originErr
	}
	return exported, err
}

func (e *Exporter) copy(ctx context.Context, ref imageref.Ref, image *source.Image) (exported Exported, err error) {
	err = e.Store.Write(ctx, func(w *store.Writer) error {
		children := &manifestKeeper{writer: w, ref: ref, from: image.Repository}
		export := &imageExport{Exporter: e, writer: w, ref: ref, from: image, origin: image}
		exported, err = export.run(ctx, children.fetch)
		children.keepAfter(ctx, err)
		return err
	})
	return exported, err
}

// adopt is the fallback for an image that its registry no longer serves. If the store already has
// it, it adds a hold for this holder. Otherwise it returns sourceError.
func (e *Exporter) adopt(ctx context.Context, ref, wanted imageref.Ref, sourceError error) (exported Exported, err error) {
	err = e.Store.Write(ctx, func(w *store.Writer) error {
		exported, err = e.adoptWith(ctx, w, ref, wanted, sourceError)
		return err
	})
	return exported, err
}

func (e *Exporter) adoptWith(ctx context.Context, w *store.Writer, ref, wanted imageref.Ref, sourceError error) (Exported, error) {
	image, err := e.findRelinked(ctx, w, wanted)
	if errors.Is(err, store.ErrNotFound) && wanted.Digest != "" {
		image, err = e.salvage(ctx, ref, wanted)
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		return Exported{}, sourceError
	case store.Lacks(err):
		return Exported{}, fmt.Errorf("%w; the stored copy is damaged too", sourceError)
	case err != nil:
		return Exported{}, err
	}
	part, err := image.For(ctx, e.Platforms)
	if err != nil {
		return Exported{}, err
	}
	if part.CheckMissing(e.Platforms) != nil {
		return Exported{}, fmt.Errorf("%w; the stored copy lacks platforms that are wanted", sourceError)
	}
	hold, err := w.Commit(ctx, ref, image, e.Holder)
	return Exported{Hold: hold, IDs: idsOf(image.Graph), Missing: part.Missing, SourceError: sourceError, AttachmentError: attachmentError(image.Damage)}, err
}

// salvage finds an image that is still stored but has no hold. It fails if this holder does have a hold,
// because that may keep more than can be salvaged and must not be replaced.
func (e *Exporter) salvage(ctx context.Context, ref, wanted imageref.Ref) (store.Image, error) {
	if held, err := e.Store.Held(ctx, ref, wanted.Digest, e.Holder); err != nil {
		return store.Image{}, err
	} else if held.Digest != "" {
		return store.Image{}, store.Damaged.Errorf("a manifest of %s is missing", wanted)
	}
	return e.Store.Salvage(ctx, wanted, e.Platforms)
}

// findRelinked is Store.Find, but first repairs broken links if that helps. It is the only repair that
// needs no registry.
func (e *Exporter) findRelinked(ctx context.Context, w *store.Writer, ref imageref.Ref) (store.Image, error) {
	image, err := e.Store.Find(ctx, ref)
	if !store.Lacks(err) && image.Damage == nil {
		return image, err
	}
	if relinked, relinkErr := verify.Relink(ctx, w, ref); relinkErr != nil {
		return store.Image{}, relinkErr
	} else if relinked {
		return e.Store.Find(ctx, ref)
	}
	return image, err
}
