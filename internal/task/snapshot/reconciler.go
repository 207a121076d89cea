package snapshot

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/task"
)

const (
	// pollInterval spares a reconcile for each of thousands of images.
	pollInterval = time.Second
	// minWritingTime is the least that a snapshot's own Jobs get after the deadline for its images.
	minWritingTime = 10 * time.Minute

	reasonWriting          = "Writing"
	reasonDeadlineExceeded = "DeadlineExceeded"
)

// reconciler does everything for a ClusterImageExport except run its Jobs, which the store's loop does.
type reconciler struct{ cluster *task.Cluster }

// reconcile is one call of Reconcile.
type reconcile struct {
	*task.Cluster
	now    time.Time
	export *v1alpha1.ClusterImageExport
	// store is nil if it does not exist.
	store *v1alpha1.ImageStore
}

func installReconciler(mgr ctrl.Manager, cluster *task.Cluster) error {
	toExportsOfStore := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, store client.Object) (requests []ctrl.Request) {
		exports, err := exportsTo(ctx, cluster, store.GetName())
		if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Cannot list ClusterImageExports")
		}
		for _, export := range exports {
			requests = append(requests, task.RequestFor(export.Name)...)
		}
		return requests
	})
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1alpha1.ClusterImageExport{}).
		Watches(&v1alpha1.ImageStore{}, toExportsOfStore).
		WithOptions(task.ControllerOptions(mgr, "export", 2)).
		Complete(reconciler{cluster})
}

// exportsTo lists a store's exports. They belong to the cache.
func exportsTo(ctx context.Context, cluster *task.Cluster, store string) (exports []*v1alpha1.ClusterImageExport, _ error) {
	var list v1alpha1.ClusterImageExportList
	err := cluster.Client.List(ctx, &list, client.UnsafeDisableDeepCopy)
	for i := range list.Items {
		if list.Items[i].Spec.Store == store {
			exports = append(exports, &list.Items[i])
		}
	}
	return exports, err
}

