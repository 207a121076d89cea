package export

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

// reopenDelay is the time between two tries to open the log of a pod that has not changed.
const reopenDelay = 5 * time.Second

// follower streams the log of each export Job's pod. It is no part of the store's loop, which a slow
// kubelet must not hold up.
type follower struct {
	*task.Cluster
	pods   corev1client.PodInterface
	meters meters
	// answersLost is true from when a Job's answers could not all be read, until one is read from a log again.
	answersLost atomic.Bool

	mutex sync.Mutex
	// streams are by the name of the pod.
	streams map[string]*stream
	running sync.WaitGroup
}

type stream struct {
	log        *jobLog
	podChanged chan struct{}
	stop       context.CancelFunc
}

func installFollower(mgr ctrl.Manager, cluster *task.Cluster, meters meters) (*follower, error) {
	core, err := corev1client.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	f := &follower{Cluster: cluster, pods: core.Pods(cluster.Namespace), meters: meters, streams: map[string]*stream{}}
	if err := mgr.Add(f); err != nil {
		return nil, err
	}
	exports := predicate.NewPredicateFuncs(func(pod client.Object) bool { return pod.GetLabels()[jobs.LabelKind] == kind.Name })
	return f, ctrl.NewControllerManagedBy(mgr).
		Named("exportlog").
		For(&corev1.Pod{}, builder.OnlyMetadata, builder.WithPredicates(exports)).
		WithOptions(task.ControllerOptions(mgr, "pod", 1)).
		Complete(f)
}

// Start implements manager.Runnable, so that the manager waits for the streams when it stops.
func (f *follower) Start(ctx context.Context) error {
	<-ctx.Done()
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.running.Wait()
	return nil
}

// Reconcile implements reconcile.Reconciler. It keeps a stream for as long as the pod exists.
func (f *follower) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	pod := &metav1.PartialObjectMetadata{}
	pod.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Pod"))
	err := f.Client.Get(ctx, request.NamespacedName, pod)
	f.mutex.Lock()
	defer f.mutex.Unlock()
	switch s := f.streams[request.Name]; {
	case s != nil && apierrors.IsNotFound(err):
		s.stop()
		delete(f.streams, request.Name)
	case s != nil:
		signal(s.podChanged)
	case err == nil && metav1.GetControllerOf(pod) != nil:
		return f.follow(ctx, pod)
	}
	return ctrl.Result{}, client.IgnoreNotFound(err)
}

func (f *follower) follow(ctx context.Context, pod *metav1.PartialObjectMetadata) (ctrl.Result, error) {
	job := &metav1.PartialObjectMetadata{}
	job.SetGroupVersionKind(batchv1.SchemeGroupVersion.WithKind("Job"))
	err := f.Client.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: metav1.GetControllerOf(pod).Name}, job)
	if err != nil || ctx.Err() != nil { // the cache may have the pod before its Job
		return ctrl.Result{RequeueAfter: time.Second}, client.IgnoreNotFound(err)
	}
	s := &stream{log: newJobLog(), podChanged: make(chan struct{}, 1)}
	ctx, s.stop = context.WithCancel(ctx)
	f.streams[pod.Name] = s
	finals := make(chan struct{}, 1)
	f.running.Go(func() { f.read(ctx, pod.Name, s, finals) })
	f.running.Go(func() { newPublisher(f, job, s.log).run(ctx, finals) })
	return ctrl.Result{}, nil
}

// read opens a pod's log again and again, and signals each final event.
func (f *follower) read(ctx context.Context, pod string, s *stream, finals chan<- struct{}) {
	for ctx.Err() == nil {
		err := jobs.FollowLog(ctx, f.pods, pod, func(log io.Reader) error {
			s.log.setFollowing(true, f.Clock.Now())
			defer s.log.setFollowing(false, time.Time{})
			return work.ReadEvents(log, func(event work.Event) {
				s.log.add(event, f.Clock.Now())
				if event.Final() {
					f.answersLost.Store(false)
					signal(finals)
				}
			})
		})
		if err != nil { // the pod has not started, or its kubelet is out of reach
			ctrl.LoggerFrom(ctx).V(1).Info("Cannot read a Job's log", "cause", err.Error())
		}
		select {
		case <-ctx.Done():
		case <-s.podChanged:
		case <-time.After(reopenDelay):
		}
	}
}

// logOf returns an empty log for a Job that is not followed.
func (f *follower) logOf(job *jobs.Job) *jobLog {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if job.Pod != nil && f.streams[job.Pod.Name] != nil {
		return f.streams[job.Pod.Name].log
	}
	return newJobLog()
}

func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
