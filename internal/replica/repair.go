package replica

import (
	"cmp"
	"context"
	"fmt"

	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/transfer"
)

// RepairHold copies back from a replica what a store lacks, or has marked as damaged, of one hold. It needs only the
// hold's reference, digest and holder, and moves no tag.
func RepairHold(ctx context.Context, back *transfer.Copier, damaged store.Hold) error {
	hold, err := back.From.HoldAt(ctx, damaged.Key())
	if err == nil {
		err = back.CopyHold(ctx, hold)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", damaged.Reference, err)
	}
	return nil
}

// RepairSnapshot does the same for the images and records of a holder's snapshot. It goes on past an image that fails.
func RepairSnapshot(ctx context.Context, back *transfer.Copier, holder string) error {
	snapshot, err := snapshots.ReadRecord(ctx, back.From, layout.SnapshotRecord(holder))
	if err != nil {
		return fmt.Errorf("%s: %w", holder, err)
	}
	stored, err := snapshots.Load(ctx, back.From, snapshot)
	if err != nil {
		return err
	}
	failures := make([]error, len(stored.Images))
	transfer.Each(ctx, stored.Images, func(i int, image snapshots.Image) {
		for _, ref := range image.Held() {
			hold := store.Hold{Reference: ref, Digest: ref.Digest, Holder: holder}
			_, err := back.To.Backend().Size(ctx, layout.SnapshotRelease(holder, hold.ID()))
			if store.Lacks(err) { // or else the snapshot has given the image up
				err = RepairHold(ctx, back, hold)
			}
			failures[i] = cmp.Or(failures[i], err)
		}
	})
	if err := cmp.Or(ctx.Err(), cmp.Or(failures...)); err != nil {
		return err
	}
	_, err = stored.CopyTo(ctx, back.To)
	return err
}
