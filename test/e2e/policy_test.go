//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

func TestPolicy(t *testing.T) {
	cluster.Install(t, "store.s3.bucket="+cluster.NewBucket(t), "replicas=1")

	t.Run("a denial says why and ends by itself", testDenialEnds)
	t.Run("a bare pod waits and then runs pinned", testWaitingPodRuns)
	t.Run("a StatefulSet keeps its pod while the store is broken", testStatefulSetStaysUp)
	t.Run("an install that cannot patch pods still denies", testWithoutPatchingPods)
}

func testDenialEnds(t *testing.T) {
	u := newUser(t)
	image, _ := u.pushRunnable("app")
	u.addPolicy(enforceMode)
	u.awaitDenying()
	cluster.Stop(t, "registry")

	deployment := u.deploy(u.newPod(image))
	u.awaitEvent("FailedCreate", image)
	cause := kube.Ready(u.awaitPhase(image, v1alpha1.PhaseFailed).Status.Conditions)
	require.Equal(t, "Unreachable", cause.Reason)
	denial := u.Create(t.Context(), u.newPod(image))
	require.True(t, apierrors.IsForbidden(denial), denial)
	require.ErrorContains(t, denial, "ImagePolicy "+u.namespace)
	require.ErrorContains(t, denial, image+" is Failed: "+strings.TrimSuffix(cause.Message, "."))
	require.ErrorContains(t, denial, "imagevault status -n "+u.namespace)
	require.Empty(t, cluster.Kubectl(t, "get", "pods", "-n", u.namespace, "-o", "name"))

	cluster.Start(t, "registry")
	u.awaitAvailable(deployment)
	u.awaitExported(image)
}

func testWaitingPodRuns(t *testing.T) {
	u := newUser(t)
	image, digest := u.pushRunnable("app")
	u.addPolicy(v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeWait, PinDigests: true})
	u.awaitGating()
	cluster.Upgrade(t, "store.suspend=true")

	pod := u.addWaitingPod(image)
	message := u.awaitEvent("WaitingForExport", "is suspended")
	require.Contains(t, message, image)
	require.Contains(t, message, "ImagePolicy "+u.namespace)
	require.Equal(t, "SchedulingGated", cluster.Kubectl(t, "get", "pod", pod.Name, "-n", u.namespace, "-o", "jsonpath={.status.conditions[*].reason}"))

	cluster.Upgrade(t, "store.suspend=false")
	require.Equal(t, image+"@"+digest, u.awaitRunning(pod).Spec.Containers[0].Image)
}

func testStatefulSetStaysUp(t *testing.T) {
	u := newUser(t)
	first, _ := u.backUp("first")
	next, _ := u.pushRunnable("next")
	u.addPolicy(enforceMode)
	u.awaitDenying()
	u.add(kubetest.Controller(t, u.namespace, "StatefulSet", "db", first, ""))
	t.Cleanup(func() { cluster.Kubectl(t, "delete", "statefulset/db", "-n", u.namespace, "--wait=false") })
	pod := u.awaitRunning(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: u.namespace, Name: "db-0"}})
	setImage := []string{"set", "image", "statefulset/db", "app=" + next, "-n", u.namespace}

	_, denial, err := cluster.Try(t, "kubectl", "set", "image", "statefulset/db", "app="+next+"-mistyped", "-n", u.namespace)
	require.Error(t, err)
	require.Regexp(t, "StatefulSet/db would stop a running pod.*-mistyped is Failed", denial)

	// No Job is running, so the store still counts as ready.
	cluster.Stop(t, "s3")
	_, denial, err = cluster.Try(t, "kubectl", setImage...)
	require.Error(t, err)
	require.Regexp(t, "StatefulSet/db would stop a running pod.*(is waiting for|ImageStore default is not ready)", denial)

	cluster.Start(t, "s3")
	u.awaitExported(next) // the refused change has asked for it
	still := u.awaitRunning(pod)
	require.Equal(t, pod.UID, still.UID)
	require.Nil(t, still.DeletionTimestamp)
	cluster.Kubectl(t, setImage...)
	kubetest.Await(t, u, pod, func(pod *corev1.Pod) bool {
		return pod.Spec.Containers[0].Image == next && pod.Status.Phase == corev1.PodRunning
	})
}

func testWithoutPatchingPods(t *testing.T) {
	cluster.Upgrade(t, "rbac.patchPods=false")
	kubetest.EventuallySlowly(t, "the earlier manager is gone", func() bool { return len(managerPods(t)) == 1 })
	mayPatch, _, _ := cluster.Try(t, "kubectl", "auth", "can-i", "patch", "pods", "-A", "--as=system:serviceaccount:"+cluster.Namespace+":imagevault")
	require.Equal(t, "no", mayPatch)

	enforced, waiting := newUser(t), newUser(t)
	enforced.addPolicy(enforceMode)
	policy := waiting.addPolicy(waitMode)
	require.Equal(t, "CannotPatchPods", kube.Ready(policy.Status.Conditions).Reason)
	enforced.awaitDenying()
	waiting.awaitDenying() // no one could lift a gate

	image, _ := enforced.pushRunnable("app")
	require.ErrorContains(t, enforced.Create(t.Context(), enforced.newIdlePod(image)), image+" is Pending")
	kubetest.Eventually(t, "the denial ends", func() bool { return enforced.Create(t.Context(), enforced.newIdlePod(image)) == nil })
}
