package webhook

import (
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/bypass"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
)

var enforce = v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeEnforce}

func TestDenialExplainsAndRecords(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("strict", enforce)
	pod := f.pod("private.test/app:1", "registry.test/other:1")
	pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "regcred"}}
	require.ErrorContains(t, f.Create(t.Context(), pod), "private.test/app:1 is Pending")

	record := f.awaitRecord("private.test/app:1")
	require.Equal(t, []v1alpha1.SecretReference{{Namespace: f.namespace, Name: "regcred"}}, record.Status.ImagePullSecrets)
	require.True(t, record.Awaited(time.Now()))

	kubetest.EditStatus(t, f, record, func(record *v1alpha1.ClusterImage) {
		record.Status.Phase = v1alpha1.PhaseFailed
		kube.SetReady(&record.Status.Conditions, 1, metav1.ConditionFalse, "Unauthorized", "the registry refuses access.", time.Now())
	})
	denial := f.awaitDenied(pod, "is Failed: the registry refuses access")
	for _, part := range []string{"ImagePolicy strict", "registry.test/other:1", "(see: imagevault status -n " + f.namespace + ")"} {
		require.Contains(t, denial, part)
	}

	f.export("private.test/app:1")
	f.export("registry.test/other:1")
	f.awaitAdmitted(pod)
}

func TestNothingOnAPodGetsItPastEnforce(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", enforce)
	forged := f.pod("registry.test/app:1")
	forged.Labels = kube.JobLabels()
	forged.Annotations = map[string]string{bypass.Annotation: `{"` + f.namespace + `":{"expires":"2999-01-01T00:00:00Z"}}`}
	forged.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGate}}
	forged.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: forged.Spec.Containers[0].Name, ContainerID: "containerd://1"}}
	require.ErrorContains(t, f.Create(t.Context(), forged), "admits only images that are backed up")

	// The API server takes a mirror pod from anyone, but no kubelet runs it, and it cannot become a real one.
	mirror := f.mirrorPod("registry.test/app:1")
	f.Add(t, mirror)
	mirror.Annotations = nil
	require.ErrorContains(t, f.Update(t.Context(), mirror), "may not remove or update mirror pod annotation")
	f.markRunning(mirror)
	f.recorded()
	require.ErrorContains(t, f.Create(t.Context(), f.pod("registry.test/app:1")), "backed up", "nor does it vouch for its image")
}

func TestUpdatesAreJudgedOnChangedImagesAlone(t *testing.T) {
	f := newFixture(t)
	pod := f.pod("registry.test/old:1", "registry.test/side:1")
	pod.Finalizers = []string{"example.com/hold"}
	f.Add(t, pod)
	f.addPolicy("default", enforce)

	changed := pod.DeepCopy()
	changed.Spec.Containers[0].Image = "registry.test/new:1"
	err := f.Update(t.Context(), changed)
	require.ErrorContains(t, err, "registry.test/new:1")
	require.NotContains(t, err.Error(), "registry.test/side:1")

	debugged := pod.DeepCopy()
	debugged.Spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: "debug", Image: "registry.test/debug:1"}}}
	require.ErrorContains(t, f.SubResource("ephemeralcontainers").Update(t.Context(), debugged), "registry.test/debug:1")

	f.stop()
	kubetest.Edit(t, f, pod, func(pod *corev1.Pod) { pod.Finalizers = nil })
}

func TestMirrorPodsAreRecordedAndLeftAlone(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeWait, PinDigests: true})
	f.Add(t, f.mirrorPod("registry.test/static:1"))
	f.export("registry.test/static:1")
	f.awaitAdmitted(f.pod("registry.test/static:1"))

	mirror := f.mirrorPod("registry.test/static:1")
	f.Add(t, mirror)
	require.Equal(t, "registry.test/static:1", mirror.Spec.Containers[0].Image)
}

