package exporter

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/flowcontrol"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/storestate"
	"github.com/imagevault/imagevault/internal/task"
)

// loop runs all the Jobs of a store. One goroutine at a time decides for a store, from a live list of its
// Jobs, which is what keeps the limit on them.
type loop struct {
	cluster *task.Cluster
	jobs    *jobs.Client
	// tasks are in the order of their priority.
	tasks   []task.Task
	effects map[string]task.Effect
	// memories has a *memory for the name of each store.
	memories sync.Map
}

// Each reconcile reads the store, its Jobs and their pods from the API server, and in a backlog every image asks for
// several. So after a burst, a store's reconciles are spaced out.
const (
	reconcilesPerSecond = 10
	reconcileBurst      = 20
)

// memory is what the loop keeps of a store between reconciles.
type memory struct {
	refused refusals
	pace    flowcontrol.RateLimiter
}

// storeReconcile is one call of Reconcile.
type storeReconcile struct {
	*loop
	store *task.Store
	// saved is the ImageStore as the API server has it.
	saved   *v1alpha1.ImageStore
	refused *refusals
}

// Reconcile implements reconcile.Reconciler.
func (l *loop) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	entry, _ := l.memories.LoadOrStore(request.Name, &memory{pace: flowcontrol.NewTokenBucketRateLimiter(reconcilesPerSecond, reconcileBurst)})
	remembered := entry.(*memory)
	remembered.pace.Accept()
	object := &v1alpha1.ImageStore{}
	if err := l.cluster.Live.Get(ctx, request.NamespacedName, object); apierrors.IsNotFound(err) {
		l.memories.Delete(request.Name)
		return ctrl.Result{}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	r := &storeReconcile{
		loop:    l,
		store:   &task.Store{ImageStore: object, Timer: kube.Timer{Now: l.cluster.Clock.Now()}, Cluster: l.cluster, Effects: l.effects},
		saved:   object.DeepCopy(),
		refused: &remembered.refused,
	}
	if err := r.run(ctx); err != nil || r.store.Next.IsZero() {
		return ctrl.Result{}, kube.IgnoreStale(err)
	}
	return ctrl.Result{RequeueAfter: max(r.store.Next.Sub(l.cluster.Clock.Now()), time.Millisecond)}, nil
}

func (r *storeReconcile) run(ctx context.Context) (err error) {
	for _, each := range r.tasks {
		if finalizer, ok := each.(task.Finalizer); ok {
			if stop, err := finalizer.SyncFinalizer(ctx, r.store); err != nil || stop {
				return err
			}
		}
	}
	if r.store.Access, err = r.jobs.Access(ctx, r.store.ImageStore); err != nil {
		return err
	}
	ended, err := r.finishJobs(ctx)
	if err != nil {
		return err
	}
	if err := r.updateStatus(ctx, ended); err != nil {
		return err
	}
	// A Job is deleted only once all that it reported is saved.
	if err := r.save(ctx); err != nil {
		return err
	}
	for _, outcome := range ended {
		if err := r.deleteEnded(ctx, outcome); err != nil {
			return err
		}
	}
	for _, action := range r.store.AfterDelete {
		action()
	}
	return errors.Join(r.startJobs(ctx), r.save(ctx))
}

// finishJobs sorts the store's Jobs into active and ended ones, and hands the latter to their Tasks.
func (r *storeReconcile) finishJobs(ctx context.Context) (ended []*jobs.Outcome, _ error) {
	s := r.store
	all, err := r.jobs.List(ctx, s.ImageStore)
	if err != nil {
		return nil, err
	}
	for _, job := range all {
		outcome := r.jobs.Outcome(ctx, job, s.Access, &s.Timer)
		if outcome == nil {
			s.Active = append(s.Active, job)
			continue
		}
		if report := outcome.Report; report != nil && report.Pause != nil {
			storestate.Pause(s.ImageStore, *report.Pause, s.Now)
		}
		if report := outcome.Report; report != nil && report.Fault != nil && !outcome.Disrupted && job.HasSettingsOf(s.Access) {
			storestate.Failed(s.ImageStore, *report.Fault, s.Access.Fingerprint, s.Now)
		}
		for _, each := range r.tasks {
			if !slices.ContainsFunc(each.Kinds(), func(kind task.Kind) bool { return kind.Name == job.Kind() }) {
				continue
			}
			if err := each.Finish(ctx, s, outcome); err != nil {
				return nil, err
			}
		}
		ended = append(ended, outcome)
	}
	return ended, nil
}

func (r *storeReconcile) updateStatus(ctx context.Context, ended []*jobs.Outcome) error {
	s := r.store
	storestate.SettingsSeen(s.ImageStore, s.Access.Fingerprint, s.Access.Fault, s.Now)
	storestate.EndPauses(s.ImageStore, &s.Timer)
	if err := r.updateJobsHealthy(ctx, ended); err != nil {
		return err
	}
	for _, each := range r.tasks {
		if updater, ok := each.(task.Updater); ok {
			if err := updater.Update(ctx, s); err != nil {
				return err
			}
		}
	}
	return nil
}

// deleteEnded deletes a Job and logs its outcome. A failed Job's own log goes with it, so the end of that is copied.
func (r *storeReconcile) deleteEnded(ctx context.Context, outcome *jobs.Outcome) error {
	logger := ctrl.LoggerFrom(ctx).WithValues("job", outcome.Name(), "kind", outcome.Kind(), "disrupted", outcome.Disrupted)
	fault := outcome.Failure()
	if outcome.Report != nil {
		fault = cmp.Or(outcome.Report.Fault, fault)
	}
	if fault != nil {
		tail, err := r.jobs.LogTail(ctx, outcome.Job)
		if err != nil {
			tail = "unavailable: " + err.Error()
		}
		logger = logger.WithValues("reason", fault.Reason, "message", fault.Message, "log", tail)
	}
	if err := r.jobs.Delete(ctx, outcome.Job); err != nil {
		return err
	}
	logger.Info("Deleted an ended Job")
	r.refused.jobEnded = r.store.Now
	return nil
}

