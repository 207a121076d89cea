package export

import (
	"context"
	"maps"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/queue"
	"github.com/imagevault/imagevault/internal/task"
)

const (
	// idleTimeout is how long a Job may go on without an image. One that has answered for all needs a moment
	// to deliver its report, which may ask for a pause.
	idleTimeout = 5 * time.Second
	// reclaimInterval is how often a store looks for a slot to take back. No watch says that a Job has stalled.
	reclaimInterval = 2 * time.Second
)

// history is what the Task remembers of one store's Jobs. A new leader starts without it, which changes only when Jobs are stopped.
type history struct {
	// idleSince has the Jobs that no image names.
	idleSince map[string]time.Time
	// registryOf has the registry of each active Job that has had an image.
	registryOf map[string]string
	displaced  queue.Displacements
}

func (t *Task) historyOf(s *task.Store) *history {
	h, _ := t.histories.LoadOrStore(s.Name, &history{registryOf: map[string]string{}, displaced: queue.Displacements{}})
	return h.(*history)
}

// seen notes the registries of the active Jobs, which their images no longer tell once they are answered.
func (h *history) seen(s *task.Store, registryOf map[string]string) {
	maps.Copy(h.registryOf, registryOf)
	maps.DeleteFunc(h.registryOf, func(name, _ string) bool {
		return !slices.ContainsFunc(s.Active, func(job *jobs.Job) bool { return job.Name() == name })
	})
}

// ended gives a registry its first, short turn again once a Job of it has come to its own end.
func (h *history) ended(job string) { delete(h.displaced, h.registryOf[job]) }

// unwanted returns the Jobs that have no image left, as when their ClusterImages were deleted.
func (h *history) unwanted(ctx context.Context, s *task.Store, registryOf map[string]string) (stop []task.Stop, _ error) {
	earlier := h.idleSince
	h.idleSince = map[string]time.Time{}
	for _, job := range s.ActiveOf(kind) {
		if _, hasImages := registryOf[job.Name()]; hasImages {
			continue
		}
		since, wasIdle := earlier[job.Name()]
		if !wasIdle {
			since = s.Now
		}
		h.idleSince[job.Name()] = since
		if !s.DueOrRequeue(since.Add(idleTimeout)) {
			continue
		}
		if wanted, err := hasImage(ctx, s, job); err != nil {
			return nil, err
		} else if !wanted {
			stop = append(stop, task.Stop{Job: job, Why: "no image needs it any more"})
		}
	}
	return stop, nil
}

// hasImage asks the API server, since the cache may not have the Job's claims yet.
func hasImage(ctx context.Context, s *task.Store, job *jobs.Job) (bool, error) {
	for _, subject := range job.Subjects() {
		var image v1alpha1.ClusterImage
		if err := s.Cluster.Live.Get(ctx, client.ObjectKey{Name: subject.Name}, &image); client.IgnoreNotFound(err) != nil {
			return false, err
		}
		if image.Status.Job == job.Name() {
			return true, nil
		}
	}
	return false, nil
}

// reclaim plans to give one Job's slot to the images of a registry that has none.
func (t *Task) reclaim(s *task.Store, due []queue.Item, registryOf map[string]string) task.Plan {
	var occupants []queue.Occupant
	byName := map[string]*jobs.Job{}
	for _, job := range s.ActiveOf(kind) {
		if registry, hasImages := registryOf[job.Name()]; hasImages {
			byName[job.Name()] = job
			occupants = append(occupants, queue.Occupant{Job: job.Name(), Registry: registry, Since: job.RunningSince(), Stalled: t.follower.logOf(job).stalled(s.Now)})
		}
	}
	busy := slices.Collect(maps.Values(registryOf))
	if len(occupants) == 0 || !slices.ContainsFunc(due, func(it queue.Item) bool { return !slices.Contains(busy, it.Ref.Host) }) {
		return task.Plan{}
	}
	s.RequeueAt(s.Now.Add(reclaimInterval))
	victim, batch := queue.Reclaim(due, occupants, t.historyOf(s).displaced, t.maxBatch(), s.Now)
	if batch == nil {
		return task.Plan{}
	}
	return task.Plan{Stop: []task.Stop{{Job: byName[victim], Why: "images of " + batch[0].Ref.Host + " wait for its slot"}}, Jobs: []task.Job{newJob(s, batch)}}
}
