package exporter

import (
	"context"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
)

func setupStores(mgr ctrl.Manager, e *env) error {
	toStoreOfJob := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []ctrl.Request {
		return requestFor(object.GetAnnotations()[annotationStore])
	})
	toStoreOfImage := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []ctrl.Request {
		if image := object.(*v1alpha1.ClusterImage); imagestate.Queued(image) || imagestate.Expired(image) {
			return requestFor(image.Spec.Store)
		}
		return nil
	})
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1alpha1.ImageStore{}).
		Watches(&v1alpha1.ClusterImage{}, toStoreOfImage).
		Watches(&v1alpha1.ClusterImageExport{}, handler.EnqueueRequestsFromMapFunc(toStoreOfExport)).
		Watches(&admissionv1.ValidatingWebhookConfiguration{}, handler.EnqueueRequestsFromMapFunc(e.allStores)).
		WatchesMetadata(&batchv1.Job{}, toStoreOfJob).
		WatchesMetadata(&corev1.Pod{}, toStoreOfJob).
		Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(e.storesNaming)).
		Watches(&corev1.PersistentVolumeClaim{}, handler.EnqueueRequestsFromMapFunc(e.storesNaming)).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4, RateLimiter: kube.RetryWithin(30 * time.Second)}).
		Complete(storeReconciler{e})
}

func toStoreOfExport(_ context.Context, object client.Object) []ctrl.Request {
	if export := object.(*v1alpha1.ClusterImageExport); needsJob(export) {
		return requestFor(export.Spec.Store)
	}
	return nil
}

// storesNaming finds the stores that use a Secret or a claim.
func (e *env) storesNaming(ctx context.Context, object client.Object) []ctrl.Request {
	return e.storesWhere(ctx, func(spec *v1alpha1.ImageStoreSpec) bool {
		return spec.S3 != nil && spec.S3.SecretName == object.GetName() || spec.Volume != nil && spec.Volume.ClaimName == object.GetName()
	})
}

func (e *env) allStores(ctx context.Context, _ client.Object) []ctrl.Request {
	return e.storesWhere(ctx, func(*v1alpha1.ImageStoreSpec) bool { return true })
}

func (e *env) storesWhere(ctx context.Context, wanted func(*v1alpha1.ImageStoreSpec) bool) (requests []ctrl.Request) {
	var stores v1alpha1.ImageStoreList
	if err := e.client.List(ctx, &stores, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot list ImageStores")
	}
	for i := range stores.Items {
		if wanted(&stores.Items[i].Spec) {
			requests = append(requests, requestFor(stores.Items[i].Name)...)
		}
	}
	return requests
}

func setupImages(mgr ctrl.Manager, e *env) error {
	toImagesOfStore := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, store client.Object) (requests []ctrl.Request) {
		images, err := e.images(ctx, indexStore, store.GetName())
		if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Cannot list ClusterImages")
		}
		for i := range images {
			requests = append(requests, requestFor(images[i].Name)...)
		}
		return requests
	})
	mattersToImages := predicate.Funcs{UpdateFunc: func(update event.UpdateEvent) bool {
		old, store := update.ObjectOld.(*v1alpha1.ImageStore), update.ObjectNew.(*v1alpha1.ImageStore)
		return old.Generation != store.Generation || old.Status.ID != store.Status.ID || imagestate.Obstacle(old, "") != imagestate.Obstacle(store, "") ||
			!slices.Equal(old.Status.PausedRegistries, store.Status.PausedRegistries) ||
			old.JobsStuck() != nil && store.JobsStuck() == nil // not the reverse: a tight quota would keep rewriting a whole backlog
	}}
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1alpha1.ClusterImage{}).
		Watches(&v1alpha1.ImageStore{}, toImagesOfStore, builder.WithPredicates(mattersToImages)).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4, RateLimiter: kube.RetryWithin(30 * time.Second)}).
		Complete(imageReconciler{e})
}

func setupSnapshots(mgr ctrl.Manager, e *env) error {
	toExportsOfStore := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, store client.Object) (requests []ctrl.Request) {
		exports, err := e.exportsTo(ctx, store.GetName())
		if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Cannot list ClusterImageExports")
		}
		for _, export := range exports {
			requests = append(requests, requestFor(export.Name)...)
		}
		return requests
	})
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1alpha1.ClusterImageExport{}).
		Watches(&v1alpha1.ImageStore{}, toExportsOfStore).
		WithOptions(controller.Options{MaxConcurrentReconciles: 2, RateLimiter: kube.RetryWithin(30 * time.Second)}).
		Complete(snapshotReconciler{e})
}

func requestFor(name string) []ctrl.Request {
	return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: name}}}
}
