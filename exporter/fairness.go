package exporter

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

// origin is the namespace that brought an image, and empty for one that was made by hand.
func origin(image *v1alpha1.ClusterImage) string { return image.Labels[v1alpha1.LabelFirstSeenIn] }

// takeTurns reorders each class of a sorted queue: every namespace's first image, then every second, and so on.
func takeTurns(items []item) {
	type lane struct {
		class
		namespace string
	}
	ahead := map[lane]int{}
	for i := range items {
		own := lane{items[i].class, origin(items[i].image)}
		items[i].turn = ahead[own]
		ahead[own]++
	}
	slices.SortStableFunc(items, func(a, b item) int { return cmp.Or(cmp.Compare(a.class, b.class), cmp.Compare(a.turn, b.turn)) })
}

// shares has the Jobs that work for each namespace now.
type shares map[string]sets.Set[string]

func (s shares) add(image *v1alpha1.ClusterImage, job string) {
	s[origin(image)] = sets.New(job).Union(s[origin(image)])
}

func (p *pass) shares(ctx context.Context) (shares, error) {
	queue, err := p.images(ctx, indexQueued, p.store.Name)
	taken := shares{}
	for i := range queue {
		if job := queue[i].Status.Job; job != "" {
			taken.add(&queue[i], job)
		}
	}
	return taken, err
}

// startable drops what no free slot is for. The last is for a first try from a namespace with no Job.
func (p *pass) startable(items []item, taken shares) []item {
	last := p.freeSlots() == 1 && p.store.Spec.MaxConcurrentJobs > 1
	return slices.DeleteFunc(items, func(it item) bool {
		return p.slotsFor(it.class) <= 0 || last && origin(it.image) != "" && taken[origin(it.image)] != nil
	})
}

// lead moves to the front the item that the next Job is for. First tries that a pod waits for come
// first. Otherwise the namespace with the fewest Jobs leads, or the one whose next image has been due
// longest, so that one's endless retries cannot starve another.
func (p *pass) lead(items []item, taken shares) {
	if items[0].class == awaited {
		return
	}
	best, seen := 0, sets.New[string]()
	for i, it := range items {
		own, other := origin(it.image), origin(items[best].image)
		if !seen.Has(own) && cmp.Or(cmp.Compare(len(taken[own]), len(taken[other])), p.dueSince(it).Compare(p.dueSince(items[best]))) < 0 {
			best = i
		}
		seen.Insert(own)
	}
	leader := items[best]
	copy(items[1:], items[:best])
	items[0] = leader
}

func (p *pass) dueSince(it item) time.Time {
	if next := it.image.Status.NextAttemptAt; next != nil && !next.After(p.now) {
		return next.Time
	}
	return it.image.CreationTimestamp.Time
}
