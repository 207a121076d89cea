package exporter

import (
	"cmp"
	"context"
	"slices"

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

// lineUp puts first the namespaces with the fewest Jobs, so that one's endless retries cannot starve
// another. Only first tries that a pod waits for go before them. The last slot is for a namespace with no Job.
func (p *pass) lineUp(items []item, taken shares) []item {
	if p.freeSlots() == 1 && p.store.Spec.MaxConcurrentJobs > 1 {
		items = slices.DeleteFunc(items, func(it item) bool { return origin(it.image) != "" && taken[origin(it.image)] != nil })
	}
	rank := func(it item) int {
		if it.class == awaited {
			return -1
		}
		return len(taken[origin(it.image)])
	}
	slices.SortStableFunc(items, func(a, b item) int { return cmp.Compare(rank(a), rank(b)) })
	return items
}
