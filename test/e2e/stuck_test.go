//go:build e2e

package e2e

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

func TestJobsInTrouble(t *testing.T) {
	cluster.Install(t)
	t.Run("Pod Security refuses the pod", testPodSecurity)
	t.Run("no node takes the pod", testNoNode)
	t.Run("the node cannot pull the Job's image", testJobImageMissing)
	t.Run("the Job runs out of memory", testOutOfMemory)
	t.Run("the pod is evicted while the manager is away", testDrain)
	t.Run("the pod is evicted from a dead node", testDeadNode)
	t.Run("a slow registry has every slot", testSlowRegistryLeavesASlot)
	t.Run("a small image shares a Job with a large one", testSmallImageBesideALargeOne)
	t.Run("an export outlasts the deadline", testDeadlineCountsFromTheLastProgress)
	t.Run("a sidecar never ends", testEndlessSidecar) // last, since the sidecar's image gets a Job too
	t.Run("no Job is left", awaitNoJobs)
}

func testFullQuota(t *testing.T) {
	u := newUser(t)
	u.awaitStoreReady()
	cluster.Kubectl(t, "create", "quota", "none", "-n", cluster.Namespace, "--hard=pods=0")
	lift := func() { cluster.Kubectl(t, "delete", "quota", "none", "-n", cluster.Namespace, "--ignore-not-found") }
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: "none"}}
	kubetest.Await(t, u, quota, func(quota *corev1.ResourceQuota) bool { return len(quota.Status.Used) > 0 })
	u.requireTroubleUntil(lift, "QuotaExceeded", "exceeded quota: none")
}

func testPodSecurity(t *testing.T) {
	u := newUser(t)
	stop := u.mutateExportPods(func(pod *corev1.PodSpec) {
		redirect := newSidecar()
		redirect.SecurityContext.Capabilities.Add = []corev1.Capability{"NET_ADMIN"}
		pod.InitContainers = append(pod.InitContainers, redirect)
	})
	u.requireTroubleUntil(stop, "PodSecurity", "NET_ADMIN")
}

func testNoNode(t *testing.T) {
	u := newUser(t)
	u.awaitStoreReady()
	cluster.Kubectl(t, "cordon", "node")
	u.requireTroubleUntil(func() { cluster.Kubectl(t, "uncordon", "node") }, "Unschedulable", "0/1 nodes are available")
}

func testJobImageMissing(t *testing.T) {
	u := newUser(t)
	u.awaitStoreReady()
	cluster.RemoveFromNode(t, cluster.Crane(t, "digest", cluster.Image))
	cluster.Stop(t, "system")
	u.requireTroubleUntil(func() { cluster.Start(t, "system") }, "JobImageMissing", cluster.Image)
}

func testOutOfMemory(t *testing.T) {
	u := newUser(t)
	stop := u.mutateExportPods(func(pod *corev1.PodSpec) {
		pod.Containers[0].Resources = corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("6Mi")}}
	})
	u.requireTroubleUntil(stop, "OutOfMemory", "spec.job.resources")
}

func testEndlessSidecar(t *testing.T) {
	u := newUser(t)
	u.mutateExportPods(func(pod *corev1.PodSpec) { pod.Containers = slices.Insert(pod.Containers, 0, newSidecar()) })
	pods, err := u.Watch(t.Context(), &corev1.PodList{}, client.InNamespace(cluster.Namespace), exportPods,
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0", TimeoutSeconds: new(int64(kubetest.Patience.Seconds()))}})
	require.NoError(t, err)
	defer pods.Stop()
	u.backUp("app")

	for event := range pods.ResultChan() {
		states := map[string]corev1.ContainerState{}
		for _, status := range event.Object.(*corev1.Pod).Status.ContainerStatuses {
			states[status.Name] = status.State
		}
		if states["imagevault"].Terminated != nil && states["mesh"].Running != nil {
			return
		}
	}
	t.Fatal("no sidecar outlived the Job's own container")
}

// A drain may take the manager too, which then finds a Job with no pod.
func testDrain(t *testing.T) {
	u := newUser(t)
	image, finish := u.startSlowExport()
	pod := u.awaitExportPod(image)
	restart := cluster.StopManager(t)
	u.evict(pod, 30)
	cluster.Kubectl(t, "wait", "--for=delete", "pod/"+pod.Name, "-n", cluster.Namespace, "--timeout=2m")
	restart()
	u.requireEvicted(image, "its pod is gone")
	finish()
	u.requireHealed(image)
}

// The pod stays Terminating for as long as its node is away, and Kubernetes does not end the Job.
func testDeadNode(t *testing.T) {
	u := newUser(t)
	image, finish := u.startSlowExport()
	pod := u.awaitExportPod(image)
	cluster.Stop(t, "kubelet")
	u.evict(pod, 1)
	u.requireEvicted(image, "Eviction API")
	cluster.Start(t, "kubelet")
	finish()
	u.requireHealed(image)
}

// startSlowExport returns once a Job waits for an image's registry, which answers after finish.
func (u *user) startSlowExport() (image string, finish func()) {
	behind, finished := lab.StartRegistry(u.t), make(chan struct{})
	var asked atomic.Bool
	host := serveToPods(u.t, func(w http.ResponseWriter, r *http.Request) {
		asked.Store(true)
		<-finished
		httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: behind.Host}).ServeHTTP(w, r)
	})
	finish = sync.OnceFunc(func() { close(finished) })
	u.t.Cleanup(finish)
	lab.PushImage(u.t, behind.Host+"/app:v1")
	u.changeStore(func(spec *v1alpha1.ImageStoreSpec) {
		spec.Registries = []v1alpha1.Registry{{Host: host, PlainHTTP: true}}
	})
	image = host + "/app:v1"
	u.add(u.newIdlePod(image))
	kubetest.Eventually(u.t, "a Job asks the registry", asked.Load)
	return image, finish
}

// requireEvicted looks for an event on the image, whose status belongs to the next Job by now.
func (u *user) requireEvicted(image, words string) {
	u.t.Helper()
	require.Contains(u.t, u.awaitJobsHealthy(metav1.ConditionFalse, "Evicted"), words)
	u.awaitWarning(image, "Evicted", words)
	require.Zero(u.t, u.awaitPhase(image, v1alpha1.PhaseExporting).Status.Attempts)
}
