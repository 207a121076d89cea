//go:build bench

package bench

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

const runningImages = `imagevault_running_images\{.*\}`

// BenchmarkManager starts the manager in a cluster that is full already. The smaller ones give the cost of a pod and of an image.
func BenchmarkManager(b *testing.B) {
	cluster.Run(b, "make", "--silent", "build")
	for _, size := range []struct {
		pods, images       int
		maxMiB, maxSeconds float64
	}{{1500, 200, 0, 0}, {1500, 2000, 0, 0}, {15_000, 2000, 150, 15}, {150_000, 20_000, 512, 0}} {
		name := fmt.Sprintf("%d pods and %d images", size.pods, size.images)
		b.Run(name, func(b *testing.B) {
			c := cluster.Client(b)
			cluster.Install(b, "replicas=1")
			images := seedRecords(b, c, size.images)
			restart := cluster.StopManager(b)
			replaceScheduler(b, c)
			seedPods(b, c, size.pods, images)
			start := time.Now()
			restart()
			ready := time.Since(start)

			writes := writesAtRest(b)
			images.requireUntouched(b, c)
			require.Zero(b, writes, "writes at rest, other than the lease's")
			require.EqualValues(b, size.images+1, managerMetric(b, runningImages), "the manager must know what runs, itself included")
			start = time.Now()
			cluster.Run(b, "bin/imagevault", "status") // it fails unless everything is backed up
			status := time.Since(start)

			var exported, scraped time.Duration
			d := newDeployer(b)
			whileNamespacesComeAndGo(b, c, func() {
				exported = d.deploy(1)
				scraped = freshScrape(b, d, size.images+1)
			})
			require.Equal(b, "0", cluster.Kubectl(b, "get", "pods", "-n", cluster.Namespace, "-l", "app.kubernetes.io/component=manager",
				"-o", "jsonpath={.items[*].status.containerStatuses[*].restartCount}"), "restarts of the manager")
			report(figure{name: "imagevault status, " + name, unit: "s", ours: status.Seconds()},
				figure{name: "one image from pod to Exported, " + name, unit: "s", ours: exported.Seconds()},
				figure{name: "one metrics scrape, " + name, unit: "s", ours: scraped.Seconds()},
				figure{name: "manager ready, " + name, unit: "s", ours: ready.Seconds(), atMost: size.maxSeconds},
				figure{name: "manager's peak memory, " + name, unit: "MiB", ours: managerPeakMiB(b), atMost: size.maxMiB})
			cluster.StopManager(b) // or it would record images again while the clean-up is under way
		})
	}
}

// BenchmarkReconcile compares the reconcilers' time for one new image among few and among many.
func BenchmarkReconcile(b *testing.B) {
	const exports = 20
	perImage := map[int]float64{}
	for _, images := range []int{100, 10_000} {
		b.Run(fmt.Sprint(images), func(b *testing.B) {
			cluster.Install(b, "replicas=1")
			seedRecords(b, cluster.Client(b), images)
			d := newDeployer(b)
			d.deploy(1)
			writesAtRest(b)
			const spent = `controller_runtime_reconcile_time_seconds_sum\{controller="(?:imagestore|clusterimage)"\}`
			before := managerMetric(b, spent)
			for range exports {
				d.deploy(1)
			}
			perImage[images] = 1000 * (managerMetric(b, spent) - before) / exports
		})
	}
	report(figure{name: "reconcile one image among 10,000, beside among 100", unit: "ms", ours: perImage[10_000], peer: perImage[100], atMost: 1.25})
}

