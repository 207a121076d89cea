package replication

import (
	"context"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/task"
)

// Install wakes the loops of all replicas when any store changes or gains something. There are few, and a chain makes
// one depend on more than its own source.
func (Task) Install(_ context.Context, _ ctrl.Manager, cluster *task.Cluster, loop *builder.Builder) error {
	toReplicas := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) (requests []ctrl.Request) {
		stores, err := listStores(ctx, cluster)
		if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Cannot list ImageStores")
		}
		for i := range stores {
			if stores[i].Spec.ReplicaOf != "" {
				requests = append(requests, task.RequestFor(stores[i].Name)...)
			}
		}
		return requests
	})
	exported := predicate.Funcs{UpdateFunc: func(update event.UpdateEvent) bool {
		return !update.ObjectOld.(*v1alpha1.ClusterImage).Status.ExportedAt.Equal(update.ObjectNew.(*v1alpha1.ClusterImage).Status.ExportedAt)
	}}
	completed := predicate.NewPredicateFuncs(func(export client.Object) bool {
		return export.(*v1alpha1.ClusterImageExport).Status.CompletionTime != nil
	})
	loop.Watches(&v1alpha1.ImageStore{}, toReplicas).
		Watches(&v1alpha1.ClusterImage{}, toReplicas, builder.WithPredicates(exported)).
		Watches(&v1alpha1.ClusterImageExport{}, toReplicas, builder.WithPredicates(completed))
	return nil
}
