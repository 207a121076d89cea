package recovery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
	"github.com/imagevault/imagevault/internal/store/internal/scan"
	"github.com/imagevault/imagevault/internal/store/snapshots"
)

// HarmlessSnapshotLossHint is HarmlessLossHint for the holds of a snapshot, whose release records do not
// depend on modification times.
const HarmlessSnapshotLossHint = "the cause may be harmless, since a forget by an earlier version looks the same"

// LostSnapshotHold is a hold that a finished snapshot should have and did not release, on an image that is
// still in the store.
type LostSnapshotHold struct {
	Snapshot snapshots.Snapshot
	// Reference names the image by digest.
	Reference imageref.Ref
}

// SnapshotName names the snapshot for messages. It includes the holder, since names need not be unique.
func (l LostSnapshotHold) SnapshotName() string {
	return fmt.Sprintf("snapshot %s (%s)", l.Snapshot.Name, l.Snapshot.Holder)
}

func (l LostSnapshotHold) hold() store.Hold {
	return store.Hold{Reference: l.Reference, Digest: l.Reference.Digest, Holder: l.Snapshot.Holder}
}

// LostSnapshotHolds checks the holds of every finished snapshot. If some records or parts are missing or
// damaged, it returns what the others show together with an error of the reason store.Damaged.
func LostSnapshotHolds(ctx context.Context, s *store.Store) ([]LostSnapshotHold, error) {
	holds, err := scan.Holds(ctx, s.Backend(), layout.HoldsPrefix)
	if err != nil {
		return nil, err
	}
	return lostSnapshotHolds(ctx, s, holds)
}

// lostSnapshotHolds needs holds that were listed before the call. A release is recorded, and a snapshot
// removed, before the holds are deleted, so in this order neither looks like a loss.
func lostSnapshotHolds(ctx context.Context, s *store.Store, holds map[string]layout.ImageID) ([]LostSnapshotHold, error) {
	keys, err := objects.Keys(ctx, s.Backend(), layout.SnapshotsPrefix, nil)
	if err != nil {
		return nil, err
	}
	stored := map[string]bool{}
	finished := map[string]bool{}
	for _, key := range keys {
		stored[key] = true
	}
	for _, key := range keys {
		// Require a record or a part: when an older version removes a snapshot, it leaves the finished mark.
		if dir := path.Dir(key) + "/"; layout.IsSnapshotJSON(key) && (stored[dir+layout.SnapshotRecordFile] || stored[dir+layout.SnapshotFinishedFile]) {
			finished[dir] = true
		}
	}
	dirs := slices.Sorted(maps.Keys(finished))
	found := make([][]LostSnapshotHold, len(dirs))
	damage := make([]error, len(dirs))
	err = objects.Parallel(ctx, len(dirs), func(ctx context.Context, i int) error {
		listed, err := listedHolds(ctx, s, dirs[i])
		found[i] = slices.DeleteFunc(listed, func(l LostSnapshotHold) bool {
			_, held := holds[l.hold().Key()]
			return held || stored[layout.SnapshotRelease(l.Snapshot.Holder, l.hold().ID())]
		})
		if store.Lacks(err) {
			damage[i] = err
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	// Check the holds again, since a snapshot may have been written after they were listed.
	suspects := slices.Concat(found...)
	var wanted []string
	for _, l := range suspects {
		wanted = append(wanted, l.hold().Key(), layout.ManifestLink(l.Reference, l.Reference.Digest))
	}
	present, err := objects.Sizes(ctx, s.Backend(), wanted)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(suspects, func(l LostSnapshotHold) bool {
		_, held := present[l.hold().Key()]
		_, linked := present[layout.ManifestLink(l.Reference, l.Reference.Digest)]
		return held || !linked
	}), errors.Join(damage...)
}

// listedHolds returns the holds that the snapshot in dir should have, as far as its parts can be read.
func listedHolds(ctx context.Context, s *store.Store, dir string) (listed []LostSnapshotHold, damage error) {
	snapshot, err := snapshots.ReadRecord(ctx, s, dir+layout.SnapshotRecordFile)
	if errors.Is(err, store.ErrNotFound) {
		holder, err := objects.Read(ctx, s.Backend(), dir+layout.SnapshotFinishedFile)
		if err != nil {
			return nil, ignoreNotFound(err)
		}
		return nil, backend.Errorf(store.Damaged, "%s/%s, the record of the finished snapshot %q, is missing", s.Backend(), dir+layout.SnapshotRecordFile, holder)
	} else if err != nil {
		return nil, err
	}
	seen := map[imageref.Ref]bool{}
	for n := range snapshot.Parts {
		images, err := snapshots.ReadPart(ctx, s, snapshot, n)
		if err != nil && !store.Lacks(err) {
			return nil, err
		}
		damage = errors.Join(damage, err)
		for _, image := range images {
			for _, ref := range image.Held() {
				if !seen[ref] {
					seen[ref] = true
					listed = append(listed, LostSnapshotHold{snapshot, ref})
				}
			}
		}
	}
	if damage != nil {
		if _, err := s.Backend().Size(ctx, dir+layout.SnapshotRecordFile); err != nil {
			return nil, ignoreNotFound(err)
		}
	}
	return listed, damage
}

// ignoreNotFound drops the error for a snapshot that was removed while it was being read.
func ignoreNotFound(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

// SnapshotLosses returns the lost holds of snapshots whose images would lose a manifest if the given
// manifest links were deleted. It ignores damaged snapshots, since their holds still keep their images.
func (a *Audit) SnapshotLosses(ctx context.Context, unlinked map[string]bool) ([]LostSnapshotHold, error) {
	lost, err := lostSnapshotHolds(ctx, a.store, a.holds)
	if err != nil && !store.Lacks(err) {
		return nil, err
	}
	var losses []LostSnapshotHold
	affected := map[imageref.Ref]bool{}
	for _, l := range lost {
		if _, known := affected[l.Reference]; !known {
			descendants, err := a.store.Descendants(ctx, l.Reference)
			if err != nil {
				return nil, err
			}
			for d := range descendants.Manifests {
				affected[l.Reference] = affected[l.Reference] || unlinked[layout.ManifestLink(l.Reference, d)]
			}
		}
		if affected[l.Reference] {
			losses = append(losses, l)
		}
	}
	return losses, nil
}
