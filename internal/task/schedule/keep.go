package schedule

import (
	"math"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

// surplus returns the runs to delete, given all of them newest first. A run is replaced only by runs that are at
// least as good:
//
//   - A complete snapshot goes once keepLast newer ones are complete.
//   - A partial one goes once there are keepLast newer ones, complete or partial. Of those since the last complete
//     snapshot, the one that lacks the fewest images stays too.
//   - A run without a snapshot goes once a newer run has ended.
//
// Snapshots in another store, or at the store's earlier location, neither count nor go. That holds even if the store
// has been pointed back at them, since their status no longer says how good they are.
func surplus(runs []run, keepLast *int32, store *v1alpha1.ImageStore) (surplus []run) {
	keep := ptr.Deref(keepLast, math.MaxInt32)
	runs = slices.DeleteFunc(slices.Clone(runs), func(r run) bool {
		return !r.ended() || r.deleting() || r.storeReplaced() || r.Status.Snapshot != nil && !r.isIn(store)
	})
	best := bestPartial(runs)
	var complete, snapshots int32
	for i, r := range runs {
		var replaced bool
		switch {
		case r.complete():
			replaced = complete >= keep
			complete++
			snapshots++
		case r.partial():
			replaced = snapshots >= keep && r != best
			snapshots++
		default:
			replaced = i > 0
		}
		if replaced {
			surplus = append(surplus, r)
		}
	}
	return surplus
}

// bestPartial prefers the newer of two that lack as many images. It returns the zero run if there is none.
func bestPartial(runs []run) (best run) {
	for _, r := range runs {
		if r.complete() {
			break
		}
		if r.partial() && (best == run{} || r.Status.Failed < best.Status.Failed) {
			best = r
		}
	}
	return best
}
