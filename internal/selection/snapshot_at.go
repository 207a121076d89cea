package selection

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/snapshots"
)

// timeSearch finds the snapshot that shows a namespace, or a whole cluster, as it was at some time.
type timeSearch struct {
	SnapshotQuery
	store *store.Store
}

// snapshotAt returns the last snapshot that was taken at or before q.At, and tells notes which one that is. It fails if
// that could mean several. A partial snapshot counts, since an earlier complete one does not show what ran at the time.
func snapshotAt(ctx context.Context, s *store.Store, q SnapshotQuery, notes io.Writer) (snapshots.Snapshot, error) {
	all, damage := snapshots.List(ctx, s)
	if damage != nil {
		return snapshots.Snapshot{}, fmt.Errorf("cannot tell which snapshot was the last, so give --snapshot a holder from imagevault list --snapshots: %w", damage)
	}
	search := timeSearch{q, s}
	candidates, err := search.candidates(ctx, all)
	if err != nil {
		return snapshots.Snapshot{}, err
	}
	finalists, err := search.finalists(ctx, candidates)
	switch {
	case err != nil:
		return snapshots.Snapshot{}, err
	case len(finalists) == 0:
		return snapshots.Snapshot{}, search.explainNone(all)
	case len(finalists) > 1:
		return snapshots.Snapshot{}, fmt.Errorf("the store has snapshots of several clusters, or of different parts of one; give --snapshot one of:%s", describeAll(finalists))
	}
	chosen := finalists[0]
	fmt.Fprintf(notes, "using snapshot %s\n", describe(chosen))
	complete := slices.IndexFunc(candidates, func(other snapshots.Snapshot) bool {
		return search.seriesOf(other) == search.seriesOf(chosen) && other.CompleteIn(q.Namespace)
	})
	if complete >= 0 && !chosen.CompleteIn(q.Namespace) {
		fmt.Fprintf(notes, "the last complete snapshot before it is %s\n", describe(candidates[complete]))
	}
	return chosen, nil
}

// candidates returns the snapshots up to the time that covered the namespace, newest first.
func (t timeSearch) candidates(ctx context.Context, all []snapshots.Snapshot) (candidates []snapshots.Snapshot, err error) {
	for _, snapshot := range slices.Backward(all) {
		if snapshot.Time.After(t.At) {
			continue
		}
		covers := t.Namespace == "" || snapshot.Scope != nil && snapshot.Scope.Covers(t.Namespace)
		if !covers && snapshot.Scope == nil {
			if covers, err = t.hasNamespace(ctx, snapshot); err != nil { // an earlier version's: only its images can tell
				return nil, err
			}
		}
		if covers {
			candidates = append(candidates, snapshot)
		}
	}
	return candidates, nil
}

// series is a group of snapshots in which each takes over from the one before.
type series struct{ cluster, narrowedBy string }

// seriesOf puts a cluster's snapshots of all that was asked for into one series. Narrower ones form a series for each
// schedule or scope.
func (t timeSearch) seriesOf(snapshot snapshots.Snapshot) series {
	key := series{cluster: snapshot.Cluster()}
	if scope := snapshot.Scope; scope != nil && (len(scope.Includes) > 0 || t.Namespace == "" && len(scope.Namespaces) > 0) {
		key.narrowedBy = cmp.Or(snapshot.Schedule, scope.String())
	}
	return key
}

// finalists returns the snapshots that have an equal claim to be the answer, which is the last of each series. Narrower
// series count only if their cluster has no other.
func (t timeSearch) finalists(ctx context.Context, candidates []snapshots.Snapshot) (finalists []snapshots.Snapshot, _ error) {
	last := map[series]snapshots.Snapshot{}
	for _, snapshot := range slices.Backward(candidates) {
		last[t.seriesOf(snapshot)] = snapshot
	}
	maps.DeleteFunc(last, func(key series, _ snapshots.Snapshot) bool {
		_, hasWhole := last[series{cluster: key.cluster}]
		return hasWhole && key.narrowedBy != ""
	})
	finalists = slices.SortedFunc(maps.Values(last), func(a, b snapshots.Snapshot) int { return cmp.Compare(a.Holder, b.Holder) })
	if len(finalists) < 2 || t.Namespace == "" {
		return finalists, nil
	}
	// A cluster that had nothing in the namespace is not the one that is meant.
	var relevant []snapshots.Snapshot
	for _, snapshot := range finalists {
		if has, err := t.hasNamespace(ctx, snapshot); err != nil {
			return nil, err
		} else if has || !snapshot.CompleteIn(t.Namespace) {
			relevant = append(relevant, snapshot)
		}
	}
	if len(relevant) == 0 {
		return finalists[:1], nil
	}
	return relevant, nil
}

func (t timeSearch) hasNamespace(ctx context.Context, snapshot snapshots.Snapshot) (bool, error) {
	images, err := snapshots.Images(ctx, t.store, snapshot)
	return slices.ContainsFunc(images, func(image snapshots.Image) bool { return image.In(t.Namespace) }), err
}

// String says which snapshot is wanted.
func (t timeSearch) String() string {
	wanted := "taken at or before " + t.At.Format(time.RFC3339)
	if t.Namespace != "" {
		wanted = "of namespace " + t.Namespace + " " + wanted
	}
	return wanted
}

func (t timeSearch) explainNone(all []snapshots.Snapshot) error {
	switch {
	case len(all) == 0:
		return fmt.Errorf("there is no snapshot %s: the store has none at all", t)
	case all[0].Time.After(t.At):
		return fmt.Errorf("there is no snapshot %s: the first is %s", t, describe(all[0]))
	}
	return fmt.Errorf("there is no snapshot %s: see imagevault list --snapshots", t)
}
