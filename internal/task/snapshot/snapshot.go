// Package snapshot carries out ClusterImageExports. A reconciler of its own lists the images and waits for their
// exports. The Task then has Jobs write the snapshot, part by part, or drop it.
package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

var (
	write = task.Kind{Name: "snapshot", Run: runner.WithOrder(runWrite)}
	drop  = task.Kind{Name: "drop", Effect: task.ReleasesSnapshot, Run: runner.WithOrder(runDrop)}
)

// Task implements task.Task.
type Task struct{}

// Kinds implements task.Task.
func (Task) Kinds() []task.Kind { return []task.Kind{write, drop} }

// Install implements task.Installer.
func (Task) Install(_ context.Context, mgr ctrl.Manager, cluster *task.Cluster, loop *builder.Builder) error {
	loop.Watches(&v1alpha1.ClusterImageExport{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []ctrl.Request {
		if export := object.(*v1alpha1.ClusterImageExport); needsJob(export) {
			return task.RequestFor(export.Spec.Store)
		}
		return nil
	}))
	return installReconciler(mgr, cluster)
}

func needsJob(export *v1alpha1.ClusterImageExport) bool {
	return export.Status.Snapshot != nil && (export.Status.CompletionTime == nil || export.DeletionTimestamp != nil)
}

// subjectOf identifies the export's next step, so that a Job's outcome counts only once.
func subjectOf(export *v1alpha1.ClusterImageExport) jobs.Subject {
	snapshot := export.Status.Snapshot
	return jobs.Subject{Name: export.Name, Version: fmt.Sprintf("%s/%d/%d", export.UID, snapshot.PartsWritten, snapshot.Attempts)}
}

// Plan runs at most one Job for each export, so that a drop never overlaps a write.
func (Task) Plan(ctx context.Context, s *task.Store, slots task.Slots) (plan task.Plan, _ error) {
	exports, err := exportsTo(ctx, s.Cluster, s.Name)
	if err != nil {
		return task.Plan{}, err
	}
	for _, cached := range exports {
		busy := slices.ContainsFunc(s.ActiveOf(write, drop), func(job *jobs.Job) bool {
			return slices.ContainsFunc(job.Subjects(), func(subject jobs.Subject) bool { return subject.Name == cached.Name })
		})
		if len(plan.Jobs) >= slots.Free || !needsJob(cached) || busy || cached.DeletionTimestamp != nil && len(s.ActiveWith(task.Prunes)) > 0 {
			continue
		}
		next, err := nextJob(ctx, s, cached)
		if kube.IgnoreStale(err) != nil {
			return plan, err
		}
		if next != nil {
			plan.Jobs = append(plan.Jobs, *next)
		}
	}
	return plan, nil
}

// nextJob returns nil if the export, as the API server has it, needs no Job now.
func nextJob(ctx context.Context, s *task.Store, cached *v1alpha1.ClusterImageExport) (*task.Job, error) {
	export := &v1alpha1.ClusterImageExport{}
	if err := s.Cluster.Live.Get(ctx, client.ObjectKeyFromObject(cached), export); err != nil || export.UID != cached.UID || !needsJob(export) {
		return nil, err
	}
	status := export.Status.Snapshot
	if status.NextAttemptAt != nil && !s.DueOrRequeue(status.NextAttemptAt.Time) {
		return nil, nil
	}
	order := Order{Snapshot: Description{Name: export.Name, Holder: status.Holder, Time: export.Status.StartTime.Unix(), Desired: int(export.Status.Desired)}}
	if archives := export.Spec.Archives; archives != nil {
		order.Snapshot.Archives = strings.TrimPrefix(path.Join(archives.BasePath, export.Name), "/")
	}
	if export.DeletionTimestamp != nil {
		if owed, err := mayDrop(ctx, s.Cluster, export); !owed {
			return nil, err
		}
		return new(drop.NewJob(order, subjectOf(export))), nil
	}
	before := export.DeepCopy()
	list, parts, err := partsOf(ctx, s, export)
	if err != nil || parts == nil || status.StoreID != s.Status.ID {
		return nil, cmp.Or(err, saveStatus(ctx, s.Cluster, before, export))
	}
	order.Snapshot.Part = int(status.PartsWritten)
	order.Snapshot.Parts = len(parts)
	order.Images = parts[status.PartsWritten]
	if order.Snapshot.Part == len(parts)-1 {
		spec := &export.Spec
		order.Snapshot.Schedule = export.Labels[v1alpha1.LabelSchedule]
		order.Snapshot.MissingImages = list.Missing
		order.Snapshot.Scope = &snapshots.Scope{
			Namespaces: texts(spec.Namespaces), ExcludedNamespaces: texts(spec.ExcludedNamespaces), Includes: texts(spec.Includes), Excludes: texts(spec.Excludes),
		}
	}
	return new(write.NewJob(order, subjectOf(export))), nil
}

