package webhook

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
)

var (
	waitMode = v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeWait}
	ourGate  = corev1.PodSchedulingGate{Name: v1alpha1.SchedulingGate}
)

func TestWaitingPodIsToldWhyThenPinnedAndReleased(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeWait, PinDigests: true})
	theirGate := corev1.PodSchedulingGate{Name: "example.com/quota"}
	pod := f.pod("registry.test/app:1")
	pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{theirGate}
	f.Add(t, pod)
	require.Equal(t, []corev1.PodSchedulingGate{theirGate, ourGate}, pod.Spec.SchedulingGates)
	f.awaitEvent(pod.Name, "WaitingForExport", "registry.test/app:1 is Pending")

	kubetest.EditStatus(t, f, f.awaitRecord("registry.test/app:1"), func(record *v1alpha1.ClusterImage) {
		record.Status.Phase = v1alpha1.PhaseFailed
	})
	f.awaitEvent(pod.Name, "WaitingForExport", "registry.test/app:1 is Failed")

	freed := pod.DeepCopy()
	freed.Spec.SchedulingGates = nil
	require.ErrorContains(t, f.Update(t.Context(), freed), "backed up", "its author cannot lift the gate")

	f.export("registry.test/app:1")
	pod = f.awaitReleased(pod)
	require.Equal(t, []corev1.PodSchedulingGate{theirGate}, pod.Spec.SchedulingGates)
	require.Equal(t, "registry.test/app:1@"+someDigest, pod.Spec.Containers[0].Image)
}

func TestPodThatCannotTakeAGateIsDenied(t *testing.T) {
	f := newFixture(t)
	existing := f.pod("registry.test/old:1")
	f.Add(t, existing)
	f.addPolicy("default", waitMode)

	bound := f.pod("registry.test/app:1")
	bound.Spec.NodeName = "node"
	require.ErrorContains(t, f.Create(t.Context(), bound), "backed up")
	existing.Spec.Containers[0].Image = "registry.test/new:1"
	require.ErrorContains(t, f.Update(t.Context(), existing), "backed up")
}

func TestRelaxingOrDeletingThePolicyLiftsGates(t *testing.T) {
	f := newFixture(t)
	policy := f.addPolicy("default", waitMode)
	first, second := f.pod("registry.test/first:1"), f.pod("registry.test/second:1")
	f.Add(t, first, second)
	require.Contains(t, first.Spec.SchedulingGates, ourGate)

	kubetest.Edit(t, f, policy, func(policy *v1alpha1.ImagePolicy) { policy.Spec.Excludes = []v1alpha1.Glob{"*/first:1"} })
	f.awaitReleased(first)
	kubetest.Await(t, f, second, func(pod *corev1.Pod) bool { return len(pod.Spec.SchedulingGates) == 1 })
	require.NoError(t, f.Delete(t.Context(), policy))
	f.awaitReleased(second)
}

func TestPinningIsNarrowRepeatableAndPassesEnforce(t *testing.T) {
	f := newFixture(t)
	pinning := v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeEnforce, PinDigests: true}
	f.addPolicy("first", pinning)
	f.addPolicy("second", pinning) // the pod passes through the mutation twice
	pod := f.pod("nginx", "nginx@"+someDigest)
	pod.Spec.InitContainers = []corev1.Container{{Name: "init", Image: "nginx:latest"}}
	require.Error(t, f.Create(t.Context(), pod))
	f.export("nginx")
	f.awaitAdmitted(pod)

	f.Add(t, pod)
	require.Equal(t, []string{"nginx:latest@" + someDigest, "nginx@" + someDigest, "nginx:latest@" + someDigest},
		[]string{pod.Spec.Containers[0].Image, pod.Spec.Containers[1].Image, pod.Spec.InitContainers[0].Image})

	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	response, err := client.Post(fmt.Sprintf("https://127.0.0.1:%d/mutate/first", f.options.Port), "application/json",
		strings.NewReader(`{"request": {"object": {"spec": {"future": 1, "containers": [{"image": "nginx", "future": 2}]}}}}`))
	require.NoError(t, err)
	defer response.Body.Close()
	var review admissionv1.AdmissionReview
	require.NoError(t, json.NewDecoder(response.Body).Decode(&review))
	require.JSONEq(t, `[{"op": "test", "path": "/spec/containers/0/image", "value": "nginx"},
		{"op": "replace", "path": "/spec/containers/0/image", "value": "nginx:latest@`+someDigest+`"}]`, string(review.Response.Patch))
}

func TestPinnedPodIsReplacedThoughItsTagIsNotExported(t *testing.T) {
	f := newFixture(t)
	running, replacement := f.pod("registry.test/app:1@"+someDigest), f.pod("registry.test/app:1")
	running.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "app", UID: "1", Controller: new(true)}}
	f.Add(t, running)
	f.markRunning(running)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeEnforce, PinDigests: true})

	replacement.OwnerReferences = running.OwnerReferences
	f.awaitAdmitted(replacement)
	f.Add(t, replacement)
	require.Equal(t, running.Spec.Containers[0].Image, replacement.Spec.Containers[0].Image)
	f.awaitRecord("registry.test/app:1")
	require.ErrorContains(t, f.Create(t.Context(), f.pod("registry.test/app:1")), "backed up", "another workload's pod is not")
}

func TestImagesOfALaterInjectorAreWaitedFor(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", waitMode)
	f.Add(t, f.pod("registry.test/app:1"))
	f.export("registry.test/app:1")
	f.awaitAdmitted(f.pod("registry.test/app:1"))
	f.addInjector(`[{"op": "add", "path": "/spec/initContainers", "value": [{"name": "proxy", "image": "registry.test/proxy:1"}]}]`)

	kubetest.Eventually(t, "the injector is called", func() bool {
		pod := f.pod("registry.test/app:1")
		f.Add(t, pod)
		require.Len(t, pod.Spec.SchedulingGates, len(pod.Spec.InitContainers))
		return len(pod.Spec.InitContainers) > 0
	})
	f.awaitRecord("registry.test/proxy:1")
}

// addInjector adds a mutating webhook that the API server calls after ours.
func (f *fixture) addInjector(patch string) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if assert.NoError(f.t, json.NewDecoder(r.Body).Decode(&review)) {
			review.Response = &admissionv1.AdmissionResponse{
				UID: review.Request.UID, Allowed: true, Patch: []byte(patch), PatchType: new(admissionv1.PatchTypeJSONPatch),
			}
			assert.NoError(f.t, json.NewEncoder(w).Encode(review))
		}
	}))
	f.t.Cleanup(server.Close)
	ca, err := certutil.EncodeCertificates(server.Certificate())
	require.NoError(f.t, err)
	injector := &registrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "zz-injector"}, Webhooks: []registrationv1.MutatingWebhook{{
		Name: "injector.example.com", ClientConfig: registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: ca},
		Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{registrationv1.Create},
			Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
		}},
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: f.namespace}},
		SideEffects:       new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
	}}}
	f.Add(f.t, injector)
	f.t.Cleanup(func() { assert.NoError(f.t, f.Delete(context.Background(), injector)) })
}
