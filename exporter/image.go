package exporter

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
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
	explain(image, store)
	hurryIfAwaited(image, time.Now())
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
	status, now := &image.Status, metav1.Now()
	if store == nil || status.NextAttemptAt != nil && !status.NextAttemptAt.After(now.Time) {
		return ctrl.Result{}, nil
	}
	if status.Phase == v1alpha1.PhaseExported && widened(status.ChosenPlatforms, store.Spec.Platforms) {
		status.NextAttemptAt = &now
	}
	if status.Phase != v1alpha1.PhaseFailed || status.TriedWith == "" || outOfUse(image, now.Time) {
		return ctrl.Result{}, nil
	}
	means, err := r.meansOf(ctx, image, store)
	switch {
	case err != nil:
		return ctrl.Result{}, err
	case means != status.TriedWith:
		status.NextAttemptAt = &now
	case len(secretsOf(image, store)) > 0 && status.NextAttemptAt != nil:
		return ctrl.Result{RequeueAfter: secretPollInterval}, nil
	}
	return ctrl.Result{}, nil
}

// widened reports whether a choice of platforms has gained one. An empty choice is all of them.
func widened(was, is []v1alpha1.Platform) bool {
	return len(was) > 0 && (len(is) == 0 || slices.ContainsFunc(is, func(p v1alpha1.Platform) bool { return !slices.Contains(was, p) }))
}

// storeOf returns nil if the image's store does not exist.
func (r imageReconciler) storeOf(ctx context.Context, image *v1alpha1.ClusterImage) (*v1alpha1.ImageStore, error) {
	store, key := &v1alpha1.ImageStore{}, client.ObjectKey{Name: image.Spec.Store}
	err := r.client.Get(ctx, key, store)
	if err == nil && hasResult(image) && ofEarlierStore(image, store) {
		store = &v1alpha1.ImageStore{}
		err = r.live.Get(ctx, key, store) // it may be the cached store that is behind
	}
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return store, err
}

func explain(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore) {
	ref, err := imageref.Parse(image.Spec.Image)
	if err != nil {
		setPhase(image, v1alpha1.PhaseFailed, "InvalidReference", err.Error())
		return
	}
	if store != nil && hasResult(image) && ofEarlierStore(image, store) {
		markLost(image)
	}
	ready, blocked := kube.Ready(image.Status.Conditions), obstacle(store, ref.Host)
	switch {
	case hasResult(image):
		setPhase(image, image.Status.Phase, ready.Reason, ready.Message) // it holds for this generation too
	case blocked.Reason != "":
		setPhase(image, v1alpha1.PhasePending, blocked.Reason, fmt.Sprintf("ImageStore %s %s", image.Spec.Store, blocked.Message))
	case store.JobsStuck() != nil:
		setPhase(image, v1alpha1.PhasePending, store.JobsStuck().Reason, store.JobsStuck().Message)
	case ready.Reason != reasonPending:
		markPending(image)
	}
}

// ofEarlierStore reports whether the image was last tried on a store that has since been replaced.
func ofEarlierStore(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore) bool {
	return image.Status.StoreID != "" && store.Status.ID != "" && image.Status.StoreID != store.Status.ID
}

// obstacle says why the store takes no export from a host now, or is the zero value.
func obstacle(store *v1alpha1.ImageStore, host string) work.Fault {
	switch {
	case store == nil:
		return work.Fault{Reason: "StoreNotFound", Message: "does not exist. Create it."}
	case store.Spec.Suspend:
		return work.Fault{Reason: "StoreSuspended", Message: "is suspended. Set its spec.suspend to false."}
	case !store.Ready():
		return work.Fault{Reason: "StoreNotReady", Message: fmt.Sprintf("is not ready (%s). See: kubectl get imagestore %s",
			kube.Ready(store.Status.Conditions).Reason, store.Name)}
	case !pausedUntil(store, host).IsZero():
		return work.Fault{Reason: "RegistryPaused", Message: fmt.Sprintf("takes nothing from %s until %s, because of its rate limit.",
			host, pausedUntil(store, host).UTC().Format(time.RFC3339))}
	}
	return work.Fault{}
}
