package store

import (
	"context"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
)

// Link makes a stored blob part of ref's repository. The caller must have proved that the repository
// has the blob at its source, since the link lets the repository's users read it.
func (w *Writer) Link(ctx context.Context, ref imageref.Ref, d digest.Digest) error {
	if err := w.store.backend.Put(ctx, layout.BlobLink(ref, d), []byte(d)); err != nil {
		return err
	}
	w.store.recent.add(w.seenLink(ref, d))
	return nil
}

// HasOrigin reports whether ref's host has ever delivered the right bytes of a blob.
func (w *Writer) HasOrigin(ctx context.Context, ref imageref.Ref, d digest.Digest) (bool, error) {
	key := layout.Origin(ref, d)
	if _, recorded := w.store.origins.Load(key); recorded {
		return true, nil
	}
	return objects.Equal(ctx, w.store.backend, key, []byte(d))
}

// RecordOrigin records that ref's host has delivered the right bytes of a blob.
func (w *Writer) RecordOrigin(ctx context.Context, ref imageref.Ref, d digest.Digest) error {
	key := layout.Origin(ref, d)
	if err := w.store.backend.Put(ctx, key, []byte(d)); err != nil {
		return err
	}
	w.store.origins.Store(key, nil)
	return nil
}
