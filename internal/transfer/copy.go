package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/snapshots"
)

// Copier brings one store up to date with another during one run. It is safe for concurrent use.
type Copier struct {
	From, To *store.Store
	// Traffic counts the run's bytes.
	Traffic Traffic

	blobLocks, repositoryLocks keyedMutex
	// found maps each image of a snapshot to a func() error that looks for it in the target, only once.
	found sync.Map
}

// Copied is the result of copying a reference.
type Copied struct {
	// Digest is what the reference resolves to in the target.
	Digest digest.Digest
	// Overtaken is true if the target keeps another digest for the tag, because it has a newer hold.
	Overtaken bool
}

// Copy copies every hold on a reference, with everything that it keeps.
func (c *Copier) Copy(ctx context.Context, ref imageref.Ref) (Copied, error) {
	return c.copyReference(ctx, ref, func(store.Hold) bool { return true })
}

// CopyHolds is like Copy for some of the holds on one reference. Of the others it copies only the one that the
// reference's tag points to.
func (c *Copier) CopyHolds(ctx context.Context, holds []store.Hold) (failures error) {
	if ref := holds[0].Reference; ref.Digest == "" {
		_, err := c.copyReference(ctx, ref, func(hold store.Hold) bool {
			return slices.ContainsFunc(holds, func(wanted store.Hold) bool { return wanted.Key() == hold.Key() })
		})
		return err
	}
	for _, hold := range holds {
		failures = errors.Join(failures, c.CopyHold(ctx, hold))
	}
	return failures
}

// CopyHold copies one hold with everything that it keeps, and leaves its reference's tag alone.
func (c *Copier) CopyHold(ctx context.Context, hold store.Hold) error {
	return c.To.Write(ctx, func(w *store.Writer) error { return c.copyHold(ctx, w, hold, false) })
}

func (c *Copier) copyReference(ctx context.Context, ref imageref.Ref, wanted func(store.Hold) bool) (Copied, error) {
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
		if i > 0 && !wanted(hold) {
			continue
		}
		err := c.To.Write(ctx, func(w *store.Writer) error { return c.copyHold(ctx, w, hold, hold.Digest == copied.Digest) })
		// Stop if the current digest failed. With only earlier ones, the tag would silently resolve to one of them.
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

// lostAttachments is the error for a hold that was copied without some of its attachments.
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
	// Commit one reference of a repository at a time, because they share the tags of their signatures.
	unlock, err := c.repositoryLocks.lock(ctx, hold.Reference.Repository())
	if err != nil {
		return err
	}
	defer unlock()
	if len(incoming.Attached) == 0 {
		unlock() // this commit writes no such tag
	}
	if err := incoming.Commit(ctx, setTag); err != nil {
		return err
	}
	if incoming.Damage != nil {
		return lostAttachments{attachmentError(incoming.Damage)}
	}
	return nil
}

func (c *Copier) copyBlob(ctx context.Context, w *store.Writer, ref imageref.Ref, blob ocispec.Descriptor) error {
	if err := c.storeBlob(ctx, w, blob); err != nil {
		return err
	}
	if linked, err := w.Linked(ctx, ref, blob.Digest); err != nil || linked {
		return err
	}
	return w.Link(ctx, ref, blob.Digest)
}

// storeBlob copies a blob unless the target has it. Images that share the blob wait for the first, and
// then check for themselves.
func (c *Copier) storeBlob(ctx context.Context, w *store.Writer, blob ocispec.Descriptor) error {
	unlock, err := c.blobLocks.lock(ctx, blob.Digest.String())
	if err != nil {
		return err
	}
	defer unlock()
	if stored, err := w.HasBlob(ctx, blob); err != nil {
		return err
	} else if stored {
		c.Traffic.skipped.Add(blob.Size)
		return nil
	}
	body, err := c.Traffic.open(ctx, c.From, blob)
	if err != nil {
		return err
	}
	defer body.Close()
	return w.PutBlob(ctx, blob, body)
}

// ErrImagesNotCopied means that a snapshot was skipped because it could not be restored from the target.
var ErrImagesNotCopied = errors.New("the target lacks images of it, or its holds on them")

// CopySnapshot copies a snapshot whose holds have already been copied. It returns how many of its archives
// neither store has.
func (c *Copier) CopySnapshot(ctx context.Context, snapshot snapshots.Snapshot) (missingArchives int, _ error) {
	stored, err := snapshots.Load(ctx, c.From, snapshot)
	if err != nil {
		return 0, err
	}
	index := c.To.NewHoldIndex()
	failures := make([]error, len(stored.Images))
	Each(ctx, stored.Images, func(i int, image snapshots.Image) {
		for _, ref := range image.Held() {
			failures[i] = cmp.Or(failures[i], c.checkHeld(ctx, index, ref, snapshot.Holder))
		}
	})
	var lacking []imageref.Ref
	for i, err := range failures {
		if store.Lacks(err) {
			lacking = append(lacking, stored.Images[i].Reference)
		} else if err != nil {
			return 0, err
		}
	}
	if err := ctx.Err(); err != nil { // not every image was checked
		return 0, err
	}
	if len(lacking) > 0 {
		return 0, fmt.Errorf("%w (%d of %d, such as %s)", ErrImagesNotCopied, len(lacking), len(stored.Images), lacking[0])
	}
	return stored.CopyTo(ctx, c.To)
}

// checkHeld checks that the target has the image under the snapshot's own hold. Another holder's would not
// do, since it can be released while the snapshot exists.
func (c *Copier) checkHeld(ctx context.Context, index *store.HoldIndex, ref imageref.Ref, holder string) error {
	if hold, err := c.To.Held(ctx, ref, ref.Digest, holder); err != nil {
		return err
	} else if hold.Digest == "" {
		return store.ErrNotFound
	}
	find, _ := c.found.LoadOrStore(ref, sync.OnceValue(func() error {
		_, err := index.Find(ctx, ref)
		return err
	}))
	return find.(func() error)()
}
