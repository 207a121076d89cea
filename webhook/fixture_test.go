package webhook

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	storeID       = "the-store"
	rescueAddress = "127.0.0.1:30777"
)

var someDigest = "sha256:" + strings.Repeat("a", 64)

// fixture has the API server call the real webhook. The test plays the exporter and the kubelet.
type fixture struct {
	*kubetest.Server
	t *testing.T
	// own is imagevault's namespace, and namespace the one that the test's pods go in.
	own, namespace string
	options        Options
	store          *v1alpha1.ImageStore
	endpoint       *kubetest.Webhook
	metrics        *prometheus.Registry
	stop           func()
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{Server: kubetest.Start(t), t: t}
	f.own, f.namespace = f.Namespace(t, nil), f.Namespace(t, map[string]string{"tier": "production"})
	f.endpoint = f.NewWebhook(t, f.own)
	f.options = Options{Namespace: f.own, Port: f.endpoint.Port, PatchPods: true, RescueAddress: rescueAddress, CABundle: f.endpoint.CABundle}
	f.store = &v1alpha1.ImageStore{
		ObjectMeta: metav1.ObjectMeta{Name: "default"},
		Spec:       v1alpha1.ImageStoreSpec{Volume: &v1alpha1.VolumeStore{ClaimName: "disk"}},
	}
	f.Add(t, f.store)
	f.setStoreReady(metav1.ConditionTrue)
	f.start()
	return f
}

func (f *fixture) start() {
	f.metrics = prometheus.NewRegistry()
	f.options.Metrics = f.metrics
	f.stop = f.Run(f.t, f.own, f.endpoint.NewServer(), func(ctx context.Context, mgr ctrl.Manager) error { return Setup(ctx, mgr, f.options) })
}

func (f *fixture) setStoreReady(status metav1.ConditionStatus) {
	kubetest.EditStatus(f.t, f, f.store, func(store *v1alpha1.ImageStore) {
		store.Status.ID = storeID
		kube.SetReady(&store.Status.Conditions, 1, status, "Played", "by the test", time.Now())
	})
}

// addPolicy returns once the API server calls the webhook for it.
func (f *fixture) addPolicy(name string, spec v1alpha1.ImagePolicySpec) *v1alpha1.ImagePolicy {
	policy := &v1alpha1.ImagePolicy{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
	f.Add(f.t, policy)
	policy = kubetest.Await(f.t, f, policy, func(policy *v1alpha1.ImagePolicy) bool {
		return kube.Ready(policy.Status.Conditions).ObservedGeneration == policy.Generation
	})
	kubetest.Eventually(f.t, "the webhook is called", func() bool {
		canary := f.pod("not an image")
		canary.Labels = spec.PodSelector.MatchLabels
		warnings, err := f.create(canary, client.DryRunAll)
		if spec.Mode == v1alpha1.ModeWait && err != nil {
			canary.Spec.Containers[0].Image = "registry.test/canary:1"
			return f.Create(f.t.Context(), canary, client.DryRunAll) == nil // it takes a gate to pass
		}
		return warnings != "" || err != nil && strings.Contains(err.Error(), "not an image")
	})
	return policy
}

func (f *fixture) pod(images ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "pod-" + rand.String(6)}}
	for _, image := range images {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "c-" + rand.String(6), Image: image})
	}
	return pod
}

// create returns the warnings that a user would see.
func (f *fixture) create(pod *corev1.Pod, options ...client.CreateOption) (string, error) {
	return f.CreateWithWarnings(f.t, pod, options...)
}

func (f *fixture) record(image string) *v1alpha1.ClusterImage {
	ref, err := imageref.Parse(image)
	require.NoError(f.t, err)
	return &v1alpha1.ClusterImage{
		ObjectMeta: metav1.ObjectMeta{Name: kube.ImageName("default", ref)},
		Spec:       v1alpha1.ClusterImageSpec{Image: ref.String()},
	}
}

func (f *fixture) awaitRecord(image string) *v1alpha1.ClusterImage {
	f.t.Helper()
	return kubetest.Await(f.t, f, f.record(image), func(record *v1alpha1.ClusterImage) bool { return record.Status.LastUsedAt != nil })
}

// export plays the export of a recorded image.
func (f *fixture) export(image string) {
	f.t.Helper()
	kubetest.EditStatus(f.t, f, f.awaitRecord(image), func(record *v1alpha1.ClusterImage) {
		record.Status.Phase, record.Status.Digest, record.Status.StoreID = v1alpha1.PhaseExported, someDigest, storeID
	})
}

// recorded lists the ClusterImages once a later pod's image is among them, which it leaves out.
func (f *fixture) recorded() (images []string) {
	f.t.Helper()
	last := f.pod("registry.test/last:" + rand.String(6))
	last.Labels = map[string]string{"backup": "yes"}
	_, _ = f.create(last) // a policy may deny it, and records it all the same
	f.awaitRecord(last.Spec.Containers[0].Image)
	var records v1alpha1.ClusterImageList
	require.NoError(f.t, f.List(f.t.Context(), &records))
	for _, record := range records.Items {
		if !strings.HasPrefix(record.Spec.Image, "registry.test/last:") {
			images = append(images, record.Spec.Image)
		}
	}
	return images
}

func (f *fixture) mirrorPod(image string) *corev1.Pod {
	pod := f.pod(image)
	pod.Annotations, pod.Spec.NodeName = map[string]string{corev1.MirrorPodAnnotationKey: "hash"}, "node"
	return pod
}

// markRunning plays a kubelet that has started the pod's first container.
func (f *fixture) markRunning(pod *corev1.Pod) {
	kubetest.EditStatus(f.t, f, pod, func(pod *corev1.Pod) {
		pod.Status.Phase = corev1.PodRunning
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, ContainerID: "containerd://1"}}
	})
}

// awaitAdmitted returns the warnings of the first dry run that passes with no gate.
func (f *fixture) awaitAdmitted(pod *corev1.Pod) (warnings string) {
	f.t.Helper()
	kubetest.Eventually(f.t, "the pod is admitted", func() bool {
		var err error
		tried := pod.DeepCopy()
		warnings, err = f.create(tried, client.DryRunAll)
		return err == nil && len(tried.Spec.SchedulingGates) == 0
	})
	return warnings
}

// awaitDenied returns the first denial that says something.
func (f *fixture) awaitDenied(pod *corev1.Pod, saying string) (denial string) {
	f.t.Helper()
	kubetest.Eventually(f.t, "a denial says "+saying, func() bool {
		denial = fmt.Sprint(f.Create(f.t.Context(), pod.DeepCopy(), client.DryRunAll))
		return strings.Contains(denial, saying)
	})
	return denial
}

func (f *fixture) awaitReleased(pod *corev1.Pod) *corev1.Pod {
	f.t.Helper()
	return kubetest.Await(f.t, f, pod, func(pod *corev1.Pod) bool { return !slices.Contains(pod.Spec.SchedulingGates, ourGate) })
}

// awaitEvent waits for an event on an object in the test's namespace.
func (f *fixture) awaitEvent(name, reason, saying string) {
	f.t.Helper()
	var events corev1.EventList
	kubetest.Eventually(f.t, name+" has an event that says "+saying, func() bool {
		require.NoError(f.t, f.List(f.t.Context(), &events, client.InNamespace(f.namespace),
			client.MatchingFields{"involvedObject.name": name, "reason": reason}))
		return slices.ContainsFunc(events.Items, func(event corev1.Event) bool { return strings.Contains(event.Message, saying) })
	})
}
