//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

var (
	enforceMode = v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeEnforce}
	waitMode    = v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeWait}
)

// addPolicy puts the user's namespace, and any others, under a policy of the same name, and waits
// until the manager has seen it.
func (u *user) addPolicy(spec v1alpha1.ImagePolicySpec, others ...string) *v1alpha1.ImagePolicy {
	u.t.Helper()
	spec.NamespaceSelector.MatchExpressions = []metav1.LabelSelectorRequirement{
		{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: append(others, u.namespace)},
	}
	policy := &v1alpha1.ImagePolicy{ObjectMeta: metav1.ObjectMeta{Name: u.namespace}, Spec: spec}
	u.add(policy)
	u.t.Cleanup(func() { cluster.Kubectl(u.t, "delete", "imagepolicy", policy.Name, "--ignore-not-found") })
	return kubetest.Await(u.t, u, policy, func(policy *v1alpha1.ImagePolicy) bool {
		return kube.Ready(policy.Status.Conditions).ObservedGeneration == policy.Generation
	})
}

// tryPod has a pod admitted, and neither created nor recorded.
func (u *user) tryPod(image string) (*corev1.Pod, error) {
	pod := u.newPod(image)
	return pod, u.Create(u.t.Context(), pod, client.DryRunAll)
}

// awaitDenying waits for the API server, which takes a moment to follow a change of policy.
func (u *user) awaitDenying() {
	u.t.Helper()
	u.awaitDeniedBy(u.namespace)
}

func (u *user) awaitDeniedBy(policy string) {
	u.t.Helper()
	kubetest.Eventually(u.t, "an unexported image is denied", func() bool {
		_, err := u.tryPod(u.image("unexported"))
		return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "ImagePolicy "+policy)
	})
}

func (u *user) awaitGating() {
	u.t.Helper()
	kubetest.Eventually(u.t, "an unexported image is gated", func() bool {
		pod, err := u.tryPod(u.image("unexported"))
		return err == nil && waits(pod)
	})
}

func (u *user) requireAdmitting() {
	u.t.Helper()
	pod, err := u.tryPod(u.image("unexported"))
	require.NoError(u.t, err)
	require.False(u.t, waits(pod))
}

func (u *user) addWaitingPod(image string) *corev1.Pod {
	u.t.Helper()
	pod := u.newPod(image)
	u.add(pod)
	require.True(u.t, waits(pod))
	return pod
}

func waits(pod *corev1.Pod) bool {
	return slices.Contains(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: v1alpha1.SchedulingGate})
}

// awaitEvent returns the message of an event in the user's namespace that has the reason and the words.
func (u *user) awaitEvent(reason, words string) (message string) {
	u.t.Helper()
	return u.awaitMatchingEvent(u.namespace, client.MatchingFields{"reason": reason}, words)
}

// awaitWarning waits for a warning on an image's ClusterImage that has the reason and the words.
func (u *user) awaitWarning(image, reason, words string) {
	u.t.Helper()
	fields := client.MatchingFields{"type": corev1.EventTypeWarning, "reason": reason, "involvedObject.name": u.record(image).Name}
	u.awaitMatchingEvent(metav1.NamespaceAll, fields, words)
}

func (u *user) awaitMatchingEvent(namespace string, fields client.MatchingFields, words string) (message string) {
	u.t.Helper()
	kubetest.Eventually(u.t, fmt.Sprintf("an event with %v says %q", fields, words), func() bool {
		var events corev1.EventList
		require.NoError(u.t, u.List(u.t.Context(), &events, client.InNamespace(namespace), fields))
		return slices.ContainsFunc(events.Items, func(event corev1.Event) bool {
			message = event.Message
			return strings.Contains(message, words)
		})
	})
	return message
}