// Reconcile implements reconcile.Reconciler.
func (c reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	r := &reconcile{Cluster: c.cluster, now: c.cluster.Clock.Now(), export: &v1alpha1.ClusterImageExport{}, store: &v1alpha1.ImageStore{}}
	if err := r.Client.Get(ctx, request.NamespacedName, r.export); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if err := r.Client.Get(ctx, client.ObjectKey{Name: r.export.Spec.Store}, r.store); apierrors.IsNotFound(err) {
		r.store = nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	if err := r.syncFinalizer(ctx); err != nil {
		return ctrl.Result{}, kube.IgnoreStale(err)
	}
	before := r.export.DeepCopy()
	if err := r.advance(ctx); err != nil {
		return ctrl.Result{}, err
	}
	if err := saveStatus(ctx, r.Cluster, before, r.export); err != nil {
		return ctrl.Result{}, kube.IgnoreStale(err)
	}
	if r.export.Status.CompletionTime == nil && r.export.DeletionTimestamp == nil {
		return ctrl.Result{RequeueAfter: pollInterval}, nil
	}
	result, err := r.expire(ctx)
	if err != nil || r.export.Status.CompletionTime == nil {
		return result, err
	}
	return result, deleteLists(ctx, r.Cluster, r.export)
}

func (r *reconcile) advance(ctx context.Context) error {
	status := &r.export.Status
	ready := kube.Ready(status.Conditions)
	setPhase(r.export, status.Phase, ready.Reason, ready.Message, r.now) // it holds for this generation too
	switch {
	case r.export.DeletionTimestamp != nil:
		r.explainJobs("Deleting", "The snapshot is being removed from the store.", task.RetainHint)
	case status.StartTime == nil:
		status.StartTime = &metav1.Time{Time: r.now}
	case status.Snapshot != nil && r.store != nil && r.store.Status.ID != "" && r.store.Status.ID != status.Snapshot.StoreID:
		return r.checkReplacement(ctx)
	case status.CompletionTime != nil:
	case status.Snapshot == nil:
		return r.awaitImages(ctx)
	case r.now.After(r.deadline().Add(max(r.deadline().Sub(status.StartTime.Time), minWritingTime))):
		r.abandon(reasonDeadlineExceeded, "The snapshot was not written in time; create another export. The last news was: "+ready.Message)
	default:
		r.explainJobs(reasonWriting, "The snapshot is being written.", "")
	}
	return nil
}

func (r *reconcile) deadline() time.Time {
	return r.export.Status.StartTime.Add(time.Duration(r.export.Spec.ActiveDeadlineSeconds) * time.Second)
}

// explainJobs says what the store's Jobs are doing for the export, unless the last has left its failure there.
func (r *reconcile) explainJobs(reason, message, hint string) {
	status := &r.export.Status
	if blocked := imagestate.Obstacle(r.store); blocked.Reason != "" {
		reason = blocked.Reason
		message = fmt.Sprintf("ImageStore %s %s%s", r.export.Spec.Store, blocked.Message, hint)
	} else if status.Snapshot != nil && status.Snapshot.Attempts > 0 {
		return
	}
	kube.SetReady(&status.Conditions, r.export.Generation, metav1.ConditionFalse, reason, message, r.now)
}

func (r *reconcile) checkReplacement(ctx context.Context) error {
	var store v1alpha1.ImageStore // it may be the cached store that is behind
	if err := r.Live.Get(ctx, client.ObjectKeyFromObject(r.store), &store); err != nil || store.Status.ID == r.export.Status.Snapshot.StoreID {
		return client.IgnoreNotFound(err)
	}
	if status := &r.export.Status; store.Inherited(status.Snapshot.StoreID, status.CompletionTime) {
		status.Snapshot.StoreID = store.Status.ID
		return nil
	}
	r.abandon(v1alpha1.ReasonStoreReplaced, fmt.Sprintf(
		"ImageStore %s was emptied or pointed elsewhere, so it may not have this snapshot. Create another export, or see: imagevault list --snapshots", store.Name))
	return nil
}

// mayDrop reports whether someone has asked for the export's data to go, and there may be some.
func mayDrop(ctx context.Context, cluster *task.Cluster, export *v1alpha1.ClusterImageExport) (bool, error) {
	if export.DeletionTimestamp == nil || export.Spec.DeletionPolicy != v1alpha1.DeletionDelete ||
		export.Status.Snapshot == nil || !controllerutil.ContainsFinalizer(export, v1alpha1.Finalizer) {
		return false, nil
	}
	going, err := kube.CRDDeleting(ctx, cluster.Live, "clusterimageexports")
	return err == nil && !going && cluster.Installed(ctx), err
}

func (r *reconcile) syncFinalizer(ctx context.Context) error {
	switch {
	case r.export.DeletionTimestamp != nil:
		if owed, err := mayDrop(ctx, r.Cluster, r.export); err != nil || owed {
			return err
		}
		return kube.RemoveFinalizer(ctx, r.Client, r.export)
	case r.export.Spec.DeletionPolicy != v1alpha1.DeletionDelete:
		return kube.RemoveFinalizer(ctx, r.Client, r.export)
	case r.Installed(ctx):
		return kube.AddFinalizer(ctx, r.Client, r.export)
	}
	return nil
}

// expire deletes an export whose time to live is over, unless it has just been changed.
func (r *reconcile) expire(ctx context.Context) (ctrl.Result, error) {
	ttl := r.export.Spec.TTLSecondsAfterFinished
	if ttl == nil || r.export.DeletionTimestamp != nil {
		return ctrl.Result{}, nil
	}
	if left := r.export.Status.CompletionTime.Add(time.Duration(*ttl) * time.Second).Sub(r.now); left > 0 {
		return ctrl.Result{RequeueAfter: left}, nil
	}
	return ctrl.Result{}, kube.IgnoreStale(r.Client.Delete(ctx, r.export, client.Preconditions{ResourceVersion: &r.export.ResourceVersion}))
}

func (r *reconcile) abandon(reason, message string) { abandon(r.export, reason, message, r.now) }
