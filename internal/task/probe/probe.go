// Package probe makes a store ready: its Job proves that the store can be written and read, and creates it if it is empty.
package probe

import (
	"context"
	"slices"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/storestate"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

var kind = task.Kind{Name: "probe", Run: run}

// Task implements task.Task.
type Task struct{}

// Kinds implements task.Task.
func (Task) Kinds() []task.Kind { return []task.Kind{kind} }

// Plan probes a store that is not ready, unless a probe of its current settings is under way.
func (Task) Plan(_ context.Context, s *task.Store, slots task.Slots) (task.Plan, error) {
	underWay := slices.ContainsFunc(s.ActiveOf(kind), func(job *jobs.Job) bool { return job.HasSettingsOf(s.Access) })
	if slots.FreeWhileNotReady <= 0 || s.Access.Fault != nil || underWay {
		return task.Plan{}, nil
	}
	if next := s.Status.NextProbeAt; next != nil && !s.DueOrRequeue(next.Time) {
		return task.Plan{}, nil
	}
	return task.PlanOf(kind.NewJob(nil)), nil
}

func run(ctx context.Context, session *runner.Session) (work.Report, error) {
	ctx = backend.WithPatience(ctx, backend.Brief)
	opened, err := store.OpenOrCreate(ctx, session.Backend)
	if err != nil {
		return work.Report{}, err
	}
	if err := opened.Probe(ctx); err != nil {
		return work.Report{}, err
	}
	return work.Report{StoreID: opened.ID()}, nil
}

// Finish leaves a fault in the report to the loop, which handles that for every kind of Job.
func (Task) Finish(ctx context.Context, s *task.Store, outcome *jobs.Outcome) error {
	switch report := outcome.Report; {
	case !outcome.HasSettingsOf(s.Access):
	case report != nil && report.Fault == nil && report.StoreID != "":
		s.Replaced = s.Status.ID != "" && s.Status.ID != report.StoreID
		var stores v1alpha1.ImageStoreList
		if s.Replaced {
			if err := s.Cluster.Live.List(ctx, &stores); err != nil {
				return err
			}
		}
		storestate.Probed(s.ImageStore, report.StoreID, s.Access.Fingerprint, stores.Items, s.Now)
	case outcome.NoReport != nil && !outcome.Disrupted:
		storestate.Failed(s.ImageStore, *outcome.NoReport, s.Access.Fingerprint, s.Now)
	}
	return nil
}