// seedPods makes pods of a usual size, with two containers each. They have no node, but say that they run.
func seedPods(b *testing.B, c client.Client, count int, images records) {
	namespace := cluster.NewNamespace(b)
	var env []corev1.EnvVar
	for n := range 10 {
		env = append(env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", n), Value: "https://service.namespace.svc.cluster.local:8443/api/v1"})
	}
	model := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "model", Labels: map[string]string{
			"app.kubernetes.io/name": "model", "app.kubernetes.io/instance": "production", "app.kubernetes.io/version": "1.2.3", "pod-template-hash": "7d9f8c6b5d",
		}},
		Spec: corev1.PodSpec{SchedulerName: "nobody", Containers: []corev1.Container{
			{Name: "app", Image: images[0].Spec.Image, Env: env}, {Name: "sidecar", Image: images[1].Spec.Image, Env: env},
		}},
	}
	// The API server gives the model its defaults and its managed fields.
	require.NoError(b, c.Create(b.Context(), model))
	model.Status.Phase, model.Status.ContainerStatuses = corev1.PodRunning, []corev1.ContainerStatus{running("app", images[0]), running("sidecar", images[1])}
	require.NoError(b, c.Status().Update(b.Context(), model))
	require.NoError(b, c.Delete(b.Context(), model.DeepCopy()))
	model.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Pod"))
	model.ResourceVersion = ""

	names := make([]*metav1.PartialObjectMetadata, count)
	for n := range names {
		names[n] = &metav1.PartialObjectMetadata{TypeMeta: model.TypeMeta, ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("service-7d9f8c6b5d-", n)}}
	}
	encoder, made := protobuf.NewSerializer(c.Scheme(), c.Scheme()), 0
	putInEtcd(b, c, "/registry/pods/"+namespace+"/", names, func(named *metav1.PartialObjectMetadata) ([]byte, error) {
		app, sidecar := images[2*made%len(images)], images[(2*made+1)%len(images)]
		made++
		model.Name, model.UID, model.Labels["app.kubernetes.io/name"] = named.Name, uuid.NewUUID(), app.Name
		model.Spec.Containers[0].Image, model.Spec.Containers[1].Image = app.Spec.Image, sidecar.Spec.Image
		model.Status.ContainerStatuses = []corev1.ContainerStatus{running("app", app), running("sidecar", sidecar)}
		return runtime.Encode(encoder, model)
	})
}

// freshScrape times a scrape that measures the cluster, and is not answered from the manager's last measurement.
// That is the first one to count an image that has just begun to run.
func freshScrape(b *testing.B, d *deployer, runningBefore int) (took time.Duration) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: d.namespace, Name: "running"},
		Spec:       corev1.PodSpec{SchedulerName: "nobody", Containers: []corev1.Container{{Name: "app", Image: cluster.Registry + "/library/busybox:latest"}}},
	}
	require.NoError(b, d.client.Create(b.Context(), pod))
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", ContainerID: "containerd://1"}}
	require.NoError(b, d.client.Status().Update(b.Context(), pod))
	// The manager keeps a measurement for up to a minute.
	require.NoError(b, wait.PollUntilContextTimeout(b.Context(), time.Second, 3*time.Minute, true, func(context.Context) (bool, error) {
		start := time.Now()
		images := managerMetric(b, runningImages)
		took = time.Since(start)
		return int(images) > runningBefore, nil
	}))
	return took
}

// running is what a kubelet would say of a container that runs the exported digest.
func running(container string, record *v1alpha1.ClusterImage) corev1.ContainerStatus {
	repository, _, _ := strings.Cut(record.Spec.Image, ":")
	return corev1.ContainerStatus{
		Name: container, Ready: true, Image: record.Spec.Image, ImageID: repository + "@" + record.Status.Digest, ContainerID: "containerd://" + rand.String(64),
		State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}},
	}
}

// writesAtRest counts the manager's writes over ten renewals of its lease, which are its only PUTs.
func writesAtRest(b *testing.B) float64 {
	const renewals, others = `rest_client_requests_total\{.*method="PUT"\}`, `rest_client_requests_total\{.*method="(?:POST|PATCH|DELETE)"\}`
	awaitRenewals := func(count float64) {
		want := managerMetric(b, renewals) + count
		kubetest.Eventually(b, "the lease is renewed", func() bool { return managerMetric(b, renewals) >= want })
	}
	awaitRenewals(3) // it has become the leader, and said so
	before := managerMetric(b, others)
	awaitRenewals(10)
	return managerMetric(b, others) - before
}

// managerMetric adds up the series that match a pattern.
func managerMetric(b *testing.B, series string) (sum float64) {
	text := cluster.Kubectl(b, "get", "--raw", "/api/v1/namespaces/"+cluster.Namespace+"/services/imagevault:metrics/proxy/metrics")
	for _, match := range regexp.MustCompile(`(?m)^`+series+` (\S+)$`).FindAllStringSubmatch(text, -1) {
		value, err := strconv.ParseFloat(match[1], 64)
		require.NoError(b, err)
		sum += value
	}
	return sum
}

// managerPeakMiB is the most that the process has had resident, its program's pages included.
func managerPeakMiB(b *testing.B) float64 {
	status, err := os.ReadFile("/proc/" + cluster.Run(b, "pgrep", "--full", "imagevault manager") + "/status")
	require.NoError(b, err)
	peak := regexp.MustCompile(`VmHWM:\s+(\d+) kB`).FindSubmatch(status)
	require.NotNil(b, peak)
	kiB, err := strconv.ParseFloat(string(peak[1]), 64)
	require.NoError(b, err)
	return kiB / 1024
}
