package transfer

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
)

// Copier brings one store up to date with another during one run. It is safe for concurrent use.
type Copier struct {
	From, To *store.Store
	// Traffic counts the run's bytes.
	Traffic Traffic

	blobs, repositories turns
	// found has a func() error for each image of a snapshot, which looks for it in the target once.
	found sync.Map
}

// Copied is a reference in the target.
type Copied struct {
	// Digest is what the reference means there.
	Digest digest.Digest
	// Overtaken says that the target keeps another digest for the tag, because it has a newer hold.
	Overtaken bool
}

// Copy brings over every hold on a reference, with all that it keeps.
func (c *Copier) Copy(ctx context.Context, ref imageref.Ref) (Copied, error) {
	holds, err := c.From.HoldsOn(ctx, ref)
	if err != nil {
		return Copied{}, err
	} else if len(holds) == 0 {
		return Copied{}, store.ErrNotFound
	}
	inTarget, err := c.To.HoldsOn(ctx, ref)
	if err != nil {
		return Copied{}, err
	}
	copied := Copied{Digest: holds[0].Digest}
	if len(inTarget) > 0 && newest(inTarget).Time.After(newest(holds).Time) {
		copied = Copied{Digest: inTarget[0].Digest, Overtaken: inTarget[0].Digest != holds[0].Digest}
	}
	var failures error
	for i, hold := range holds {
		err := c.To.Write(ctx, func(w *store.Writer) error { return c.copyHold(ctx, w, hold, hold.Digest == copied.Digest) })
		// With only its earlier digests in the target, a tag would silently mean one of them.
		if i == 0 && err != nil && !errors.As(err, new(lostAttachments)) {
			return Copied{}, err
		}
		failures = errors.Join(failures, err)
	}
	return copied, failures
}

func newest(holds []store.Hold) store.Hold {
	return slices.MaxFunc(holds, func(a, b store.Hold) int { return a.Time.Compare(b.Time) })
}

// lostAttachments is the error of a hold that arrived nevertheless.
type lostAttachments struct{ error }

func (l lostAttachments) Unwrap() error { return l.error }

func (c *Copier) copyHold(ctx context.Context, w *store.Writer, hold store.Hold, setTag bool) error {
	incoming, err := w.Receive(ctx, c.From, hold, func(ctx context.Context, blobs []ocispec.Descriptor) error {
		return eachBlob(ctx, blobs, func(ctx context.Context, blob ocispec.Descriptor) error {
			return c.copyBlob(ctx, w, hold.Reference, blob)
		})
	})
	if err != nil {
		return err
	}
	// References of one repository share the tags of their signatures.
	done, err := c.repositories.take(ctx, hold.Reference.Repository())
	if err != nil {
		return err
	}
	defer done()
	if len(incoming.Attached) == 0 {
		done() // it writes none of those
	}
	if err := incoming.Commit(ctx, setTag); err != nil {
		return err
	}
	if incoming.Damage != nil {
		return lostAttachments{incomplete(incoming.Damage)}
	}
	return nil
}

func (c *Copier) copyBlob(ctx context.Context, w *store.Writer, ref imageref.Ref, blob ocispec.Descriptor) error {
	if err := c.storeBlob(ctx, w, blob); err != nil {
		return err
	}
	if linked, err := c.To.Linked(ctx, ref, blob.Digest); err != nil || linked {
		return err
	}
	return w.Link(ctx, ref, blob.Digest)
}

// storeBlob has images that share a blob wait for the first, and then look for themselves.
func (c *Copier) storeBlob(ctx context.Context, w *store.Writer, blob ocispec.Descriptor) error {
	done, err := c.blobs.take(ctx, blob.Digest.String())
	if err != nil {
		return err
	}
	defer done()
	if stored, err := c.To.HasBlob(ctx, blob); err != nil {
		return err
	} else if stored {
		c.Traffic.saved.Add(blob.Size)
		return nil
	}
	body, err := c.Traffic.open(ctx, c.From, blob)
	if err != nil {
		return err
	}
	defer body.Close()
	return w.PutBlob(ctx, blob, body)
}
