package simulation

import (
	"context"
	"io"
	"log"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/wire"
)

// jobs plays the Job controller and the garbage collector, and runs each order with the real code.
type jobs struct {
	t      *testing.T
	client client.WithWatch
	disk   *disk
	// answered is told of each report that a Job has made, whether or not it is delivered.
	answered func(wire.Order, wire.Report)

	stalled atomic.Bool
	kill    atomic.Pointer[kill]
}

// kill ends the next Job early, and loses its report.
type kill struct {
	after   time.Duration
	evicted bool
}

func startJobs(t *testing.T, server *kubetest.Server, namespace string, d *disk, answered func(wire.Order, wire.Report)) *jobs {
	c, err := client.NewWithWatch(server.Config, client.Options{Scheme: server.Scheme(), Mapper: server.RESTMapper()})
	require.NoError(t, err)
	j := &jobs{t: t, client: c, disk: d, answered: answered}
	changes, err := c.Watch(t.Context(), &batchv1.JobList{}, client.InNamespace(namespace), &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	require.NoError(t, err)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		stops := map[string]context.CancelFunc{}
		for change := range changes.ResultChan() {
			switch job, _ := change.Object.(*batchv1.Job); change.Type {
			case watch.Added:
				var ctx context.Context
				ctx, stops[job.Name] = context.WithCancel(t.Context())
				running.Go(func() { j.run(ctx, job) })
			case watch.Deleted:
				stops[job.Name]()
			}
		}
	})
	return j
}

// run ends with its context, which ends when the Job is deleted.
func (j *jobs) run(ctx context.Context, job *batchv1.Job) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: job.Namespace, Name: job.Name}}
	pod := &corev1.Pod{ObjectMeta: job.Spec.Template.ObjectMeta, Spec: job.Spec.Template.Spec}
	pod.Namespace, pod.Name = job.Namespace, job.Name
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))}
	defer func() {
		<-ctx.Done()
		for _, owned := range []client.Object{pod, secret} {
			assert.NoError(j.t, client.IgnoreNotFound(j.client.Delete(context.WithoutCancel(ctx), owned)))
		}
	}()
	err := wait.PollUntilContextCancel(ctx, 20*time.Millisecond, false, func(ctx context.Context) (bool, error) {
		return !j.stalled.Load() && j.client.Get(ctx, client.ObjectKeyFromObject(secret), secret) == nil, nil
	})
	if err == nil {
		err = j.client.Create(ctx, pod)
	}
	if err == nil {
		pod.Status = j.carryOut(ctx, job.Name, secret.Data[work.OrderFile])
		pod.Status.ContainerStatuses[0].Name = pod.Spec.Containers[0].Name
		err = j.client.Status().Update(ctx, pod)
	}
	if ctx.Err() == nil {
		assert.NoError(j.t, err, "run Job %s", job.Name)
	}
}

func (j *jobs) carryOut(ctx context.Context, name string, encoded []byte) (status corev1.PodStatus) {
	order, err := wire.DecodeOrder(encoded)
	assert.NoError(j.t, err)
	j.disk.mount(&order.Store)
	encoded, err = order.Encode()
	assert.NoError(j.t, err)

	killed := j.kill.Swap(nil)
	if killed != nil {
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(ctx, killed.after)
		defer stop()
	}
	report := wire.Run(ctx, j.t, encoded, log.New(io.Discard, "", 0))
	j.answered(order, report)
	message, err := report.Encode()
	assert.NoError(j.t, err)
	for i := range order.Images {
		order.Images[i].Credentials = nil
	}
	j.t.Logf("Job %s (killed: %t) %+v answers %s", name, killed != nil, order.Images, message)

	exit := &corev1.ContainerStateTerminated{Message: string(message)}
	if killed != nil {
		exit = &corev1.ContainerStateTerminated{ExitCode: 2, Message: "killed"}
		if killed.evicted {
			status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}}
		}
	}
	status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: exit}}}
	return status
}
