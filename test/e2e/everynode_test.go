//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

// TestEveryNode has steps that build on each other.
func TestEveryNode(t *testing.T) {
	// No field of its Node tells the nftables node from the first.
	added := cluster.AddNodes(t, cluster.NodeOptions{Proxy: "nftables"}, cluster.NodeOptions{Containerd: 2})
	nftables, doomed := added[0], added[1]
	cluster.Kubectl(t, "taint", "node", string(nftables), "dedicated=tenant:NoSchedule")
	cluster.Kubectl(t, "label", "node", string(doomed), "doomed=yes")
	u, bucket, bucketName := newUser(t), startGateway(t), cluster.NewBucket(t)
	const prefer = "store.job.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution[0]."
	cluster.Install(t, "store.s3.bucket="+bucketName, "store.s3.endpoint="+bucket.url, "replicas=1", "policy.rescue=Public",
		`nodeSelector.kubernetes\.io/hostname=`+string(cluster.FirstNode),
		prefer+"weight=100", prefer+"preference.matchExpressions[0].key=doomed", prefer+"preference.matchExpressions[0].operator=Exists")
	gone, lateGone := u.exportAndDelete("gone"), u.exportAndDelete("late")

	u.step("without the node proxy, RescueReady names the nftables node", func(u *user) {
		message := u.awaitRescueReason("PullFailed", "Node "+string(nftables)+" cannot pull")
		require.Contains(u.t, message, "serve.nodeProxy.enabled")
	})
	u.step("with it, a pod is rescued on every node, even while DNS is down", func(u *user) {
		cluster.Kubectl(u.t, "label", "namespace", cluster.Namespace, "--overwrite", "pod-security.kubernetes.io/enforce=privileged")
		cluster.Upgrade(u.t, "serve.nodeProxy.enabled=true")
		u.awaitRescueReason("Proved", "")
		for _, node := range added {
			require.Equal(u.t, []string{rescueHost}, listeners(u.t, node, "30777"))
		}
		_, refusal, _ := cluster.Try(u.t, "kubectl", "create", "service", "nodeport", "web", "-n", u.namespace, "--tcp=80", "--node-port=30777")
		require.Contains(u.t, refusal, "already allocated", "another Service would get the signed references")
		cluster.Stop(u.t, "dns")
		var pods []*corev1.Pod
		for _, node := range append(added, cluster.FirstNode) {
			pods = append(pods, u.startOn(node, gone.image))
		}
		for _, pod := range pods {
			u.awaitRunsCopy(pod, gone)
		}
	})
	u.step("a rescue is undone only if the copy keeps failing", func(u *user) { u.testFailingCopies(bucketName) })
	u.step("RescueReady follows whether serve can read the store", func(u *user) {
		began := time.Now()
		bucket.refusing.Store(true)
		u.awaitRescueReason("ServeNotReady", "")
		u.t.Logf("false after %s", time.Since(began))
		require.Less(u.t, time.Since(began), time.Minute)
		bucket.refusing.Store(false)
		u.awaitRescueReason("Proved", "")
	})

	slow := startSlowRegistry(t, 1<<10)
	exporting := slow.push("slow-export", 4<<20)
	var pulling *corev1.Pod
	u.step("an export and a rescue are under way on one node", func(u *user) {
		u.editStore(func(store *v1alpha1.ImageStore) { store.Spec.Registries = []v1alpha1.Registry{slow.Registry} })
		u.add(u.newIdlePod(exporting))
		ofJob := client.MatchingLabels{batchv1.JobNameLabel: u.awaitPhase(exporting, v1alpha1.PhaseExporting).Status.Job}
		kubetest.Eventually(u.t, "the export has a node", func() bool { return len(u.nodesOf(ofJob)) > 0 })
		require.EqualValues(u.t, doomed, u.awaitExportPod(exporting).Spec.NodeName)
		kubetest.Eventually(u.t, "serve runs only there", func() bool { return slices.Equal(u.nodesOf(servePods), []string{string(doomed)}) })
		bucket.stalled.Store(&lateGone.layer)
		pulling = u.startOn(nftables, lateGone.image)
		kubetest.Eventually(u.t, "serve asks for the layer", func() bool { return bucket.stalled.Load() == nil })
		cluster.Kubectl(u.t, "cordon", string(doomed))
	})
	doomed.Kill(t)
	died := time.Now()
	slow.speedUp()

	// Kubernetes takes most of a minute to notice, which two other steps use.
	cluster.Kubectl(t, "taint", "node", string(nftables), "dedicated-")
	u.step("Jobs on a ReadWriteOnce claim keep to one node", func(u *user) { u.testOneNodeForClaim() })
	u.step("the kubelet's throttle starts no rescue", func(u *user) { u.testThrottle(nftables) })
	u.step("the node has died, and both finish elsewhere", func(u *user) {
		u.awaitExported(exporting)
		u.t.Logf("exported within %s", time.Since(died))
		u.awaitRunsCopy(pulling, lateGone)
		u.t.Logf("rescued within %s", time.Since(died))
		u.awaitRescueReason("Proved", "")
	})
	u.step("turning the proxy off brings the NodePort back", func(u *user) {
		// With --wait, Helm would wait for the dead node's pods.
		cluster.Helm(u.t, "upgrade", cluster.Release, "config/chart", "-n", cluster.Namespace, "--reuse-values", "--set", "serve.nodeProxy.enabled=false")
		ports := cluster.Kubectl(u.t, "get", "service/imagevault-serve", "-n", cluster.Namespace, "-o", "jsonpath={.spec.ports[*]['protocol','nodePort']}")
		require.Equal(u.t, "TCP 30777", ports)
	})
}