// save writes the store's status if it has changed, announces changes of Ready and JobsHealthy, and runs AfterSave.
func (r *storeReconcile) save(ctx context.Context) (err error) {
	store := r.store.ImageStore
	if err := kube.PatchStatus(ctx, r.cluster.Client, r.saved, store); err != nil {
		return err
	}
	switch was, is := kube.Ready(r.saved.Status.Conditions), kube.Ready(store.Status.Conditions); {
	case is.Reason == was.Reason || is.Reason == storestate.ReasonProbing:
	case store.Ready():
		r.cluster.Announce(ctx, store, corev1.EventTypeNormal, is.Reason, is.Message)
	default:
		r.cluster.Announce(ctx, store, corev1.EventTypeWarning, is.Reason, is.Message)
	}
	switch was, is := jobsTrouble(r.saved), jobsTrouble(store); {
	case is != nil && (was == nil || was.Reason != is.Reason):
		r.cluster.Announce(ctx, store, corev1.EventTypeWarning, is.Reason, is.Message)
	case is == nil && was != nil:
		r.cluster.Announce(ctx, store, corev1.EventTypeNormal, v1alpha1.ConditionJobsHealthy, "No Job is in trouble any more.")
	}
	r.saved = store.DeepCopy()
	for _, action := range r.store.AfterSave {
		err = errors.Join(err, action(ctx))
	}
	r.store.AfterSave = nil
	return err
}

// startJobs asks each Task in turn what to do with the slots that are left.
func (r *storeReconcile) startJobs(ctx context.Context) error {
	for _, each := range r.tasks {
		plan, err := each.Plan(ctx, r.store, r.slots())
		if err == nil && plan.Urgent && r.slots().Preemptible {
			pruneOrOnlyJob := append(r.store.ActiveWith(task.Prunes), r.store.Active...)[0]
			if err = r.stop(ctx, task.Stop{Job: pruneOrOnlyJob, Why: "urgent work needs its slot"}); err == nil {
				plan, err = each.Plan(ctx, r.store, r.slots())
			}
		}
		for _, stop := range plan.Stop {
			if err := r.stop(ctx, stop); err != nil {
				return err
			}
		}
		for _, job := range plan.Jobs {
			if err := r.start(ctx, job); err != nil {
				return err
			}
		}
		if err != nil || plan.Exclusive {
			return err
		}
	}
	return nil
}

// slots are none for a moment after the API server has refused a Job.
func (r *storeReconcile) slots() task.Slots {
	s := r.store
	if s.Spec.Suspend || !s.DueOrRequeue(r.refused.last.Add(refusalDelay)) {
		return task.Slots{}
	}
	free := max(int(s.Spec.MaxConcurrentJobs)-len(s.Active), 0)
	withinLimit := len(s.Active) <= int(s.Spec.MaxConcurrentJobs)
	switch {
	case !s.Ready():
		return task.Slots{FreeWhileNotReady: free}
	case s.Spec.MaxConcurrentJobs > 1:
		return task.Slots{Free: free, Reserved: 1, Reclaimable: withinLimit, Preemptible: free == 0 && len(s.ActiveWith(task.Prunes)) > 0}
	}
	return task.Slots{Free: free, Reclaimable: withinLimit, Preemptible: len(s.Active) == 1 && len(s.ActiveWith(task.Preemptible, task.Prunes)) == 1}
}

// stop deletes an active Job. Its Task plans what is left of its work again later.
func (r *storeReconcile) stop(ctx context.Context, stop task.Stop) error {
	if err := r.jobs.Delete(ctx, stop.Job); err != nil {
		return err
	}
	ctrl.LoggerFrom(ctx).Info("Stopped a Job", "job", stop.Job.Name(), "kind", stop.Job.Kind(), "why", stop.Why)
	r.store.Active = slices.DeleteFunc(r.store.Active, func(job *jobs.Job) bool { return job == stop.Job })
	r.refused.jobEnded = r.store.Now
	return nil
}

// start creates a Job. If the API server refuses it, that is the store's fault and no error.
func (r *storeReconcile) start(ctx context.Context, job task.Job) (claimErr error) {
	s := r.store
	if slots := r.slots(); slots.Free+slots.FreeWhileNotReady == 0 {
		return nil // an earlier Job of the same Plan was refused
	}
	if err := r.save(ctx); err != nil {
		return err
	}
	if job.Claim != nil {
		// After a refusal, a dry run keeps images from being claimed and freed again and again.
		if r.refused.recently(s.Now) {
			if err := r.jobs.DryRun(ctx, s.ImageStore, s.Access, job.Request); err != nil {
				r.jobRefused(err)
				return nil
			}
		}
		var claimed bool
		if claimed, claimErr = job.Claim(ctx, &job.Request); !claimed {
			return claimErr
		}
	}
	started, err := r.jobs.Start(ctx, s.ImageStore, s.Access, job.Request)
	if err != nil {
		r.jobRefused(err)
		return claimErr
	}
	ctrl.LoggerFrom(ctx).Info("Started a Job", "job", job.Name, "kind", job.Kind, "subjects", len(job.Subjects))
	r.refused.since = time.Time{}
	s.Active = append(s.Active, started)
	return claimErr
}
