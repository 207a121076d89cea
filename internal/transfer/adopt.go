package transfer

import (
	"context"
	"errors"
	"fmt"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/verify"
)

// adopt adds this holder to an image that the store has whole, when its source is gone.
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
	case len(e.Platforms) > 0 && !image.Covers(ctx, e.Platforms): // asked for all, some are better than none
		return Exported{}, fmt.Errorf("%w; the stored copy lacks platforms that are wanted", sourceError)
	}
	hold, err := w.Commit(ctx, ref, image, e.Holder)
	return Exported{Hold: hold, SourceError: sourceError, AttachmentError: incomplete(image.Damage)}, err
}

// salvage takes back an image that has lost its hold. It must not replace one that is still there,
// which may keep more than can be salvaged.
func (e *Exporter) salvage(ctx context.Context, ref, wanted imageref.Ref) (store.Image, error) {
	if held, err := e.Store.Held(ctx, ref, wanted.Digest, e.Holder); err != nil {
		return store.Image{}, err
	} else if held.Digest != "" {
		return store.Image{}, store.Damaged.Errorf("a manifest of %s is missing", wanted)
	}
	return e.Store.Salvage(ctx, wanted, e.Platforms)
}

// findRelinked is Find after the only repair that needs no source.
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
