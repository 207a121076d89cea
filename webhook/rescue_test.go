package webhook

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/ticket"
)

// The chart and the manual know these names.
const (
	keySecret = "imagevault-rescue"
	keyField  = "key"
)

const serveImage = "system.test/imagevault:dev"

// failPull plays a kubelet that cannot pull the first container's image, and runs the others.
func (f *fixture) failPull(pod *corev1.Pod) {
	kubetest.EditStatus(f.t, f, pod, func(pod *corev1.Pod) {
		pod.Status.ContainerStatuses = nil
		for i, c := range pod.Spec.Containers {
			state := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
			if i == 0 {
				state = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff", Message: "cannot pull " + c.Image}}
			}
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{Name: c.Name, State: state})
		}
	})
}

// addServe returns a function that sets whether the pod is ready.
func (f *fixture) addServe(store string) func(ready corev1.ConditionStatus) {
	pod := f.pod(serveImage)
	served := kubetest.Await(f.t, f, &v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: store}}, func(*v1alpha1.ImageStore) bool { return true })
	pod.Namespace, pod.Annotations = f.own, map[string]string{kube.AnnotationStore: store, kube.AnnotationSettings: served.Status.ProbedSettings}
	pod.Labels = map[string]string{"app.kubernetes.io/name": kube.Name, "app.kubernetes.io/component": "serve"}
	f.Add(f.t, pod)
	return func(ready corev1.ConditionStatus) {
		kubetest.EditStatus(f.t, f, pod, func(pod *corev1.Pod) {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}
		})
	}
}

func (f *fixture) exportPublic(image string) {
	kubetest.EditStatus(f.t, f, f.awaitRecord(image), func(record *v1alpha1.ClusterImage) { record.Status.Public = true })
	f.export(image)
}

func (f *fixture) awaitImageChange(pod *corev1.Pod) *corev1.Pod {
	f.t.Helper()
	return kubetest.Await(f.t, f, pod, func(now *corev1.Pod) bool { return now.Spec.Containers[0].Image != pod.Spec.Containers[0].Image })
}

func (f *fixture) rescueKey() ticket.Key {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: f.own, Name: keySecret}}
	return kubetest.Await(f.t, f, secret, func(*corev1.Secret) bool { return true }).Data[keyField]
}

func TestRescueIsSignedRecognisedAndUndoneIfItFails(t *testing.T) {
	f := newFixture(t)
	pod := f.pod("nginx:1.27", "nginx:1.27")
	f.Add(t, pod)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeEnforce, Rescue: v1alpha1.RescuePublic})
	f.failPull(pod)
	f.awaitEvent(pod.Name, "NotRescued", "it has not been exported")
	f.exportPublic("nginx:1.27")
	f.awaitEvent(pod.Name, "NotRescued", "no pod of serve is ready")
	f.addServe("default")(corev1.ConditionTrue)

	rescued := f.awaitImageChange(pod)
	ref, err := imageref.Parse(rescued.Spec.Containers[0].Image)
	require.NoError(t, err)
	require.Equal(t, []string{rescueAddress, "1.27", someDigest}, []string{ref.Host, ref.Tag, ref.Digest.String()})
	signed, err := f.rescueKey().Check(ref.Path, time.Now())
	require.NoError(t, err)
	require.Equal(t, "docker.io/library/nginx", signed.Repository)
	require.Equal(t, "nginx:1.27", rescued.Spec.Containers[1].Image, "a running container is left alone")
	require.Equal(t, map[string]string{v1alpha1.AnnotationOriginal + pod.Spec.Containers[0].Name: "nginx:1.27"}, rescued.Annotations)
	f.awaitEvent(pod.Name, "Rescued", "nginx:1.27")
	require.Equal(t, []string{"docker.io/library/nginx:1.27"}, slices.DeleteFunc(f.recorded(), func(image string) bool { return image == serveImage }))

	f.failPull(rescued)
	restored := f.awaitImageChange(rescued)
	require.Equal(t, "nginx:1.27", restored.Spec.Containers[0].Image)
	require.Empty(t, restored.Annotations)
	kubetest.AwaitMetrics(t, f.metrics, `imagevault_rescues_total{result="refused"} 2`, `imagevault_rescues_total{result="rescued"} 1`,
		`imagevault_rescues_total{result="failed"} 1`, `imagevault_rescue_ready{policy="default"} 0`)
}

func TestExpiredRescueIsRenewedAndAForgedOneIsJudged(t *testing.T) {
	f := newFixture(t)
	f.Add(t, f.pod("registry.test/app:1"))
	f.addPolicy("default", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeEnforce, Rescue: v1alpha1.RescuePublic})
	f.exportPublic("registry.test/app:1")
	f.addServe("default")(corev1.ConditionTrue)
	expired := rescueAddress + "/" + f.rescueKey().Sign(ticket.Ticket{Repository: "registry.test/app", Digest: digest.Digest(someDigest), Expires: time.Now()})
	pod := f.pod(expired + ":1@" + someDigest)
	f.awaitAdmitted(pod)
	f.Add(t, pod)
	f.failPull(pod)
	require.True(t, strings.HasPrefix(f.awaitImageChange(pod).Spec.Containers[0].Image, rescueAddress))

	for _, forged := range []string{
		rescueAddress + "/" + f.rescueKey().Sign(ticket.Ticket{Repository: ticket.Canary, Digest: digest.Digest(someDigest)}),
		expired + ":1", expired + "@" + digest.FromString("other").String(),
		strings.Replace(expired, rescueAddress, "evil.test", 1) + "@" + someDigest,
	} {
		require.ErrorContains(t, f.Create(t.Context(), f.pod(forged)), "backed up")
	}
}

func TestOnlyAPodsOwnPolicyRescuesAndPrivateImagesNeedAll(t *testing.T) {
	f := newFixture(t)
	f.addServe("default")(corev1.ConditionTrue)
	trusted := map[string]string{"backup": "yes"}
	f.addPolicy("everyone", v1alpha1.ImagePolicySpec{Rescue: v1alpha1.RescuePublic, Excludes: []v1alpha1.Glob{"*/excluded"}})
	f.addPolicy("trusted", v1alpha1.ImagePolicySpec{Rescue: v1alpha1.RescueAll, PodSelector: metav1.LabelSelector{MatchLabels: trusted}})
	owner, stranger, excluded := f.pod("private.test/app:1", "registry.test/excluded:1"), f.pod("private.test/app:1"), f.pod("registry.test/excluded:1")
	owner.Labels = trusted
	f.Add(t, owner, stranger, excluded)
	f.exportPublic("registry.test/excluded:1")
	f.export("private.test/app:1")

	f.failPull(excluded)
	f.failPull(stranger)
	f.awaitEvent(stranger.Name, "NotRescued", "may need credentials")
	f.failPull(owner)
	f.awaitImageChange(owner)
	for _, pod := range []*corev1.Pod{stranger, excluded} {
		require.Empty(t, kubetest.Await(t, f, pod, func(*corev1.Pod) bool { return true }).Annotations)
	}
}
