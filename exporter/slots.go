package exporter

import (
	"context"
	"slices"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/work"
)

// freeSlots is none for a moment after the API server failed to create a Job.
func (p *pass) freeSlots() int {
	if !p.due(p.refusals.of(p.store.UID).last.Add(refusalDelay)) {
		return 0
	}
	return int(p.store.Spec.MaxConcurrentJobs) - len(p.active)
}

// spareSlots are for work that can wait. They leave out the last, so that a new image gets a Job at once.
func (p *pass) spareSlots() int {
	if p.store.Spec.MaxConcurrentJobs > 1 {
		return p.freeSlots() - 1
	}
	return p.freeSlots()
}

// slotsFor keeps the last slot from retries, which may hang.
func (p *pass) slotsFor(c class) int {
	if c == awaitedRetry || c == plainRetry {
		return p.spareSlots()
	}
	return p.freeSlots()
}

// mayStartChore allows one Job at a time for a set of tasks, in a spare slot.
func (p *pass) mayStartChore(tasks ...work.Task) bool {
	return p.store.Ready() && p.spareSlots() > 0 && !p.runsTask(tasks...)
}

func (p *pass) runsTask(tasks ...work.Task) bool {
	return slices.ContainsFunc(p.active, func(r *run) bool { return slices.Contains(tasks, r.task()) })
}

// yieldOnlySlot ends a checking Job that a new export would have to wait for. Its page is done again.
func (p *pass) yieldOnlySlot(ctx context.Context, waiting []*v1alpha1.ClusterImage) error {
	if p.store.Spec.MaxConcurrentJobs > 1 || len(p.active) != 1 || !p.runsTask(work.CheckContent, work.CheckPresence, work.CheckSource) {
		return nil
	}
	if !slices.ContainsFunc(p.dueItems(waiting), func(it item) bool { return it.class != plainRetry }) {
		return nil
	}
	if err := p.deleteJobs(ctx, p.active); err != nil {
		return err
	}
	p.active = nil
	return nil
}
