// Package schedule carries out ExportSchedules. It creates a ClusterImageExport for each run, and deletes those that
// newer ones replace. It starts no Job itself.
package schedule

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/task"
)

// Install adds the reconciler and its gauges to the manager. They start once the cluster has the CRD, which
// `helm upgrade` does not install.
func Install(mgr ctrl.Manager, cluster *task.Cluster) error {
	r := reconciler{cluster}
	started := make(chan struct{})
	if cluster.Metrics != nil {
		gauges := &kube.ClusterGauges{Elected: started, Measure: r.measure, Gauges: []*prometheus.Desc{lastSuccess, overdue}}
		if err := cluster.Metrics.Register(gauges); err != nil {
			return err
		}
	}
	options := task.ControllerOptions(mgr, "schedule", 1)
	options.Reconciler = r
	options.DefaultFromConfig(mgr.GetControllerOptions())
	c, err := controller.NewUnmanaged("exportschedule", options)
	if err != nil {
		return err
	}
	watch := func(kind client.Object, enqueue handler.EventHandler) error {
		return c.Watch(source.Kind(mgr.GetCache(), kind, enqueue))
	}
	return errors.Join(
		watch(&v1alpha1.ExportSchedule{}, &handler.EnqueueRequestForObject{}),
		watch(&v1alpha1.ClusterImageExport{}, r.enqueueIf(func(schedule *v1alpha1.ExportSchedule, export client.Object) bool {
			return export.GetAnnotations()[annotationScheduleUID] == string(schedule.UID)
		})),
		watch(&v1alpha1.ImageStore{}, r.enqueueIf(func(schedule *v1alpha1.ExportSchedule, store client.Object) bool {
			return schedule.Spec.Template.Store == store.GetName()
		})),
		mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			if !kube.AwaitCRD(ctx, mgr, "ExportSchedule") {
				return nil
			}
			close(started)
			return c.Start(ctx)
		})),
	)
}

func (r reconciler) enqueueIf(concerns func(*v1alpha1.ExportSchedule, client.Object) bool) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, object client.Object) (requests []ctrl.Request) {
		var schedules v1alpha1.ExportScheduleList
		if err := r.Client.List(ctx, &schedules, client.UnsafeDisableDeepCopy); err != nil && ctx.Err() == nil {
			ctrl.LoggerFrom(ctx).Error(err, "Cannot list ExportSchedules")
		}
		for i := range schedules.Items {
			if concerns(&schedules.Items[i], object) {
				requests = append(requests, task.RequestFor(schedules.Items[i].Name)...)
			}
		}
		return requests
	})
}