func TestExceptionsAreByImageNamespaceAndTime(t *testing.T) {
	f := newFixture(t)
	spec := enforce
	spec.Exceptions = []v1alpha1.Exception{
		{Image: "docker.io/library/busybox*", Namespace: f.namespace, Reason: "debugging", Expires: &metav1.Time{Time: time.Now().Add(time.Hour)}},
		{Image: "registry.test/old*", Reason: "migration", Expires: &metav1.Time{Time: time.Now().Add(-time.Hour)}},
	}
	f.addPolicy("default", spec)
	f.Add(t, f.pod("busybox:1"))
	f.awaitRecord("busybox:1")

	elsewhere := f.pod("busybox:1")
	elsewhere.Namespace = f.Namespace(t, nil)
	require.ErrorContains(t, f.Create(t.Context(), elsewhere), "backed up")
	require.ErrorContains(t, f.Create(t.Context(), f.pod("registry.test/old:1")), "backed up")
}

func TestInvalidPolicyIsRefusedOrStaysStrict(t *testing.T) {
	f := newFixture(t)
	for want, spec := range map[string]v1alpha1.ImagePolicySpec{
		"a glob starts with a host": {Includes: []v1alpha1.Glob{"bitnami/*"}},
		"a glob may hold only":      {Excludes: []v1alpha1.Glob{"docker.io/[a"}},
		"operator is In":            {PodSelector: metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "a", Operator: "Like"}}}},
		"reason":                    {Exceptions: []v1alpha1.Exception{{Image: "*"}}},
	} {
		require.ErrorContains(t, f.Create(t.Context(), &v1alpha1.ImagePolicy{ObjectMeta: metav1.ObjectMeta{Name: "bad"}, Spec: spec}), want)
	}

	broken := enforce
	broken.NamespaceSelector.MatchLabels = map[string]string{"not a key": "x"}
	ready := kube.Ready(f.addPolicy("broken", broken).Status.Conditions)
	require.Equal(t, "Invalid", ready.Reason)
	require.Contains(t, ready.Message, "not a key")
	require.ErrorContains(t, f.Create(t.Context(), f.pod("registry.test/app:1")), "backed up")
}

func TestOverlappingPoliciesAllApply(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("strict", enforce)
	f.addPolicy("lenient", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeWarn})
	require.ErrorContains(t, f.Create(t.Context(), f.pod("registry.test/app:1")), "ImagePolicy strict")
}

func TestImageThatRunsInTheNamespaceOnlyWarns(t *testing.T) {
	f := newFixture(t)
	running, pending := f.pod("registry.test/running:1"), f.pod("registry.test/pending:1")
	f.Add(t, running, pending)
	f.markRunning(running)
	f.addPolicy("default", enforce)
	require.NoError(t, f.Delete(t.Context(), running, client.GracePeriodSeconds(0)))
	f.recorded()

	require.Contains(t, f.awaitAdmitted(f.pod("registry.test/running:1")), "it already runs in this namespace")
	require.ErrorContains(t, f.Create(t.Context(), f.pod("registry.test/pending:1")), "backed up")
	elsewhere := f.pod("registry.test/running:1")
	elsewhere.Namespace = f.Namespace(t, nil)
	require.ErrorContains(t, f.Create(t.Context(), elsewhere), "backed up")
}

func TestWarnTellsTheWorkloadAndCounts(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeWarn})
	pod := f.pod("registry.test/app:1")
	pod.Labels = map[string]string{"app": "shop"}
	replicas := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "shop-1", OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: "Deployment", Name: "shop", UID: "1", Controller: new(true)},
		}},
		Spec: appsv1.ReplicaSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
		},
	}
	f.Add(t, replicas)
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(replicas, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}

	warnings, err := f.create(pod)
	require.NoError(t, err)
	require.Contains(t, warnings, "would deny this pod under Enforce: registry.test/app:1")
	f.awaitEvent("shop", "ImageNotExported", "registry.test/app:1")
	require.NoError(t, testutil.GatherAndCompare(f.metrics, strings.NewReader(`
# HELP imagevault_would_deny_total Pods admitted under Warn that Enforce would have denied.
# TYPE imagevault_would_deny_total counter
imagevault_would_deny_total{pod_namespace="`+f.namespace+`"} 1
`), "imagevault_would_deny_total"))

	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.namespace}}
	require.NoError(t, f.Delete(t.Context(), namespace))
	require.NoError(t, f.SubResource("finalize").Update(t.Context(), namespace)) // as the namespace's controller would
	kubetest.Eventually(t, "the namespace's series is dropped", func() bool {
		count, err := testutil.GatherAndCount(f.metrics, "imagevault_would_deny_total")
		return err == nil && count == 0
	})
}
