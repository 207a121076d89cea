package capture

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/webhookconfig"
	"github.com/imagevault/imagevault/webhook/internal/admission"
)

// Nothing drains the queue here, as when the API server is slow to take the ClusterImages.
func TestAFullShareOfTheQueueKeepsOutOnlyThatNamespacesDeniedPods(t *testing.T) {
	cluster := inventory.NewStatic(inventory.Installation{MaxPendingImages: 500}, clock.RealClock{})
	cluster.Add(&v1alpha1.ImagePolicy{ObjectMeta: metav1.ObjectMeta{Name: "default"}, Spec: v1alpha1.ImagePolicySpec{Store: "default", Mode: v1alpha1.ModeEnforce}})
	configuration := &registrationv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: kube.Name}}
	token := webhookconfig.EnsureToken(configuration)
	cluster.Add(configuration)
	r := newRecorder(cluster.Inventory, kube.Images{}, logr.Discard())
	t.Cleanup(r.queue.ShutDown)
	mux := http.NewServeMux()
	admission.New(admission.Config{Inventory: cluster.Inventory, Ready: func() error { return nil }, Recorder: r}).Register(mux.Handle)

	call := func(path string, pod *corev1.Pod) *admissionv1.AdmissionResponse {
		body, err := json.Marshal(map[string]any{"request": map[string]any{"namespace": pod.Namespace, "object": pod}})
		require.NoError(t, err)
		answer := httptest.NewRecorder()
		mux.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, path+"default/"+token, bytes.NewReader(body)))
		var review admissionv1.AdmissionReview
		require.NoError(t, json.Unmarshal(answer.Body.Bytes(), &review))
		return review.Response
	}
	queuedAfter := func(pod *corev1.Pod) int {
		require.NotEmpty(t, call(webhookconfig.ValidatePath, pod).Result.Message)
		call(webhookconfig.RecordPath, pod)
		return r.queue.Len()
	}
	pods := make([]*corev1.Pod, 2*maxPendingUsesPerNamespace)
	for i := range pods {
		pods[i] = &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint("pod-", i)},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: fmt.Sprint("registry.test/app:", i)}}},
		}
		queuedAfter(pods[i])
	}
	require.Equal(t, maxPendingUsesPerNamespace, r.queue.Len())

	elsewhere, existing := pods[len(pods)-1], pods[len(pods)-2]
	elsewhere.Namespace = "other"
	require.Equal(t, maxPendingUsesPerNamespace+1, queuedAfter(elsewhere), "another namespace has a share of its own")

	cluster.Add(cluster.Inventory.Summarise(existing))
	require.Equal(t, maxPendingUsesPerNamespace+2, queuedAfter(existing), "the image of a pod that exists needs no room")
}
