package export

import (
	"context"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/task"
)

// followInterval is how old an export Job's pod is when its log is first read, and the time between two reads. Most
// Jobs end sooner.
const followInterval = 5 * time.Second

// follower shows what the pods of export Jobs log on their images. It is no part of the store's loop, which a slow
// kubelet must not hold up.
type follower struct {
	*task.Cluster
	pods corev1client.PodInterface
}

func installFollower(mgr ctrl.Manager, cluster *task.Cluster) error {
	core, err := corev1client.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	exports := predicate.NewPredicateFuncs(func(pod client.Object) bool { return pod.GetLabels()[jobs.LabelKind] == kind.Name })
	exports.UpdateFunc = func(event.UpdateEvent) bool { return false } // only time causes another read
	return ctrl.NewControllerManagedBy(mgr).
		Named("exportlog").
		For(&corev1.Pod{}, builder.OnlyMetadata, builder.WithPredicates(exports)).
		WithOptions(task.ControllerOptions(mgr, "pod", 4)).
		Complete(follower{cluster, core.Pods(cluster.Namespace)})
}

// Reconcile implements reconcile.Reconciler.
func (f follower) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	pod := &metav1.PartialObjectMetadata{}
	pod.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Pod"))
	if err := f.Client.Get(ctx, request.NamespacedName, pod); err != nil || metav1.GetControllerOf(pod) == nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if age := f.Clock.Since(pod.CreationTimestamp.Time); age < followInterval {
		return ctrl.Result{RequeueAfter: followInterval - max(age, 0)}, nil
	}
	job := &metav1.PartialObjectMetadata{}
	job.SetGroupVersionKind(batchv1.SchemeGroupVersion.WithKind("Job"))
	if err := f.Client.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: metav1.GetControllerOf(pod).Name}, job); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	events, err := jobs.LastEvents(ctx, f.pods, pod.Name)
	if err != nil { // the pod has not started, or its kubelet is out of reach
		ctrl.LoggerFrom(ctx).V(1).Info("Cannot read a Job's log", "cause", err.Error())
		return ctrl.Result{RequeueAfter: 2 * followInterval}, nil
	}
	for index, subject := range jobs.SubjectsOf(job) {
		if event, logged := events[index]; logged {
			if err := f.show(ctx, subject.Name, job.Name, event.Waiting); err != nil {
				return ctrl.Result{}, err
			}
		}
	}
	return ctrl.Result{RequeueAfter: followInterval}, nil
}

// show makes no request unless the image's status changes.
func (f follower) show(ctx context.Context, name, job, reason string) error {
	cached := &v1alpha1.ClusterImage{}
	if err := f.Client.Get(ctx, client.ObjectKey{Name: name}, cached); err != nil {
		return client.IgnoreNotFound(err)
	}
	_, _, err := f.Writer().Update(ctx, cached, func(image *v1alpha1.ClusterImage) error {
		imagestate.JobWaits(image, job, reason, f.Clock.Now())
		return nil
	})
	return client.IgnoreNotFound(err)
}
