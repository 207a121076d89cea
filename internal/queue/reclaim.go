package queue

import (
	"maps"
	"slices"
	"time"
)

// Turn is the least time that a Job runs before its slot may be taken back.
const Turn = 10 * time.Second

// Occupant is an export Job that has a slot.
type Occupant struct {
	Job, Registry string
	// Since is when it began to run, or zero if it has not.
	Since time.Time
	// Stalled says that it is known to have made no progress for a Turn.
	Stalled bool
}

// Displacements counts how often each registry has lost its only Job. Each time doubles its turn, so that a
// long export finishes in the end, and two stalled registries do not swap a slot for ever.
type Displacements map[string]int

// Reclaim chooses a Job to stop, and the batch to have its slot, from the due items that got no free one. The batch
// is of a registry that has no Job, and is nil if no Job is to be stopped yet. It updates displaced.
func Reclaim(items []Item, occupants []Occupant, displaced Displacements, maxBatch int, now time.Time) (job string, batch []Item) {
	// Of a registry's Jobs only the newest can be stopped. It has the least to lose, and the oldest always finishes.
	newest, count := map[string]Occupant{}, map[string]int{}
	for _, o := range occupants {
		if other, seen := newest[o.Registry]; !seen || o.Since.IsZero() || !other.Since.IsZero() && o.Since.After(other.Since) {
			newest[o.Registry] = o
		}
		count[o.Registry]++
	}
	maps.DeleteFunc(displaced, func(registry string, _ int) bool {
		return count[registry] == 0 && !slices.ContainsFunc(items, func(it Item) bool { return it.Ref.Host == registry })
	})
	yields := func(o Occupant, to Item) bool {
		turn := Turn
		switch {
		case o.Since.IsZero(), !o.Stalled && !to.Urgent():
			return false
		case count[o.Registry] > 1, o.Stalled && displaced[to.Ref.Host] == 0:
		case o.Stalled, len(occupants) == 1:
			turn <<= min(displaced[o.Registry], 16)
		default:
			return false
		}
		return now.Sub(o.Since) >= turn
	}
	mostJobsFirst := slices.Sorted(maps.Keys(count))
	slices.SortStableFunc(mostJobsFirst, func(a, b string) int { return count[b] - count[a] })
	// Registries that have had no turn yet go first.
	items = slices.Clone(items)
	slices.SortStableFunc(items, func(a, b Item) int { return min(displaced[a.Ref.Host], 1) - min(displaced[b.Ref.Host], 1) })
	for i, it := range items {
		if count[it.Ref.Host] > 0 {
			continue
		}
		for _, registry := range mostJobsFirst {
			if !yields(newest[registry], it) {
				continue
			}
			if count[registry] == 1 {
				displaced[registry]++
			}
			batch, _ = takeBatch(items[i:], maxBatch)
			return newest[registry].Job, batch
		}
	}
	return "", nil
}
