package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

// maxSleep makes up for a timer that does not follow the clock, as when a virtual machine is paused.
const maxSleep = time.Minute

type reconciler struct{ *task.Cluster }

// state is a schedule and its runs at one time.
type state struct {
	now      time.Time
	schedule *v1alpha1.ExportSchedule
	// runs are newest first.
	runs []run
	// store is nil if it does not exist.
	store *v1alpha1.ImageStore
	// calendar is set unless invalid is.
	calendar calendar
	invalid  *work.Fault
}

func (r reconciler) read(ctx context.Context, reader client.Reader, name string) (_ *state, err error) {
	s := &state{now: r.Clock.Now(), schedule: &v1alpha1.ExportSchedule{}, store: &v1alpha1.ImageStore{}}
	if err := reader.Get(ctx, client.ObjectKey{Name: name}, s.schedule); err != nil {
		return nil, err
	}
	if err := reader.Get(ctx, client.ObjectKey{Name: s.schedule.Spec.Template.Store}, s.store); apierrors.IsNotFound(err) {
		s.store = nil
	} else if err != nil {
		return nil, err
	}
	s.calendar, s.invalid = parseCalendar(&s.schedule.Spec, s.now)
	s.runs, err = listRuns(ctx, reader, s.schedule)
	return s, err
}

// lastScheduled is the time of the latest run, or else that of the schedule's creation.
func (s *state) lastScheduled() time.Time {
	last := cmp.Or(s.schedule.Status.LastScheduleTime, &s.schedule.CreationTimestamp).Time
	if len(s.runs) > 0 && s.runs[0].scheduledAt.After(last) {
		return s.runs[0].scheduledAt
	}
	return last
}

// due returns the time of the run to start now, or zero.
func (s *state) due() time.Time {
	if s.invalid != nil || s.schedule.Spec.Suspend || slices.ContainsFunc(s.runs, run.active) {
		return time.Time{}
	}
	return s.calendar.latest(s.lastScheduled(), s.now)
}

func (s *state) surplus() []run { return surplus(s.runs, s.schedule.Spec.KeepLast, s.store) }

// Reconcile implements reconcile.Reconciler.
func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	s, err := r.read(ctx, r.Client, request.Name)
	if err == nil && (!s.due().IsZero() || len(s.surplus()) > 0) {
		s, err = r.read(ctx, r.Live, request.Name) // a stale cache must neither start a run nor delete one
	}
	if err != nil || s.schedule.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	refused := errors.Join(r.startRun(ctx, s), r.recordUIDs(ctx, s), r.deleteSurplus(ctx, s))
	before := s.schedule.DeepCopy()
	s.updateStatus(refused)
	if err := errors.Join(refused, kube.IgnoreStale(r.saveStatus(ctx, before, s.schedule))); err != nil {
		return ctrl.Result{}, err
	}
	sleep := maxSleep
	if s.invalid == nil {
		if next := s.calendar.next(s.lastScheduled()); next.After(s.now) {
			sleep = min(sleep, next.Sub(s.now))
		}
	}
	return ctrl.Result{RequeueAfter: sleep}, nil
}

func (r reconciler) startRun(ctx context.Context, s *state) error {
	due := s.due()
	if due.IsZero() {
		return nil
	}
	started := newRun(s.schedule, due)
	if err := r.Client.Create(ctx, started.ClusterImageExport); err != nil {
		return fmt.Errorf("create ClusterImageExport %s: %w", started.Name, err)
	}
	ctrl.LoggerFrom(ctx).Info("Started a run", "export", started.Name)
	s.runs = slices.Insert(s.runs, 0, started)
	return nil
}

func (r reconciler) recordUIDs(ctx context.Context, s *state) error {
	for _, each := range s.runs {
		if each.hasOwnUID() {
			continue
		}
		before := each.DeepCopy()
		before.UID = "" // so that the patch names it, and cannot reach another object of this name
		each.Annotations[annotationRunUID] = string(each.UID)
		if err := r.Client.Patch(ctx, each.ClusterImageExport, client.MergeFrom(before)); kube.IgnoreStale(err) != nil {
			return fmt.Errorf("annotate ClusterImageExport %s: %w", each.Name, err)
		}
	}
	return nil
}

// deleteSurplus asks for a run's data to be deleted only now, so that no other deletion of the run takes the data along.
// It does nothing during an uninstall, when the run would go and its snapshot would stay.
func (r reconciler) deleteSurplus(ctx context.Context, s *state) error {
	if !r.Installed(ctx) {
		return nil
	}
	for _, each := range s.surplus() {
		export := each.DeepCopy()
		export.Spec.DeletionPolicy = v1alpha1.DeletionDelete
		controllerutil.AddFinalizer(export, v1alpha1.Finalizer)
		err := r.Client.Patch(ctx, export, client.MergeFromWithOptions(each.ClusterImageExport, client.MergeFromWithOptimisticLock{}))
		if err == nil {
			err = r.Client.Delete(ctx, export, client.Preconditions{UID: &each.UID})
		}
		if err == nil {
			ctrl.LoggerFrom(ctx).Info("Deleted a run that newer ones replace", "export", each.Name)
		} else if kube.IgnoreStale(err) != nil {
			return fmt.Errorf("delete ClusterImageExport %s: %w", each.Name, err)
		}
	}
	return nil
}

// saveStatus writes the status, and an event if the reason of Ready has changed.
func (r reconciler) saveStatus(ctx context.Context, before, schedule *v1alpha1.ExportSchedule) error {
	ready := kube.Ready(schedule.Status.Conditions)
	if err := kube.PatchStatus(ctx, r.Client, before, schedule); err != nil || ready.Reason == kube.Ready(before.Status.Conditions).Reason {
		return err
	}
	eventType := corev1.EventTypeWarning
	if ready.Status == metav1.ConditionTrue || ready.Reason == reasonSuspended {
		eventType = corev1.EventTypeNormal
	}
	r.Announce(ctx, schedule, eventType, ready.Reason, ready.Message)
	return nil
}
