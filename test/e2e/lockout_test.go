//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

func TestNoLockOut(t *testing.T) {
	exempt, bucket := newUser(t), cluster.NewBucket(t)
	cluster.Install(t, "store.s3.bucket="+bucket, "replicas=1", "exemptNamespaces={"+exempt.namespace+"}")
	saved, digest := exempt.backUp("saved")
	cluster.Upgrade(t, "store.suspend=true") // so that images stay unexported

	t.Run("with the manager down only Wait and Enforce refuse, and never an exempt namespace", func(t *testing.T) {
		testManagerDown(t, exempt.namespace)
	})
	t.Run("an evicted pod is replaced though it is not exported", testEviction)
	t.Run("Admit lets pods in while the store is not ready or is being refilled", testStoreUnavailable)
	t.Run("a replica is not ready until its caches are full", testColdReplica)
	t.Run("a bypass needs no manager and outlasts a sync but not its time", testBypass)
	t.Run("an uninstall leaves no webhook and no waiting pod, and keeps the images", func(t *testing.T) {
		testUninstall(t)
		requireServed(t, lab.ServeBucket(t, cluster.S3Endpoint, bucket, ""), map[string]string{saved: digest})
	})
}

func testManagerDown(t *testing.T, exempt string) {
	captured, warned, waiting, enforced := newUser(t), newUser(t), newUser(t), newUser(t)
	warned.addPolicy(v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeWarn, PinDigests: true})
	waiting.addPolicy(waitMode)
	enforced.addPolicy(enforceMode, exempt, metav1.NamespaceSystem, cluster.Namespace)
	waiting.awaitGating()
	enforced.awaitDenying()
	existing := waiting.addWaitingPod(waiting.image("app"))

	restart := cluster.StopManager(t)
	defer restart() // which takes a new pod in imagevault's own namespace
	waiting.requireUnanswered()
	enforced.requireUnanswered()
	for _, namespace := range []string{captured.namespace, warned.namespace, exempt, metav1.NamespaceSystem} {
		(&user{captured.WithWatch, t, namespace}).requireAdmitting()
	}
	kubetest.Edit(t, waiting, existing, func(pod *corev1.Pod) { pod.Labels = map[string]string{"edited": "yes"} })
}

func (u *user) requireUnanswered() {
	u.t.Helper()
	_, err := u.tryPod(u.image("unexported"))
	require.ErrorContains(u.t, err, `failed calling webhook "`+u.namespace)
}

func testEviction(t *testing.T) {
	u, neighbour := newUser(t), newUser(t)
	image, _ := u.pushRunnable("app")
	u.awaitAvailable(u.deploy(u.newPod(image)))
	u.addPolicy(enforceMode, neighbour.namespace)
	u.awaitDenying()

	evicted := u.pods()[0]
	require.NoError(t, u.SubResource("eviction").Create(t.Context(), &evicted, &policyv1.Eviction{}))
	kubetest.Eventually(t, "another pod runs in its place", func() bool {
		pods := u.pods()
		return len(pods) == 1 && pods[0].UID != evicted.UID && pods[0].Status.Phase == corev1.PodRunning
	})
	_, err := neighbour.tryPod(image)
	require.ErrorContains(t, err, image+" is Pending", "it is still not exported, and runs in one namespace only")
}

func (u *user) pods() []corev1.Pod {
	var list corev1.PodList
	require.NoError(u.t, u.List(u.t.Context(), &list, client.InNamespace(u.namespace)))
	return list.Items
}

func testStoreUnavailable(t *testing.T) {
	admitted, denied := newUser(t), newUser(t)
	store := &v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: "spare"}}
	store.Spec.S3 = admitted.awaitStoreReady().Spec.S3
	admitted.add(store)
	t.Cleanup(func() { cluster.Kubectl(t, "delete", "imagestore", store.Name) })
	moveTo := func(bucket string, arrived func(*v1alpha1.ImageStore) bool) {
		kubetest.Edit(t, admitted, store, func(store *v1alpha1.ImageStore) { store.Spec.S3.Bucket = bucket })
		kubetest.Await(t, admitted, store, arrived)
	}
	admitted.addPolicy(v1alpha1.ImagePolicySpec{Store: store.Name, Mode: v1alpha1.ModeEnforce, WhenStoreUnavailable: v1alpha1.OutageAdmit})
	denied.addPolicy(v1alpha1.ImagePolicySpec{Store: store.Name, Mode: v1alpha1.ModeEnforce})
	denied.awaitDenying()
	image, _ := denied.pushRunnable("app")
	kubetest.Eventually(t, "the store holds an image", func() bool { return denied.Create(t.Context(), denied.newIdlePod(image)) == nil })
	admitted.awaitDenying()

	resume := stallExports(t)
	moveTo("no-such-bucket", func(store *v1alpha1.ImageStore) bool {
		return kube.Ready(store.Status.Conditions).Reason == "BucketNotFound"
	})
	kubetest.EventuallySlowly(t, "the manager has kept the failed Job's log", func() bool {
		logs := cluster.Kubectl(t, "logs", "-n", cluster.Namespace, "deployment/"+kube.Name, "--all-pods", "--tail=-1")
		return regexp.MustCompile(`Deleted an ended Job.*BucketNotFound.*"log":".*no-such-bucket`).MatchString(logs)
	})
	_, warning, err := cluster.Try(t, "kubectl", "run", "app", "-n", admitted.namespace, "--image", admitted.image("unexported"), "--dry-run=server")
	require.NoError(t, err)
	require.Contains(t, warning, "the store is unavailable")
	denied.awaitDenying()

	moveTo(cluster.NewBucket(t), func(store *v1alpha1.ImageStore) bool { return store.Ready() && store.Refilling() })
	denied.awaitDenying()
	admitted.requireAdmitting()

	resume()
	admitted.awaitDenying()
}

// stallExports refuses the pods of export Jobs, and lets those of probes run.
func stallExports(t *testing.T) (resume func()) {
	t.Helper()
	cluster.Apply(t, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: stall}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  validations: [{expression: "request.namespace != '%s' || !object.metadata.name.contains('export')"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: stall}
spec: {policyName: stall, validationActions: [Deny]}
`, cluster.Namespace))
	resume = func() {
		cluster.Kubectl(t, "delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", "stall", "--ignore-not-found")
	}
	t.Cleanup(resume)
	return resume
}

func testUninstall(t *testing.T) {
	u := newUser(t)
	u.addPolicy(waitMode)
	u.awaitGating()
	image, _ := u.pushRunnable("app")
	pod := u.addWaitingPod(image)
	cluster.StopManager(t) // the harder case: no manager can lift the gate

	cluster.Uninstall(t)
	require.NotContains(t, cluster.Kubectl(t, "get", "validatingwebhookconfigurations,mutatingwebhookconfigurations", "-o", "name"), kube.Name)
	u.requireAdmitting()
	u.awaitRunning(pod)
}
