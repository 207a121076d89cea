package store

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
)

// snapshotHolderPrefix starts the name of every holder that is a snapshot.
const snapshotHolderPrefix = "snapshot/"

// maxWriteDelay is how far a hold's time may be from its object's, for the hold to count as an original.
const maxWriteDelay = time.Minute

// NewSnapshotIndex is NewHoldIndex for taking the snapshot that has the given holder. Each snapshot keeps
// all that the holds before it kept, so of the earlier snapshots' holds on an image, Find reads only the last.
func (s *Store) NewSnapshotIndex(holder string) *HoldIndex {
	return &HoldIndex{store: s, snapshot: holder}
}

// sinceLastSnapshot returns the readable holds on ref's digest, without those that the last snapshot's
// stands for. It stands for none if it is damaged, or was written by a copy or a recovery.
func (x *HoldIndex) sinceLastSnapshot(ctx context.Context, ref imageref.Ref) ([]Hold, error) {
	listing, err := x.listing(ctx, ref)
	if err != nil {
		return nil, err
	}
	listed := listing.named(ref)
	// The snapshot's own hold is about to be replaced, so it is read even if it is newer than the listing.
	own := layout.Hold(ref, ref.Digest, x.snapshot)
	isOther := func(hold listedHold) bool { return hold.key != own }
	isEarlier := func(hold listedHold) bool {
		return isOther(hold) && strings.HasPrefix(hold.holder, snapshotHolderPrefix)
	}
	var known []Hold
	wanted := isOther
	if i := slices.IndexFunc(listed, isEarlier); i >= 0 {
		last, err := readHold(ctx, x.store.backend, listed[i].key)
		if ignoreDamage(err) != nil {
			return nil, err
		}
		if err == nil && listed[i].written.Sub(last.Time).Abs() <= maxWriteDelay {
			known = []Hold{last}
			wanted = func(hold listedHold) bool { return isOther(hold) && !isEarlier(hold) }
		}
	}
	holds, err := readHoldsAt(ctx, x.store.backend, append(keysOf(listed, wanted), own))
	return append(holds, known...), err
}