var servePods = client.MatchingLabels{"app.kubernetes.io/component": "serve"}

// gateway stands in front of MinIO, and injects faults.
type gateway struct {
	url      string
	refusing atomic.Bool
	// stalled is part of a key. The next download of that is never answered, and resets this to nil.
	stalled atomic.Pointer[string]
}

func startGateway(t *testing.T) *gateway {
	minio, err := url.Parse(cluster.S3Endpoint)
	require.NoError(t, err)
	g, proxy := &gateway{}, httputil.NewSingleHostReverseProxy(minio)
	host := serveToPods(t, func(w http.ResponseWriter, r *http.Request) {
		if key := g.stalled.Load(); key != nil && r.Method == http.MethodGet && strings.Contains(r.URL.Path, *key) && g.stalled.CompareAndSwap(key, nil) {
			<-t.Context().Done()
			return
		}
		if g.refusing.Load() {
			r.Header.Del("Authorization")
		}
		proxy.ServeHTTP(w, r)
	})
	address, err := net.ResolveTCPAddr("tcp4", host) // so that serve needs no DNS
	require.NoError(t, err)
	g.url = "http://" + address.String()
	return g
}

// onlyStored is an image that only the store has. Layer is the hex of one that no other image has.
type onlyStored struct{ image, digest, layer string }

func (u *user) exportAndDelete(name string) onlyStored {
	image, content := u.image(name), lab.RunnableImage(u.t)
	digest := lab.Push(u.t, image, content)
	manifest, err := content.Manifest()
	require.NoError(u.t, err)
	u.add(u.newIdlePod(image))
	u.awaitExported(image)
	cluster.Crane(u.t, "delete", atDigest(image, digest))
	return onlyStored{image, digest, manifest.Layers[len(manifest.Layers)-1].Digest.Hex}
}

// awaitRunsCopy asks about the container, because a pod stays Running once any version of its container has run.
func (u *user) awaitRunsCopy(pod *corev1.Pod, of onlyStored) *corev1.Pod {
	u.t.Helper()
	copied := regexp.MustCompile("^" + rescueHost + "/rescue/.*@" + of.digest + "$")
	return kubetest.Await(u.t, u, pod, func(pod *corev1.Pod) bool {
		statuses := pod.Status.ContainerStatuses
		return copied.MatchString(pod.Spec.Containers[0].Image) && len(statuses) > 0 && statuses[0].State.Running != nil
	})
}

// testFailingCopies takes a layer of two images out of the bucket, and puts one back once its pull has failed.
func (u *user) testFailingCopies(bucket string) {
	unlucky, broken := u.exportAndDelete("unlucky"), u.exportAndDelete("broken")
	layerOf := func(image onlyStored) string {
		return path.Join("s3", bucket, layout.Blob(digest.NewDigestFromEncoded(digest.SHA256, image.layer)))
	}
	aside := path.Join("s3", bucket, "aside")
	cluster.MC(u.t, "mv", layerOf(unlucky), aside)
	cluster.MC(u.t, "rm", layerOf(broken))
	recovering, failing := u.startOn(cluster.FirstNode, unlucky.image), u.startOn(cluster.FirstNode, broken.image)
	u.awaitEvent("Failed", unlucky.layer)
	cluster.MC(u.t, "mv", aside, layerOf(unlucky))

	u.awaitEvent("RescueFailed", broken.image)
	require.NoError(u.t, u.Delete(u.t.Context(), failing))
	require.Zero(u.t, u.awaitRunsCopy(recovering, unlucky).Status.ContainerStatuses[0].RestartCount)
}

