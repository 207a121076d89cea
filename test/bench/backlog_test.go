//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

// BenchmarkBacklog times exports on the cluster beside Jobs that do nothing. The empty Jobs of the backlog take over
// ten minutes, so each part can be picked alone. The backlog has a target only if both of its parts ran.
func BenchmarkBacklog(b *testing.B) {
	const backlog, concurrency, singles = 1000, 5, 9
	cluster.Install(b, "store.s3.bucket="+cluster.NewBucket(b), fmt.Sprint("store.maxConcurrentJobs=", concurrency), fmt.Sprint("maxPendingImagesPerNamespace=", 2*backlog))
	d := newDeployer(b)
	d.emptyJobs(1, 1)
	d.deploy(1)
	part := func(name string, measure func()) {
		b.Run(name, func(sub *testing.B) {
			d.b = sub
			measure()
		})
	}

	part("One", func() {
		oursTook, peerTook := interleave(singles, func() time.Duration { return d.deploy(1) }, func() time.Duration { return d.emptyJobs(1, 1) })
		report(figure{
			name: "one small image, from pod to Exported", unit: "s", atMost: 1,
			ours: oursTook.percentile(50, time.Second), peer: peerTook.percentile(50, time.Second),
		})
	})
	row := figure{name: fmt.Sprintf("a backlog of %d small images", backlog), unit: "s"}
	part("Images", func() { row.ours = d.deploy(backlog).Seconds() })
	part("EmptyJobs", func() { row.peer = d.emptyJobs(backlog, concurrency).Seconds() })
	switch {
	case row.ours != 0 && row.peer != 0:
		row.atMost = 1.0 / 12
		report(row)
	case row.ours != 0:
		report(row)
	case row.peer != 0:
		report(figure{name: fmt.Sprintf("%d empty Jobs", backlog), unit: "s", ours: row.peer})
	}
}

// deployer makes pods with new images, and empty Jobs, in a namespace of its own.
type deployer struct {
	b         *testing.B
	client    client.WithWatch
	namespace string
	made      int
}

func newDeployer(b *testing.B) *deployer {
	return &deployer{b: b, client: cluster.Client(b), namespace: cluster.NewNamespace(b)}
}

// deploy times new images on a store that has nothing else to do.
func (d *deployer) deploy(count int) time.Duration {
	pods := d.newPods(count)
	kubetest.Eventually(d.b, "earlier Jobs are gone", func() bool { return cluster.Kubectl(d.b, "get", "jobs", "-n", cluster.Namespace, "-o", "name") == "" })
	return d.untilExported(pods)
}

// newPods pushes an image for each.
func (d *deployer) newPods(count int) (pods []*corev1.Pod) {
	for range count {
		d.made++
		image := fmt.Sprintf("%s/%s/app-%d:v1", cluster.Registry, d.namespace, d.made)
		lab.PushRunnable(d.b, image)
		pods = append(pods, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: d.namespace, GenerateName: "app-"},
			Spec:       corev1.PodSpec{SchedulerName: "nobody", Containers: []corev1.Container{{Name: "app", Image: image}}},
		})
	}
	return pods
}

// untilExported returns the time from the first pod's creation until every image is Exported.
func (d *deployer) untilExported(pods []*corev1.Pod) time.Duration {
	exported := d.watch(&v1alpha1.ClusterImageList{}, client.MatchingLabels{v1alpha1.LabelFirstSeenIn: d.namespace}, client.MatchingFields{"status.phase": "Exported"})
	defer exported.Stop()
	start, waiting := time.Now(), map[string]bool{}
	for _, pod := range pods {
		waiting[pod.Spec.Containers[0].Image] = true
		require.NoError(d.b, d.client.Create(d.b.Context(), pod))
	}
	for len(waiting) > 0 {
		delete(waiting, d.next(exported).(*v1alpha1.ClusterImage).Spec.Image)
	}
	return time.Since(start)
}

// emptyJobs starts the next Job as soon as one is Complete, and returns the time until all are.
func (d *deployer) emptyJobs(count, concurrency int) time.Duration {
	jobs := d.watch(&batchv1.JobList{}, client.InNamespace(d.namespace))
	defer jobs.Stop()
	start, running := time.Now(), map[string]bool{}
	for left := count; left > 0 || len(running) > 0; {
		for ; left > 0 && len(running) < concurrency; left-- {
			running[d.startEmptyJob()] = true
		}
		if job := d.next(jobs).(*batchv1.Job); job.Status.CompletionTime != nil {
			delete(running, job.Name)
		}
	}
	return time.Since(start)
}

func (d *deployer) startEmptyJob() string {
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Namespace: d.namespace, GenerateName: "empty-"},
		Spec: batchv1.JobSpec{TTLSecondsAfterFinished: new(int32(0)), Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false),
			Containers: []corev1.Container{{
				Name: "empty", Image: cluster.Registry + "/library/busybox:latest", ImagePullPolicy: corev1.PullIfNotPresent, Command: []string{"true"},
			}},
		}}},
	}
	require.NoError(d.b, d.client.Create(d.b.Context(), job))
	return job.Name
}

func (d *deployer) watch(list client.ObjectList, options ...client.ListOption) watch.Interface {
	events, err := d.client.Watch(d.b.Context(), list, append(options, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})...)
	require.NoError(d.b, err)
	return events
}

func (d *deployer) next(events watch.Interface) any {
	select {
	case event, open := <-events.ResultChan():
		require.True(d.b, open, "the watch ended")
		return event.Object
	case <-time.After(kubetest.Patience):
		d.b.Fatal("nothing happens any more")
		return nil
	}
}
