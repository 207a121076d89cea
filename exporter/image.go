package exporter

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
)

// imageReconciler keeps the status of a ClusterImage true while no Job has it.
type imageReconciler struct{ *env }

// Reconcile implements reconcile.Reconciler.
func (r imageReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	image := &v1alpha1.ClusterImage{}
	if err := r.client.Get(ctx, request.NamespacedName, image); err != nil || image.Status.Job != "" {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	store, err := r.storeOf(ctx, image)
	if err != nil {
		return ctrl.Result{}, err
	}
	before := image.DeepCopy()
	imagestate.StoreSeen(image, store, time.Now())
	result, err := r.retryIfChanged(ctx, image, store)
	if err != nil {
		return ctrl.Result{}, err
	}
	return result, kube.IgnoreStale(kube.PatchStatus(ctx, r.client, before, image))
}

// secretPollInterval is how soon a failed image notices that one of its Secrets was corrected.
const secretPollInterval = 10 * time.Second

// retryIfChanged makes an image due whose last attempt might end differently now.
func (r imageReconciler) retryIfChanged(ctx context.Context, image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore) (ctrl.Result, error) {
	status, now := &image.Status, time.Now()
	due := status.NextAttemptAt != nil && !status.NextAttemptAt.After(now)
	if store == nil || due || status.Phase != v1alpha1.PhaseFailed || status.TriedWith == "" || imagestate.OutOfUse(image, now) {
		return ctrl.Result{}, nil
	}
	means, err := r.meansOf(ctx, image, store)
	switch {
	case err != nil:
		return ctrl.Result{}, err
	case means != status.TriedWith:
		imagestate.RetryNow(image, now)
	case len(secretsOf(image, store)) > 0 && status.NextAttemptAt != nil:
		return ctrl.Result{RequeueAfter: secretPollInterval}, nil
	}
	return ctrl.Result{}, nil
}

// storeOf returns nil if the image's store does not exist.
func (r imageReconciler) storeOf(ctx context.Context, image *v1alpha1.ClusterImage) (*v1alpha1.ImageStore, error) {
	store, key := &v1alpha1.ImageStore{}, client.ObjectKey{Name: image.Spec.Store}
	err := r.client.Get(ctx, key, store)
	if err == nil && imagestate.HasResult(image) && imagestate.OfEarlierStore(image, store) {
		store = &v1alpha1.ImageStore{}
		err = r.live.Get(ctx, key, store) // it may be the cached store that is behind
	}
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return store, err
}