// awaitRescueReason returns the message of the default policy's RescueReady.
func (u *user) awaitRescueReason(reason, saying string) string {
	u.t.Helper()
	var found *metav1.Condition
	kubetest.Await(u.t, u, &v1alpha1.ImagePolicy{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, func(policy *v1alpha1.ImagePolicy) bool {
		found = meta.FindStatusCondition(policy.Status.Conditions, v1alpha1.ConditionRescueReady)
		return found != nil && found.Reason == reason && strings.Contains(found.Message, saying)
	})
	u.t.Log(found.Message)
	return found.Message
}

// listeners returns the addresses at which a node listens on a port.
func listeners(t *testing.T, node cluster.Node, port string) []string {
	return slices.DeleteFunc(strings.Fields(node.Run(t, "ss", "-ltnH")), func(field string) bool { return !strings.HasSuffix(field, ":"+port) })
}

// nodesOf returns the node of each of imagevault's pods that has the labels and has been scheduled.
func (u *user) nodesOf(labels client.MatchingLabels) (nodes []string) {
	var pods corev1.PodList
	require.NoError(u.t, u.List(u.t.Context(), &pods, client.InNamespace(cluster.Namespace), labels))
	for _, pod := range pods.Items {
		if pod.Spec.NodeName != "" {
			nodes = append(nodes, pod.Spec.NodeName)
		}
	}
	return nodes
}

func (u *user) testOneNodeForClaim() {
	cluster.NewVolume(u.t)
	slow := startSlowRegistry(u.t, 1<<10)
	// These Jobs would rather keep apart.
	cluster.Apply(u.t, fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: disk, namespace: %s}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: imagevault.dev/v1alpha1
kind: ImageStore
metadata: {name: disk}
spec:
  volume: {claimName: disk}
  maxConcurrentJobs: 6
  registries: [{host: %q, plainHTTP: true}]
  job:
    labels: {store: disk}
    affinity:
      podAntiAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - {weight: 100, podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {store: disk}}}}
`, cluster.Namespace, slow.Host))
	var records []*v1alpha1.ClusterImage
	for i := range 3 {
		ref, err := imageref.Parse(slow.push(fmt.Sprint("slow-", i), 1<<20))
		require.NoError(u.t, err)
		record := &v1alpha1.ClusterImage{
			ObjectMeta: metav1.ObjectMeta{Name: kube.ImageName("disk", ref)},
			Spec:       v1alpha1.ClusterImageSpec{Image: ref.String(), Store: "disk"},
		}
		u.add(record)
		records = append(records, record)
		var nodes []string
		kubetest.Eventually(u.t, "the image has a Job of its own", func() bool {
			nodes = u.nodesOf(client.MatchingLabels{"store": "disk", "imagevault.dev/task": "export"})
			return len(nodes) == len(records)
		})
		require.Len(u.t, sets.New(nodes...), 1)
	}
	slow.speedUp()
	for _, record := range records {
		kubetest.Await(u.t, u, record, func(r *v1alpha1.ClusterImage) bool { return r.Status.Phase == v1alpha1.PhaseExported })
	}
}

func (u *user) testThrottle(node cluster.Node) {
	image, _ := u.backUp("healthy")
	node.ThrottlePulls(u.t)
	// The first pull fails at once, and uses up that second's allowance.
	pod := u.newPod(u.image("missing"), image)
	pod.Spec.NodeName = string(node)
	u.add(pod)
	awaitThrottled := func(reasons ...string) {
		kubetest.Await(u.t, u, pod, func(pod *corev1.Pod) bool {
			require.Equal(u.t, image, pod.Spec.Containers[1].Image)
			return slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
				waiting := status.State.Waiting
				return status.Name == "c1" && waiting != nil && slices.Contains(reasons, waiting.Reason) && strings.Contains(waiting.Message, "pull QPS exceeded")
			})
		})
	}
	awaitThrottled("ErrImagePull", "ImagePullBackOff")
	kubetest.Edit(u.t, u, pod, func(pod *corev1.Pod) { pod.Spec.Containers[0].Image = cluster.PauseImage }) // which needs no pull
	awaitThrottled("ImagePullBackOff")
	require.Equal(u.t, image, u.awaitRunning(pod).Spec.Containers[1].Image)
}
