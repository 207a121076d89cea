package export

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/credentials"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/task"
)

// imageReconciler keeps the status of a ClusterImage true while no Job has it.
type imageReconciler struct{ *task.Cluster }

func installImageReconciler(mgr ctrl.Manager, cluster *task.Cluster) error {
	toImagesOfStore := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, store client.Object) (requests []ctrl.Request) {
		images, err := cluster.Images(ctx, task.AllImages, store.GetName())
		if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Cannot list ClusterImages")
		}
		for i := range images {
			requests = append(requests, task.RequestFor(images[i].Name)...)
		}
		return requests
	})
	mattersToImages := predicate.Funcs{UpdateFunc: func(update event.UpdateEvent) bool {
		old, store := update.ObjectOld.(*v1alpha1.ImageStore), update.ObjectNew.(*v1alpha1.ImageStore)
		return old.Generation != store.Generation || old.Status.ID != store.Status.ID || imagestate.Obstacle(old) != imagestate.Obstacle(store) ||
			!slices.Equal(old.Status.PausedRegistries, store.Status.PausedRegistries) ||
			old.JobsStuck() != nil && store.JobsStuck() == nil // not the reverse: a tight quota would keep rewriting a whole backlog
	}}
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1alpha1.ClusterImage{}).
		Watches(&v1alpha1.ImageStore{}, toImagesOfStore, builder.WithPredicates(mattersToImages)).
		WithOptions(task.ControllerOptions(mgr, "clusterImage", 4)).
		Complete(imageReconciler{cluster})
}

// Reconcile implements reconcile.Reconciler.
func (r imageReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	image := &v1alpha1.ClusterImage{}
	if err := r.Client.Get(ctx, request.NamespacedName, image); err != nil || image.Status.Job != "" {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	store, err := r.storeOf(ctx, image)
	if err != nil {
		return ctrl.Result{}, err
	}
	var pausedUntil time.Time
	if store != nil && !imagestate.HasResult(image) {
		if pausedUntil, err = r.Credentials.PausedUntil(ctx, image, store); err != nil {
			return ctrl.Result{}, err
		}
	}
	before := image.DeepCopy()
	imagestate.StoreSeen(image, store, pausedUntil, r.Clock.Now())
	result, err := r.retryIfChanged(ctx, image, store)
	if err != nil {
		return ctrl.Result{}, err
	}
	return result, kube.IgnoreStale(kube.PatchStatus(ctx, r.Client, before, image))
}

// secretPollInterval is how soon a failed image notices that one of its Secrets was corrected.
const secretPollInterval = 10 * time.Second

// retryIfChanged makes an image due whose last attempt might end differently now. Only the Secrets of an image that
// is in use are polled.
func (r imageReconciler) retryIfChanged(ctx context.Context, image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore) (ctrl.Result, error) {
	status := &image.Status
	now := r.Clock.Now()
	retriesEnded := imagestate.RetriesEnded(image, now)
	due := !retriesEnded && status.NextAttemptAt != nil && !status.NextAttemptAt.After(now)
	if store == nil || due || status.Phase != v1alpha1.PhaseFailed || status.TriedWith == "" || imagestate.LongUnused(image, now) {
		return ctrl.Result{}, nil
	}
	fingerprint, err := r.AttemptFingerprint(ctx, image, store)
	switch {
	case err != nil:
		return ctrl.Result{}, err
	case fingerprint != status.TriedWith:
		if retriesEnded {
			imagestate.Retained(image)
		}
		imagestate.RetryNow(image, now)
	case len(credentials.SecretsOf(image, store)) > 0 && status.NextAttemptAt != nil && status.Disuse == nil:
		return ctrl.Result{RequeueAfter: secretPollInterval}, nil
	}
	return ctrl.Result{}, nil
}

// storeOf returns nil if the image's store does not exist.
func (r imageReconciler) storeOf(ctx context.Context, image *v1alpha1.ClusterImage) (*v1alpha1.ImageStore, error) {
	store := &v1alpha1.ImageStore{}
	key := client.ObjectKey{Name: image.Spec.Store}
	err := r.Client.Get(ctx, key, store)
	if err == nil && imagestate.HasResult(image) && imagestate.OfEarlierStore(image, store) {
		store = &v1alpha1.ImageStore{}
		err = r.Live.Get(ctx, key, store) // it may be the cached store that is behind
	}
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return store, err
}
