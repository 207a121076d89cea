//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

func testColdReplica(t *testing.T) {
	u := newUser(t)
	u.addPolicy(enforceMode)
	u.awaitDenying()
	warm := managerPods(t)
	restore := u.hideOtherNamespacesPods()
	cluster.Kubectl(t, "scale", "deployment/imagevault", "-n", cluster.Namespace, "--replicas=2")
	defer cluster.Kubectl(t, "scale", "deployment/imagevault", "-n", cluster.Namespace, "--replicas=1")

	cold := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace}}
	kubetest.EventuallySlowly(t, "the new replica lacks nothing but its caches", func() bool {
		pods := slices.DeleteFunc(managerPods(t), func(pod string) bool { return slices.Contains(warm, pod) })
		if len(pods) == 0 {
			return false
		}
		cold.Name = strings.TrimPrefix(pods[0], "pod/")
		_, checks, _ := cluster.Try(t, "kubectl", "get", "--raw", "/api/v1/namespaces/"+cold.Namespace+"/pods/"+cold.Name+":8081/proxy/readyz")
		return strings.Contains(checks, "[-]caches failed") && strings.Count(checks, "[-]") == 1
	})
	kubetest.EventuallySlowly(t, "the kubelet has found it not ready", func() bool {
		return strings.Contains(cluster.Kubectl(t, "events", "-n", cold.Namespace, "--for", "pod/"+cold.Name), "Readiness probe failed: HTTP probe failed with statuscode: 500")
	})
	_, err := u.tryPod(u.image("unexported"))
	require.ErrorContains(t, err, "ImagePolicy "+u.namespace, "the other replica answers")

	restore()
	cluster.Kubectl(t, "wait", "--for=condition=Ready", "pod/"+cold.Name, "-n", cold.Namespace, "--timeout=2m")
}

// hideOtherNamespacesPods leaves a manager that starts now able to fill every cache but that of all pods.
func (u *user) hideOtherNamespacesPods() (restore func()) {
	u.t.Helper()
	cluster.Kubectl(u.t, "create", "role", "own-pods", "-n", cluster.Namespace, "--verb=list,watch", "--resource=pods")
	cluster.Kubectl(u.t, "create", "rolebinding", "own-pods", "-n", cluster.Namespace, "--role=own-pods", "--serviceaccount="+cluster.Namespace+":imagevault")
	u.t.Cleanup(func() { cluster.Kubectl(u.t, "delete", "role,rolebinding", "own-pods", "-n", cluster.Namespace) })

	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: kube.Name}}
	var shipped []rbacv1.PolicyRule
	kubetest.Edit(u.t, u, role, func(role *rbacv1.ClusterRole) {
		shipped = role.DeepCopy().Rules
		for i, rule := range role.Rules {
			if slices.Contains(rule.Verbs, "list") {
				role.Rules[i].Resources = slices.DeleteFunc(rule.Resources, func(name string) bool { return name == "pods" })
			}
		}
	})
	return func() { kubetest.Edit(u.t, u, role, func(role *rbacv1.ClusterRole) { role.Rules = shipped }) }
}
