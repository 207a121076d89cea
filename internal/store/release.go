package store

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"

	"github.com/imagevault/imagevault/internal/fault"
)

// A release mark is an empty object which says that the last hold on a manifest, or on one digest of
// a tag, was released and not lost. Marks share one directory, so they need no space on a full disk.
const releasedPrefix = "imagevault/released/"

func (id imageID) manifestMark() string {
	return releasedPrefix + id.repositoryHash + "-" + digestName(id.digest)
}

func (id imageID) referenceMark() string {
	return releasedPrefix + id.repositoryHash + "-" + id.referenceHash + "-" + digestName(id.digest)
}

func (id imageID) marks() []string { return []string{id.manifestMark(), id.referenceMark()} }

// Release gives up holds, whether or not they still exist. It frees nothing: Prune does.
func (s *Store) Release(ctx context.Context, holds ...Hold) error {
	keys := map[string]imageID{}
	for _, hold := range holds {
		keys[holdKey(hold)] = hold.imageID()
	}
	records, err := snapshotReleases(ctx, s.backend, holds)
	if err != nil {
		return err
	}
	record := func() error {
		return inParallel(ctx, len(records), func(ctx context.Context, i int) error { return s.backend.Put(ctx, records[i], nil) })
	}
	unrecorded := record()
	if err := unlessFull(unrecorded); err != nil {
		return err
	}
	if err := release(ctx, s.backend, keys); err != nil || unrecorded == nil {
		return err
	}
	return unlessFull(record()) // the deletions may have made room
}

// ReleaseHolder gives up all of one holder's holds, even those that cannot be read. A holder's snapshot
// must be removed first.
func (s *Store) ReleaseHolder(ctx context.Context, holder string) error {
	keys, err := listHoldKeys(ctx, s.backend, holdsPrefix)
	if err != nil {
		return err
	}
	name := escapeHolder(holder) + ".json"
	maps.DeleteFunc(keys, func(key string, _ imageID) bool { return path.Base(key) != name })
	return release(ctx, s.backend, keys)
}

// release marks before it deletes, so that an interruption leaves nothing that looks lost. It marks
// again afterwards, because another holder may have released the same image meanwhile, a prune may
// have cleared the mark, or the store may have had no room for it.
func release(ctx context.Context, backend Backend, holds map[string]imageID) error {
	var marks []string
	for _, id := range holds {
		marks = append(marks, id.marks()...)
	}
	put := func(ctx context.Context, mark string) error { return unlessFull(backend.Put(ctx, mark, nil)) }
	if err := eachUnheld(ctx, backend, marks, holds, put); err != nil {
		return err
	}
	keys := slices.Collect(maps.Keys(holds))
	if err := inParallel(ctx, len(keys), func(ctx context.Context, i int) error { return backend.Delete(ctx, keys[i]) }); err != nil {
		return err
	}
	return eachUnheld(ctx, backend, marks, nil, func(ctx context.Context, mark string) error {
		if size, err := backend.Size(ctx, mark); err == nil && size == 0 || err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		return put(ctx, mark)
	})
}

// eachUnheld visits the marks whose manifest or reference has no hold, other than those that are leaving.
func eachUnheld(ctx context.Context, backend Backend, marks []string, leaving map[string]imageID, visit func(context.Context, string) error) error {
	byRepository := map[string]map[string]bool{}
	for _, mark := range marks {
		hash := mark[len(releasedPrefix):][:40]
		if byRepository[hash] == nil {
			byRepository[hash] = map[string]bool{}
		}
		byRepository[hash][mark] = true
	}
	hashes := slices.Collect(maps.Keys(byRepository))
	unheld := make([][]string, len(hashes))
	err := inParallel(ctx, len(hashes), func(ctx context.Context, i int) error {
		holds, err := listHoldKeys(ctx, backend, holdsPrefix+hashes[i]+"/")
		candidates := byRepository[hashes[i]]
		for key, id := range holds {
			if _, leaves := leaving[key]; !leaves {
				delete(candidates, id.manifestMark())
				delete(candidates, id.referenceMark())
			}
		}
		unheld[i] = slices.Collect(maps.Keys(candidates))
		return err
	})
	if err != nil {
		return err
	}
	all := slices.Concat(unheld...)
	return inParallel(ctx, len(all), func(ctx context.Context, i int) error { return visit(ctx, all[i]) })
}

// unlessFull lets a deletion go on without its mark, since deleting is the way to make room.
func unlessFull(err error) error {
	if fault.ReasonOf(err) == Full {
		return nil
	}
	return err
}
