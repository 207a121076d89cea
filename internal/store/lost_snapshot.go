package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/imagevault/imagevault/internal/imageref"
)

// HarmlessForSnapshot is HarmlessLoss for the holds of a snapshot, whose releases do not depend on times.
const HarmlessForSnapshot = "the cause may be harmless, since a forget by an earlier version looks the same"

// LostSnapshotHold is a hold that a finished snapshot lacks and did not release, on an image that is
// still in the store.
type LostSnapshotHold struct {
	Snapshot Snapshot
	// Reference names the image by digest.
	Reference imageref.Ref
}

// SnapshotName tells the snapshot from its namesakes.
func (l LostSnapshotHold) SnapshotName() string {
	return fmt.Sprintf("snapshot %s (%s)", l.Snapshot.Name, l.Snapshot.Holder)
}

func (l LostSnapshotHold) hold() Hold {
	return Hold{Reference: l.Reference, Digest: l.Reference.Digest, Holder: l.Snapshot.Holder}
}

// LostSnapshotHolds reads every finished snapshot. If records or parts are missing or damaged, it returns
// what the others show together with an error of the reason Damaged.
func LostSnapshotHolds(ctx context.Context, s *Store) ([]LostSnapshotHold, error) {
	holds, err := listHoldKeys(ctx, s.backend, holdsPrefix)
	if err != nil {
		return nil, err
	}
	return lostSnapshotHolds(ctx, s, holds)
}

// lostSnapshotHolds takes holds that were listed earlier, because a release is recorded, and a dropped
// snapshot removed, before the holds go.
func lostSnapshotHolds(ctx context.Context, s *Store, holds map[string]imageID) ([]LostSnapshotHold, error) {
	keys, err := s.keysWhere(ctx, snapshotsPrefix, anyKey)
	if err != nil {
		return nil, err
	}
	stored, finished := map[string]bool{}, map[string]bool{}
	for _, key := range keys {
		stored[key] = true
	}
	for _, key := range keys {
		// An earlier version leaves the finished mark behind when it removes a snapshot, but no part.
		if dir := path.Dir(key) + "/"; snapshotKeyShape.MatchString(key) && (stored[dir+snapshotFile] || stored[dir+finishedFile]) {
			finished[dir] = true
		}
	}
	dirs := slices.Sorted(maps.Keys(finished))
	found, damage := make([][]LostSnapshotHold, len(dirs)), make([]error, len(dirs))
	err = inParallel(ctx, len(dirs), func(ctx context.Context, i int) error {
		listed, err := listedHolds(ctx, s, dirs[i])
		found[i] = slices.DeleteFunc(listed, func(l LostSnapshotHold) bool {
			_, held := holds[holdKey(l.hold())]
			return held || stored[l.Snapshot.releaseKey(l.hold().imageID())]
		})
		if Lacks(err) {
			damage[i], err = err, nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	// A snapshot may have been written since the holds were listed.
	suspects := slices.Concat(found...)
	var wanted []string
	for _, l := range suspects {
		wanted = append(wanted, holdKey(l.hold()), revisionKey(l.Reference, l.Reference.Digest))
	}
	present, err := sizesOf(ctx, s.backend, wanted)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(suspects, func(l LostSnapshotHold) bool {
		_, held := present[holdKey(l.hold())]
		_, linked := present[revisionKey(l.Reference, l.Reference.Digest)]
		return held || !linked
	}), errors.Join(damage...)
}

// listedHolds returns each hold that the readable parts of a finished snapshot call for, once.
func listedHolds(ctx context.Context, s *Store, dir string) (listed []LostSnapshotHold, damage error) {
	snapshot, err := s.readSnapshot(ctx, dir+snapshotFile)
	if errors.Is(err, ErrNotFound) {
		holder, err := read(ctx, s.backend, dir+finishedFile)
		if err != nil {
			return nil, unlessRemoved(err)
		}
		return nil, failure(Damaged, "%s/%s, the record of the finished snapshot %q, is missing", s.backend, dir+snapshotFile, holder)
	} else if err != nil {
		return nil, err
	}
	seen := map[imageref.Ref]bool{}
	for n := range snapshot.Parts {
		images, _, err := readSnapshotPart(ctx, s.backend, snapshot, n)
		if err != nil && !Lacks(err) {
			return nil, err
		}
		damage = errors.Join(damage, err)
		for _, image := range images {
			for _, ref := range image.Held() {
				if !seen[ref] {
					seen[ref], listed = true, append(listed, LostSnapshotHold{snapshot, ref})
				}
			}
		}
	}
	if damage != nil {
		if _, err := s.backend.Size(ctx, dir+snapshotFile); err != nil {
			return nil, unlessRemoved(err)
		}
	}
	return listed, damage
}

// unlessRemoved passes over a snapshot that was removed while it was being read.
func unlessRemoved(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// findListed notes the images that the prune would take from snapshots, wholly or in part. A damaged
// snapshot does not stop a prune, since its holds keep its images.
func (g *Garbage) findListed(ctx context.Context, s *Store) error {
	lost, err := lostSnapshotHolds(ctx, s, g.audit.holds)
	if err != nil && !Lacks(err) {
		return err
	}
	unlinked := g.unlinked()
	harmed := map[imageref.Ref]bool{}
	for _, l := range lost {
		if _, known := harmed[l.Reference]; !known {
			named, err := s.NamedBy(ctx, l.Reference)
			if err != nil {
				return err
			}
			for d := range named.Manifests {
				harmed[l.Reference] = harmed[l.Reference] || unlinked[revisionKey(l.Reference, d)]
			}
		}
		if harmed[l.Reference] {
			g.Listed = append(g.Listed, l)
		}
	}
	return nil
}

// snapshotReleases returns the keys that record the release of those holds that belong to finished
// snapshots. Release marks cannot: they say nothing of holders, and a prune clears them.
func snapshotReleases(ctx context.Context, backend Backend, holds []Hold) (keys []string, _ error) {
	records := map[string]bool{}
	for _, hold := range holds {
		records[Snapshot{Holder: hold.Holder}.prefix()+snapshotFile] = true
	}
	present, err := sizesOf(ctx, backend, slices.Collect(maps.Keys(records)))
	for _, hold := range holds {
		snapshot := Snapshot{Holder: hold.Holder}
		if _, finished := present[snapshot.prefix()+snapshotFile]; finished {
			keys = append(keys, snapshot.releaseKey(hold.imageID()))
		}
	}
	return keys, err
}
