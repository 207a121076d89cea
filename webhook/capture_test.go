package webhook

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
)

func TestEveryKindOfImageIsRecordedOncePerMeaning(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{})
	pod := f.pod("nginx", "library/nginx", "index.docker.io/library/nginx:latest", "app:RC1", "app:rc1")
	pod.Spec.InitContainers = []corev1.Container{{Name: "init", Image: "registry.test/init:1"}}
	f.Add(t, pod)

	pod.Spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: "debug", Image: "registry.test/debug:1"}}}
	require.NoError(t, f.SubResource("ephemeralcontainers").Update(t.Context(), pod))
	kubetest.Edit(t, f, pod, func(pod *corev1.Pod) { pod.Spec.Containers[0].Image = "nginx:2" })

	want := []string{
		"docker.io/library/nginx:latest", "docker.io/library/app:RC1", "docker.io/library/app:rc1",
		"registry.test/init:1", "registry.test/debug:1", "docker.io/library/nginx:2",
	}
	for _, image := range want {
		f.awaitRecord(image)
	}
	require.ElementsMatch(t, want, f.recorded())
}

func TestImageVolumesAreRecorded(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{})
	pod := f.pod("registry.test/app:1")
	pod.Spec.Volumes = []corev1.Volume{{Name: "model", VolumeSource: corev1.VolumeSource{Image: &corev1.ImageVolumeSource{Reference: "registry.test/model:1"}}}}
	f.Add(t, pod)
	require.Equal(t, f.namespace, f.awaitRecord("registry.test/model:1").Labels[v1alpha1.LabelFirstSeenIn])
}

func TestInvalidImageWarnsAndTheOthersAreRecorded(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{})
	warnings, err := f.create(f.pod("app:", "registry.test/good:1", "${IMAGE}"))
	require.NoError(t, err)
	require.Contains(t, warnings, `"app:": its tag is empty`)
	require.Contains(t, warnings, `"${IMAGE}": it contains a placeholder`)
	f.awaitRecord("registry.test/good:1")
	require.Equal(t, []string{"registry.test/good:1"}, f.recorded())
}

func TestDryRunWritesNothing(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{})
	_, err := f.create(f.pod("registry.test/dry:1"), client.DryRunAll)
	require.NoError(t, err)
	require.Empty(t, f.recorded())
}

func TestAdmissionAloneRecordsAPodThatNeverExists(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{})
	first, twin := f.pod("registry.test/first:1"), f.pod("registry.test/twin:1")
	twin.Name = first.Name
	f.Add(t, first)
	require.ErrorContains(t, f.Create(t.Context(), twin), "already exists")
	f.awaitRecord("registry.test/twin:1")
}

func TestPolicySelectsByNamespacePodAndImage(t *testing.T) {
	f := newFixture(t)
	wanted := map[string]string{"backup": "yes"}
	f.addPolicy("default", v1alpha1.ImagePolicySpec{
		NamespaceSelector: metav1.LabelSelector{MatchLabels: map[string]string{"tier": "production"}},
		PodSelector:       metav1.LabelSelector{MatchLabels: wanted},
		Includes:          []v1alpha1.Glob{"registry.test/*", "docker.io/library/nginx"},
		Excludes:          []v1alpha1.Glob{"*:dev"},
	})
	selected := f.pod("nginx", "redis", "registry.test/team/app:1", "registry.test/team/app:dev")
	elsewhere := f.pod("registry.test/elsewhere:1")
	selected.Labels, elsewhere.Labels, elsewhere.Namespace = wanted, wanted, f.Namespace(t, nil)
	f.Add(t, elsewhere, f.pod("registry.test/unlabelled:1"), selected)
	f.awaitRecord("nginx")
	f.awaitRecord("registry.test/team/app:1")
	require.Len(t, f.recorded(), 2)

	kubetest.Edit(t, f, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: elsewhere.Namespace}},
		func(namespace *corev1.Namespace) { namespace.Labels["tier"] = "production" })
	f.awaitRecord("registry.test/elsewhere:1")
}

func TestTheWatchCatchesWhatAdmissionMissed(t *testing.T) {
	f := newFixture(t)
	f.Add(t, f.pod("registry.test/before:1"))
	f.addPolicy("default", v1alpha1.ImagePolicySpec{})
	before := f.awaitRecord("registry.test/before:1")

	require.NoError(t, f.Delete(t.Context(), before))
	require.NotEqual(t, before.UID, f.awaitRecord("registry.test/before:1").UID)

	f.stop()
	f.Add(t, f.pod("registry.test/meanwhile:1"))
	f.start()
	f.awaitRecord("registry.test/meanwhile:1")
}

func TestKnownImagesCauseNoWrite(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{})
	f.Add(t, f.pod("registry.test/app:1"))
	f.export("registry.test/app:1")
	f.recorded()
	version := f.awaitRecord("registry.test/app:1").ResourceVersion

	again := f.pod("registry.test/app:1", "registry.test/app@"+someDigest, "registry.test/app:other@"+someDigest)
	again.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "new"}}
	f.Add(t, again)
	require.Equal(t, []string{"registry.test/app:1"}, f.recorded(), "its digest is covered too")
	require.Equal(t, version, f.awaitRecord("registry.test/app:1").ResourceVersion)
}

func TestPullSecretsComeFromCurrentPods(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{})
	run := func(namespace, secret string) *corev1.Pod {
		pod := f.pod("private.test/app:1")
		pod.Namespace, pod.Spec.ImagePullSecrets = namespace, []corev1.LocalObjectReference{{Name: secret}}
		f.Add(t, pod)
		kubetest.Await(t, f, f.record("private.test/app:1"), func(record *v1alpha1.ClusterImage) bool {
			return slices.Equal(record.Status.ImagePullSecrets, []v1alpha1.SecretReference{{Namespace: namespace, Name: secret}})
		})
		return pod
	}
	require.NoError(t, f.Delete(t.Context(), run(f.namespace, "old")))
	run(f.Namespace(t, nil), "new")
}

func TestEveryNamespacesPullSecretIsRecorded(t *testing.T) {
	const image = "private.test/app:1"
	f := newFixture(t)
	var want []v1alpha1.SecretReference
	for range v1alpha1.MaxImagePullSecrets + 4 {
		pod := f.pod(image)
		pod.Namespace = f.Namespace(t, nil)
		pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "login"}}
		f.Add(t, pod)
		want = append(want, v1alpha1.SecretReference{Namespace: pod.Namespace, Name: "login"})
	}
	f.addPolicy("default", v1alpha1.ImagePolicySpec{})
	record := kubetest.Await(t, f, f.record(image), func(record *v1alpha1.ClusterImage) bool {
		return len(record.Status.ImagePullSecrets) >= len(want)
	})
	require.ElementsMatch(t, want, record.Status.ImagePullSecrets)
}
