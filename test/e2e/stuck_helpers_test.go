//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

var exportPods = client.MatchingLabels{"imagevault.dev/task": "export"}

// requireTroubleUntil deploys a new image. It and the store must name the trouble, and recover after the fix.
func (u *user) requireTroubleUntil(fix func(), reason, words string) {
	u.t.Helper()
	fix = sync.OnceFunc(fix)
	defer fix()
	image, _ := u.pushRunnable("app")
	u.add(u.newIdlePod(image))
	require.Contains(u.t, u.awaitFailure(image, reason), words)
	require.Contains(u.t, u.awaitJobsHealthy(metav1.ConditionFalse, reason), words)
	fix()
	u.requireHealed(image)
}

func (u *user) requireHealed(image string) {
	u.t.Helper()
	u.awaitExported(image)
	u.awaitJobsHealthy(metav1.ConditionTrue, "JobsRun")
}

// awaitJobsHealthy returns the condition's message.
func (u *user) awaitJobsHealthy(status metav1.ConditionStatus, reason string) string {
	u.t.Helper()
	var healthy *metav1.Condition
	kubetest.Await(u.t, u, defaultStore, func(store *v1alpha1.ImageStore) bool {
		healthy = meta.FindStatusCondition(store.Status.Conditions, v1alpha1.ConditionJobsHealthy)
		return healthy != nil && healthy.Status == status && healthy.Reason == reason
	})
	return healthy.Message
}

// awaitExportPod returns the pod of an image's Job, which must have one, once it is known to run.
func (u *user) awaitExportPod(image string) *corev1.Pod {
	u.t.Helper()
	var pods corev1.PodList
	ofJob := client.MatchingLabels{batchv1.JobNameLabel: u.awaitPhase(image, v1alpha1.PhaseExporting).Status.Job}
	require.NoError(u.t, u.List(u.t.Context(), &pods, client.InNamespace(cluster.Namespace), ofJob))
	require.Len(u.t, pods.Items, 1)
	return u.awaitRunning(&pods.Items[0])
}

func (u *user) evict(pod *corev1.Pod, graceSeconds int64) {
	u.t.Helper()
	eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{GracePeriodSeconds: &graceSeconds}}
	require.NoError(u.t, u.SubResource("eviction").Create(u.t.Context(), pod, eviction))
}

// newSidecar runs until it is told to stop.
func newSidecar() corev1.Container {
	return corev1.Container{Name: "mesh", Image: cluster.Registry + "/library/busybox", SecurityContext: kube.Restricted()}
}

// mutateExportPods runs an injecting webhook, as a service mesh does, until stop or the end of the test.
func (u *user) mutateExportPods(change func(*corev1.PodSpec)) (stop func()) {
	var called atomic.Bool
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, request admission.Request) admission.Response {
		called.Store(true)
		return mutatePod(request.Object.Raw, change)
	})})
	u.t.Cleanup(server.Close)
	u.add(&admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: u.namespace}, Webhooks: []admissionv1.MutatingWebhook{{
		Name: "inject.mesh.test", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
		ClientConfig:   admissionv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
		ObjectSelector: &metav1.LabelSelector{MatchLabels: exportPods},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
		}},
	}}})
	stop = func() {
		cluster.Kubectl(u.t, "delete", "mutatingwebhookconfiguration", u.namespace, "--ignore-not-found")
	}
	u.t.Cleanup(stop)
	kubetest.Eventually(u.t, "the API server calls the webhook", func() bool {
		pod := u.newIdlePod(u.image("trial"))
		pod.Labels = exportPods
		return u.Create(u.t.Context(), pod, client.DryRunAll) == nil && called.Load()
	})
	return stop
}

func mutatePod(original []byte, change func(*corev1.PodSpec)) admission.Response {
	var pod corev1.Pod
	if err := json.Unmarshal(original, &pod); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	change(&pod.Spec)
	changed, _ := json.Marshal(pod) // plain data always encodes
	return admission.PatchResponseFromRaw(original, changed)
}
