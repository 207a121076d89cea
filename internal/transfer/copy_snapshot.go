package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/snapshots"
)

// ErrImagesNotCopied says that a snapshot was left out because the target could not restore it.
var ErrImagesNotCopied = errors.New("the target lacks images of it, or its holds on them")

// CopySnapshot brings over a snapshot whose holds have been copied. It returns the number of its
// archives that neither store has.
func (c *Copier) CopySnapshot(ctx context.Context, snapshot snapshots.Snapshot) (missingArchives int, _ error) {
	stored, err := snapshots.Load(ctx, c.From, snapshot)
	if err != nil {
		return 0, err
	}
	failures := make([]error, len(stored.Images))
	Each(ctx, stored.Images, func(i int, image snapshots.Image) {
		for _, ref := range image.Held() {
			failures[i] = cmp.Or(failures[i], c.checkHeld(ctx, ref, snapshot.Holder))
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

// checkHeld asks for the snapshot's own hold, since any other may be released while it is listed.
func (c *Copier) checkHeld(ctx context.Context, ref imageref.Ref, holder string) error {
	if hold, err := c.To.Held(ctx, ref, ref.Digest, holder); err != nil {
		return err
	} else if hold.Digest == "" {
		return store.ErrNotFound
	}
	find, _ := c.found.LoadOrStore(ref, sync.OnceValue(func() error {
		_, err := c.To.Find(ctx, ref)
		return err
	}))
	return find.(func() error)()
}
