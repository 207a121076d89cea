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

// snapshotAt returns the last complete snapshot that was taken at or before q.At. It fails if that could mean
// several, and tells notes which one it chose and which later one it passed over.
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
	case !finalists[0].CompleteIn(q.Namespace):
		return snapshots.Snapshot{}, fmt.Errorf("there is no complete snapshot %s; for the last incomplete one, give --snapshot %s", search, describe(finalists[0]))
	}
	chosen := finalists[0]
	fmt.Fprintf(notes, "using snapshot %s\n", describe(chosen))
	if last := lastOf(candidates, chosen.Cluster()); last.Holder != chosen.Holder {
		fmt.Fprintf(notes, "passed over the later snapshot %s\n", describe(last))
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

// finalists returns the snapshots that have an equal claim to be the answer. A cluster's snapshots of all that was
// asked for are one series. Narrower ones count only if it has none of those, and form a series for each schedule or
// scope. A series offers its last complete snapshot or, failing that, its last, so that another never stands in for it.
func (t timeSearch) finalists(ctx context.Context, candidates []snapshots.Snapshot) (finalists []snapshots.Snapshot, _ error) {
	type series struct{ cluster, narrowedBy string }
	last := map[series]snapshots.Snapshot{}
	for _, snapshot := range slices.Backward(candidates) {
		key := series{cluster: snapshot.Cluster()}
		if scope := snapshot.Scope; scope != nil && (len(scope.Includes) > 0 || t.Namespace == "" && len(scope.Namespaces) > 0) {
			key.narrowedBy = cmp.Or(snapshot.Schedule, scope.String())
		}
		if earlier, found := last[key]; !found || snapshot.CompleteIn(t.Namespace) || !earlier.CompleteIn(t.Namespace) {
			last[key] = snapshot
		}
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

// lastOf returns a cluster's last candidate. It must have one.
func lastOf(candidates []snapshots.Snapshot, cluster string) snapshots.Snapshot {
	return candidates[slices.IndexFunc(candidates, func(snapshot snapshots.Snapshot) bool { return snapshot.Cluster() == cluster })]
}
