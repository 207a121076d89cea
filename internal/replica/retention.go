package replica

import (
	"context"
	"log"
	"time"

	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/snapshots"
)

// Retention says when a replica lets go of what its source no longer holds.
type Retention struct {
	After time.Duration `json:"after"`
	// Keep has what the source should still hold. If it does not, it has lost it.
	Keep []ID `json:"keep,omitempty"`
}

// release drops the snapshots and releases the holds that have expired, and counts them. A prune frees the space.
func (r Retention) release(ctx context.Context, replica *store.Store, l *ledger, logger *log.Logger) (released int, _ error) {
	for _, id := range r.Keep {
		delete(l.Gone, id)
	}
	expired := map[ID]bool{}
	for id, since := range l.Gone {
		if time.Since(since) >= r.After {
			expired[id] = true
		}
	}
	if len(expired) == 0 {
		return 0, nil
	}
	listed, err := listSnapshots(ctx, replica)
	if err != nil {
		return 0, err
	}
	for id, it := range listed {
		if !expired[id] || !it.finished {
			continue
		}
		snapshot, err := snapshots.ReadRecord(ctx, replica, it.key+layout.SnapshotRecordFile)
		if store.Lacks(err) {
			continue
		} else if err != nil {
			return released, err
		}
		released++ // even a part of it is worth a prune
		if err := snapshots.Drop(ctx, replica, snapshot); err != nil {
			return released, err
		}
		logger.Printf("dropped snapshot %s, which the source has not had for %s", snapshot.Name, r.After)
	}
	holds, err := expiredHolds(ctx, replica, expired, listed)
	if err != nil {
		return released, err
	}
	for _, hold := range holds {
		logger.Printf("releasing %s %s, which %s has not held in the source for %s", hold.Reference, hold.Digest, hold.Holder, r.After)
	}
	return released + len(holds), replica.Release(ctx, holds...)
}

// expiredHolds leaves out those of the listed snapshots, which stay whole until they are dropped.
func expiredHolds(ctx context.Context, replica *store.Store, expired map[ID]bool, listed map[ID]item) (holds []store.Hold, _ error) {
	var keys []string
	err := eachHold(ctx, replica, func(hold item) {
		if expired[hold.id()] {
			keys = append(keys, hold.key)
		}
	})
	if err != nil {
		return nil, err
	}
	readable, err := store.ReadRecords(ctx, keys, replica.HoldAt)
	if err != nil && !store.Lacks(err) {
		return nil, err
	}
	for _, hold := range readable {
		if !listed[SnapshotID(hold.Holder)].finished {
			holds = append(holds, hold)
		}
	}
	return holds, nil
}
