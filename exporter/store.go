package exporter

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
)

// storeReconciler runs all the Jobs of a store. One goroutine at a time decides for a store, from
// the Jobs that exist, which is what keeps the limit on them.
type storeReconciler struct{ *env }

// pass is one round of work on one store.
type pass struct {
	*env
	now   time.Time
	store *v1alpha1.ImageStore
	// saved is the store as the API server has it.
	saved  *v1alpha1.ImageStore
	access access
	// active are the Jobs that have not ended.
	active []*run
	wakeAt time.Time
}

// Reconcile implements reconcile.Reconciler.
func (r storeReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	store := &v1alpha1.ImageStore{}
	if err := r.live.Get(ctx, request.NamespacedName, store); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	p := &pass{env: r.env, now: time.Now(), store: store, saved: store.DeepCopy()}
	if err := p.run(ctx); err != nil || p.wakeAt.IsZero() {
		return ctrl.Result{}, kube.IgnoreStale(err)
	}
	return ctrl.Result{RequeueAfter: max(time.Until(p.wakeAt), time.Millisecond)}, nil
}

func (p *pass) run(ctx context.Context) (err error) {
	if err := p.syncFinalizer(ctx); err != nil || p.store.DeletionTimestamp != nil && !p.deleting() {
		return err
	}
	if p.access, err = p.resolveAccess(ctx); err != nil {
		return err
	}
	ended, err := p.collect(ctx)
	if err != nil {
		return err
	}
	p.judgeSettings()
	if err := p.judgeJobs(ctx, ended); err != nil {
		return err
	}
	p.endPauses()
	p.scheduleRound()
	if err := p.trackRefill(ctx); err != nil {
		return err
	}
	// A Job is deleted only once all that it said is saved.
	if err := p.save(ctx); err != nil {
		return err
	}
	if err := p.deleteJobs(ctx, ended); err != nil {
		return err
	}
	if len(ended) > 0 {
		p.refusals.jobEnded(p.store.UID, p.now)
	}
	p.countTraffic(ended)
	return errors.Join(p.startJobs(ctx), p.save(ctx))
}

func (p *pass) startJobs(ctx context.Context) error {
	if p.deleting() {
		if refused, err := p.empty(ctx); err != nil || !refused {
			return err
		}
	}
	waiting, err := p.waitingImages(ctx)
	if err != nil || p.store.Spec.Suspend {
		return err
	}
	if !p.store.Ready() {
		if p.freeSlots() > 0 {
			p.probeIfDue(ctx)
		}
		return nil
	}
	if err := p.yieldOnlySlot(ctx, waiting); err != nil || p.freeSlots() <= 0 {
		return err
	}
	if err := p.dispatch(ctx, waiting); err != nil {
		return err
	}
	if err := p.continueSnapshots(ctx); err != nil {
		return err
	}
	if err := p.tidy(ctx); err != nil {
		return err
	}
	if err := p.checkSources(ctx); err != nil {
		return err
	}
	return p.continueRound(ctx)
}

// due reports whether a time has come, and if not, has the store looked at again then.
func (p *pass) due(at time.Time) bool {
	if !at.After(p.now) {
		return true
	}
	if p.wakeAt.IsZero() || at.Before(p.wakeAt) {
		p.wakeAt = at
	}
	return false
}

func (p *pass) setCondition(kind string, status metav1.ConditionStatus, reason, message string) {
	meta.SetStatusCondition(&p.store.Status.Conditions, metav1.Condition{Type: kind, Status: status, Reason: reason, Message: message})
}

func (p *pass) save(ctx context.Context) error {
	if err := kube.PatchStatus(ctx, p.client, p.saved, p.store); err != nil {
		return err
	}
	was, is := kube.Ready(p.saved.Status.Conditions), kube.Ready(p.store.Status.Conditions)
	switch {
	case is.Reason == was.Reason || is.Reason == reasonProbing:
	case p.store.Ready():
		kube.Event(p.events, p.store, corev1.EventTypeNormal, is.Reason, is.Message)
	default:
		kube.Event(p.events, p.store, corev1.EventTypeWarning, is.Reason, is.Message)
	}
	p.announceRound()
	p.announceJobs()
	p.saved = p.store.DeepCopy()
	return nil
}
