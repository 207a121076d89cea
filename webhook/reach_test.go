package webhook

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/lab"
)

// awaitReachable returns the policy's Ready condition, once both are about its current spec.
func (f *fixture) awaitReachable(policy *v1alpha1.ImagePolicy, want metav1.ConditionStatus) metav1.Condition {
	f.t.Helper()
	return kube.Ready(kubetest.Await(f.t, f, policy, func(policy *v1alpha1.ImagePolicy) bool {
		reachable := meta.FindStatusCondition(policy.Status.Conditions, "WebhookReachable")
		return reachable != nil && reachable.Status == want && kube.Ready(policy.Status.Conditions).ObservedGeneration == policy.Generation
	}).Status.Conditions)
}

func TestAPolicyFailsClosedOnlyOnceCallsArrive(t *testing.T) {
	f := newFixture(t)
	only := func(app string) metav1.LabelSelector {
		return metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
	}
	podOf := func(app string) *corev1.Pod {
		pod := f.pod("a.test/new:1")
		pod.Labels = only(app).MatchLabels
		return pod
	}
	closed := f.addPolicy("closed", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeEnforce, PodSelector: only("closed")})
	open := f.addPolicy("open", v1alpha1.ImagePolicySpec{PodSelector: only("open")})
	assert.Equal(t, "InForce", f.awaitReachable(closed, metav1.ConditionTrue).Reason)

	f.restartWith(func(options *Options) { options.Port, options.ListenPort = lab.ReservePort(t), 10250 })
	assert.Equal(t, "InForce", f.awaitReachable(open, metav1.ConditionFalse).Reason, "the pod watch does the work of Capture")
	assert.Regexp(t, "refuses every pod.*TCP port 10250", f.awaitReachable(closed, metav1.ConditionFalse).Message)
	f.awaitDenied(podOf("closed"), "failed calling webhook")
	kubetest.AwaitMetrics(t, f.metrics, "imagevault_webhook_reachable 0")

	for _, mode := range []v1alpha1.Mode{v1alpha1.ModeWarn, v1alpha1.ModeWait, v1alpha1.ModeEnforce} {
		kubetest.Edit(t, f, open, func(policy *v1alpha1.ImagePolicy) { policy.Spec.Mode, policy.Spec.PinDigests = mode, true })
		ready := f.awaitReachable(open, metav1.ConditionFalse)
		assert.Equal(t, "False WebhookUnreachable", string(ready.Status)+" "+ready.Reason, mode)
		assert.Regexp(t, "admits every pod.*TCP port 10250.*connection refused", ready.Message, mode)
		assert.NoError(t, f.Create(t.Context(), podOf("open"), client.DryRunAll), mode)
	}
	coverage, err := ReadCoverage(t.Context(), f, "")
	require.NoError(t, err)
	require.Len(t, coverage.PolicyProblems, 2)
	assert.Contains(t, coverage.PolicyProblems[1].Message, "TCP port 10250")

	f.restartWith(func(options *Options) { options.Port = f.endpoint.Port })
	assert.Equal(t, "InForce", f.awaitReachable(open, metav1.ConditionTrue).Reason)
	f.awaitDenied(podOf("open"), "admits only images that are backed up")
	kubetest.AwaitMetrics(t, f.metrics, "imagevault_webhook_reachable 1")
}

func TestAPrefixExemptsNamespacesThatComeWhileTheManagerIsDown(t *testing.T) {
	f, prefix := newFixture(t), "platform"+rand.String(5)
	f.restartWith(func(options *Options) { options.ExemptNamespaces = []string{prefix + "-*", "other-*"} })
	f.addPolicy("default", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeWait})
	podIn := func(namespace string) *corev1.Pod {
		require.NoError(t, client.IgnoreAlreadyExists(f.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}})))
		pod := f.pod("a.test/" + namespace + ":1")
		pod.Namespace = namespace
		return pod
	}
	pod := podIn(prefix + "-dns")
	f.Add(t, pod)
	assert.Empty(t, pod.Spec.SchedulingGates)
	assert.Nil(t, f.awaitRecord(pod.Spec.Containers[0].Image).Status.AwaitedAt, "it is captured, and no pod waits for it")
	require.NoError(t, f.Delete(t.Context(), pod))

	f.stop()
	assert.NoError(t, f.Create(t.Context(), podIn(prefix+"-late"), client.DryRunAll))
	assert.ErrorContains(t, f.Create(t.Context(), podIn(prefix), client.DryRunAll), "failed calling webhook")

	for _, pattern := range []string{"*", "a*b", "*-system", "a'-*", "-*", "a**"} {
		_, err := Options{ExemptNamespaces: []string{pattern}}.installation()
		assert.ErrorContains(t, err, "openshift-*", pattern)
	}
}
