package exporter

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
)

const (
	// snapshotPollInterval spares a reconcile for each of thousands of images.
	snapshotPollInterval = time.Second
	// minWritingTime is the least that a snapshot's own Jobs get after the deadline for its images.
	minWritingTime = 10 * time.Minute

	reasonWriting          = "Writing"
	reasonDeadlineExceeded = "DeadlineExceeded"
)

// snapshotReconciler does all for a ClusterImageExport but run its Jobs, which is for the store's pass.
type snapshotReconciler struct{ *env }

// taking is one round of work on one export.
type taking struct {
	*env
	now    time.Time
	export *v1alpha1.ClusterImageExport
	// store is nil if it does not exist.
	store *v1alpha1.ImageStore
}

// exportsTo lists a store's exports. They belong to the cache.
func (e *env) exportsTo(ctx context.Context, store string) (exports []*v1alpha1.ClusterImageExport, _ error) {
	var list v1alpha1.ClusterImageExportList
	err := e.client.List(ctx, &list, client.UnsafeDisableDeepCopy)
	for i := range list.Items {
		if list.Items[i].Spec.Store == store {
			exports = append(exports, &list.Items[i])
		}
	}
	return exports, err
}

// Reconcile implements reconcile.Reconciler.
func (r snapshotReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	t := &taking{env: r.env, now: time.Now(), export: &v1alpha1.ClusterImageExport{}, store: &v1alpha1.ImageStore{}}
	if err := r.client.Get(ctx, request.NamespacedName, t.export); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if err := r.client.Get(ctx, client.ObjectKey{Name: t.export.Spec.Store}, t.store); apierrors.IsNotFound(err) {
		t.store = nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	if err := t.syncFinalizer(ctx); err != nil {
		return ctrl.Result{}, kube.IgnoreStale(err)
	}
	before := t.export.DeepCopy()
	if err := t.advance(ctx); err != nil {
		return ctrl.Result{}, err
	}
	if err := r.saveExport(ctx, before, t.export); err != nil {
		return ctrl.Result{}, kube.IgnoreStale(err)
	}
	if t.export.Status.CompletionTime == nil && t.export.DeletionTimestamp == nil {
		return ctrl.Result{RequeueAfter: snapshotPollInterval}, nil
	}
	return t.expire(ctx)
}

func (t *taking) advance(ctx context.Context) error {
	status := &t.export.Status
	ready := kube.Ready(status.Conditions)
	setExportPhase(t.export, status.Phase, ready.Reason, ready.Message) // it holds for this generation too
	switch {
	case t.export.DeletionTimestamp != nil:
		t.explainJobs("Deleting", "The snapshot is being removed from the store.", wayOut)
	case status.StartTime == nil:
		status.StartTime = &metav1.Time{Time: t.now}
	case status.Snapshot != nil && t.store != nil && t.store.Status.ID != "" && t.store.Status.ID != status.Snapshot.StoreID:
		return t.checkReplacement(ctx)
	case status.CompletionTime != nil:
	case status.Snapshot == nil:
		return t.awaitImages(ctx)
	case t.now.After(t.deadline().Add(max(t.deadline().Sub(status.StartTime.Time), minWritingTime))):
		abandon(t.export, reasonDeadlineExceeded, "The snapshot was not written in time; create another export. The last news was: "+ready.Message)
	default:
		t.explainJobs(reasonWriting, "The snapshot is being written.", "")
	}
	return nil
}

func (t *taking) deadline() time.Time {
	return t.export.Status.StartTime.Add(time.Duration(t.export.Spec.ActiveDeadlineSeconds) * time.Second)
}

// explainJobs says what the store's Jobs are doing for the export, unless the last has left its failure there.
func (t *taking) explainJobs(reason, message, escape string) {
	status := &t.export.Status
	if blocked := imagestate.Obstacle(t.store, ""); blocked.Reason != "" {
		reason, message = blocked.Reason, fmt.Sprintf("ImageStore %s %s%s", t.export.Spec.Store, blocked.Message, escape)
	} else if status.Snapshot != nil && status.Snapshot.Attempts > 0 {
		return
	}
	kube.SetReady(&status.Conditions, t.export.Generation, metav1.ConditionFalse, reason, message)
}

func (t *taking) checkReplacement(ctx context.Context) error {
	var store v1alpha1.ImageStore // it may be the cached store that is behind
	if err := t.live.Get(ctx, client.ObjectKeyFromObject(t.store), &store); err != nil || store.Status.ID == t.export.Status.Snapshot.StoreID {
		return client.IgnoreNotFound(err)
	}
	abandon(t.export, "StoreReplaced", fmt.Sprintf("ImageStore %s was emptied or points elsewhere, so it does not have this snapshot. Create another export.", store.Name))
	return nil
}

func setExportPhase(export *v1alpha1.ClusterImageExport, phase v1alpha1.Phase, reason, message string) {
	ready := metav1.ConditionFalse
	if phase == v1alpha1.PhaseExported {
		ready = metav1.ConditionTrue
	}
	export.Status.Phase = phase
	kube.SetReady(&export.Status.Conditions, export.Generation, ready, reason, message)
}

// abandon ends an export that has no snapshot to show.
func abandon(export *v1alpha1.ClusterImageExport, reason, message string) {
	status := &export.Status
	status.Active, status.Succeeded, status.Failed = 0, 0, status.Desired
	if status.CompletionTime == nil {
		status.CompletionTime = new(metav1.Now())
	}
	setExportPhase(export, v1alpha1.PhaseFailed, reason, message)
}

// complete ends an export whose snapshot is written.
func complete(export *v1alpha1.ClusterImageExport) {
	status := &export.Status
	status.CompletionTime = new(metav1.Now())
	if status.Failed == 0 {
		setExportPhase(export, v1alpha1.PhaseExported, imagestate.ReasonExported, fmt.Sprintf("The snapshot holds %s.", english.Plural(int(status.Succeeded), "image", "")))
	} else {
		setExportPhase(export, v1alpha1.PhaseFailed, "ImagesFailed",
			fmt.Sprintf("The snapshot holds only %d of %d images. See status.failedImages.", status.Succeeded, status.Desired))
	}
}

// saveExport writes the status, and an event when the export has ended.
func (e *env) saveExport(ctx context.Context, before, export *v1alpha1.ClusterImageExport) error {
	if err := kube.PatchStatus(ctx, e.client, before, export); err != nil || before.Status.Phase == export.Status.Phase {
		return err
	}
	switch ready := kube.Ready(export.Status.Conditions); export.Status.Phase {
	case v1alpha1.PhaseExported:
		kube.Event(e.events, export, corev1.EventTypeNormal, ready.Reason, ready.Message)
	case v1alpha1.PhaseFailed:
		kube.Event(e.events, export, corev1.EventTypeWarning, ready.Reason, ready.Message)
	}
	return nil
}
