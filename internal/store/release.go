package store

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
	"github.com/imagevault/imagevault/internal/store/internal/scan"
)

// Release deletes holds. It is no error if they are gone already. It frees no space: a prune does.
func (s *Store) Release(ctx context.Context, holds ...Hold) error {
	keys := map[string]layout.ImageID{}
	for _, hold := range holds {
		keys[hold.Key()] = hold.ID()
	}
	records, err := snapshotReleases(ctx, s.backend, holds)
	if err != nil {
		return err
	}
	putRecords := func() error {
		return objects.Parallel(ctx, len(records), func(ctx context.Context, i int) error { return s.backend.Put(ctx, records[i], nil) })
	}
	recordErr := putRecords()
	if err := objects.IgnoreFull(recordErr); err != nil {
		return err
	}
	if err := release(ctx, s.backend, keys); err != nil || recordErr == nil {
		return err
	}
	return objects.IgnoreFull(putRecords()) // the store was full, and the deletions may have made room
}

// ReleaseHolder deletes all holds of one holder, even the damaged ones. If the holder is a snapshot,
// use snapshots.Drop, which removes the snapshot first.
func (s *Store) ReleaseHolder(ctx context.Context, holder string) error {
	keys, err := scan.Holds(ctx, s.backend, layout.HoldsPrefix)
	if err != nil {
		return err
	}
	own := layout.HeldBy(holder)
	maps.DeleteFunc(keys, func(key string, _ layout.ImageID) bool { return !own(key) })
	return release(ctx, s.backend, keys)
}

// release deletes the holds with the given keys. Where an image loses its last hold, it leaves a release
// mark: an empty object that tells a released image from one whose hold was lost.
//
// It writes the marks before it deletes, so that an interruption leaves nothing that looks lost. It checks
// them again afterwards, because another holder may have released the same image meanwhile, a prune may
// have deleted the mark, or the store may have had no room for it.
func release(ctx context.Context, b backend.Backend, holds map[string]layout.ImageID) error {
	var marks []string
	for _, id := range holds {
		marks = append(marks, id.ReleaseMarks()...)
	}
	putMark := func(ctx context.Context, mark string) error { return objects.IgnoreFull(b.Put(ctx, mark, nil)) }
	if err := scan.EachUnheld(ctx, b, marks, holds, putMark); err != nil {
		return err
	}
	if err := objects.Delete(ctx, b, slices.Collect(maps.Keys(holds))); err != nil {
		return err
	}
	return scan.EachUnheld(ctx, b, marks, nil, func(ctx context.Context, mark string) error {
		if size, err := b.Size(ctx, mark); err == nil && size == 0 || err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		return putMark(ctx, mark)
	})
}

// snapshotReleases returns a key for each of the holds that belongs to a finished snapshot, to record its
// release. Release marks cannot do that: they do not name the holder, and a prune deletes them.
func snapshotReleases(ctx context.Context, b backend.Backend, holds []Hold) (keys []string, _ error) {
	records := map[string]bool{}
	for _, hold := range holds {
		records[layout.SnapshotRecord(hold.Holder)] = true
	}
	present, err := objects.Sizes(ctx, b, slices.Collect(maps.Keys(records)))
	for _, hold := range holds {
		if _, finished := present[layout.SnapshotRecord(hold.Holder)]; finished {
			keys = append(keys, layout.SnapshotRelease(hold.Holder, hold.ID()))
		}
	}
	return keys, err
}