// partsOf abandons an export whose list is gone, and then returns none.
func partsOf(ctx context.Context, s *task.Store, export *v1alpha1.ClusterImageExport) (list settled, _ [][]Image, _ error) {
	if err := readList(ctx, s.Cluster, export, listSettled, &list); err != nil && !apierrors.IsNotFound(err) {
		return settled{}, nil, err
	}
	if parts := list.parts(); int(export.Status.Snapshot.PartsWritten) < len(parts) {
		return list, parts, nil
	}
	abandon(export, "ListLost", fmt.Sprintf("Secret %s, or another with the list of images, was deleted. Create another export.", listKey(s.Cluster, export, listSettled)), s.Now)
	return settled{}, nil, nil
}

// Finish implements task.Task.
func (Task) Finish(ctx context.Context, s *task.Store, outcome *jobs.Outcome) error {
	if len(outcome.Subjects()) == 0 || !outcome.HasSettingsOf(s.Access) {
		return nil
	}
	return withExportOf(ctx, s, outcome.Job, func(export *v1alpha1.ClusterImageExport) error {
		before := export.DeepCopy()
		switch {
		case outcome.Report == nil || outcome.Report.StoreID == "":
			countFailure(export, outcome, s.Now)
		case outcome.Kind() == drop.Name:
			s.Status.PruneOwed = true
			s.AfterSave = append(s.AfterSave, func(ctx context.Context) error { // the export must not go before the prune is on record
				return withExportOf(ctx, s, outcome.Job, func(export *v1alpha1.ClusterImageExport) error {
					return kube.RemoveFinalizer(ctx, s.Cluster.Client, export)
				})
			})
		case export.Status.CompletionTime == nil:
			if err := countPart(ctx, s, export, jobs.ResultOf[work.Findings](outcome)); err != nil {
				return err
			}
		}
		return saveStatus(ctx, s.Cluster, before, export)
	})
}

// withExportOf calls change, again after a conflict, if the Job's export is still at the step that the Job was for.
func withExportOf(ctx context.Context, s *task.Store, job *jobs.Job, change func(*v1alpha1.ClusterImageExport) error) error {
	subject := job.Subjects()[0]
	return client.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		export := &v1alpha1.ClusterImageExport{}
		if err := s.Cluster.Live.Get(ctx, client.ObjectKey{Name: subject.Name}, export); err != nil || !needsJob(export) || subjectOf(export) != subject {
			return err
		}
		return change(export)
	}))
}

// countFailure delays the next Job, unless the cluster or the store was to blame.
func countFailure(export *v1alpha1.ClusterImageExport, outcome *jobs.Outcome, now time.Time) {
	failure := outcome.Failure()
	if failure == nil || outcome.Disrupted {
		return
	}
	status := export.Status.Snapshot
	status.Attempts++
	status.NextAttemptAt = &metav1.Time{Time: now.Add(imagestate.RetryDelay(status.Attempts))}
	message := fmt.Sprintf("Job %s failed, and will be tried again: %s", outcome.Name(), kube.Sentence(failure.Message))
	if export.DeletionTimestamp != nil {
		message += task.RetainHint
	}
	kube.SetReady(&export.Status.Conditions, export.Generation, metav1.ConditionFalse, failure.Reason, message, now)
}

func countPart(ctx context.Context, s *task.Store, export *v1alpha1.ClusterImageExport, findings *work.Findings) error {
	_, parts, err := partsOf(ctx, s, export)
	if parts == nil {
		return err
	}
	status := &export.Status
	for index, image := range parts[status.Snapshot.PartsWritten] {
		if findings.VerdictOn(index) != work.Sound {
			fault := cmp.Or(findings.FaultOn(index), &work.Fault{Reason: "StoreDamaged", Message: "The store does not have the image whole"})
			status.Succeeded--
			status.Failed++
			status.FailedImages = addFailure(status.FailedImages, image.Reference, image.Digest, *fault)
		}
	}
	status.Snapshot.Attempts = 0
	status.Snapshot.NextAttemptAt = nil
	if status.Snapshot.PartsWritten++; int(status.Snapshot.PartsWritten) == len(parts) {
		complete(export, s.Now)
	}
	return nil
}
