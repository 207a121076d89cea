//go:build e2e

package e2e

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

func testUpdatesWithinLimit(t *testing.T, policy v1alpha1.ImagePolicySpec) {
	u, neighbour := newUser(t), newUser(t)
	u.addPolicy(policy, neighbour.namespace)
	denies := policy.Mode == v1alpha1.ModeEnforce
	if denies {
		u.awaitDenying()
	}
	image, digest := u.pushRunnable("app")
	u.export(map[string]string{image: digest})
	pod, _ := u.runSlowToStop(image)
	t.Cleanup(func() { // their retries would take Jobs from later tests
		cluster.Kubectl(t, "delete", "clusterimages", "-l", v1alpha1.LabelFirstSeenIn+"="+u.namespace, "--wait=false")
	})

	for i := range 30 {
		madeUp := u.image(fmt.Sprint("made-up-", i))
		if err := u.setImage(pod, madeUp); denies {
			require.ErrorContains(t, err, "ImagePolicy "+u.namespace)
		} else {
			require.NoError(t, err)
		}
		if i < truthPendingLimit { // a burst could outrun the manager's cache
			kubetest.Await(t, u, u.record(madeUp), func(*v1alpha1.ClusterImage) bool { return true })
		}
	}
	neighbour.settle() // this namespace has no room for a later image

	const cacheLag = 2
	require.LessOrEqual(t, len(u.recordedImages("/made-up-")), truthPendingLimit+cacheLag)
}

func testHeldBackWorkload(t *testing.T) {
	u := newUser(t)
	u.addPolicy(enforceMode)
	u.awaitDenying()
	labels, missing := map[string]string{"app": "db"}, u.image("missing")
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: u.namespace, Name: "db"}, Spec: appsv1.StatefulSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: u.newPod(missing).Spec},
	}}
	u.add(set)
	u.awaitEvent("FailedCreate", missing)
	require.Contains(t, u.awaitStatus(2), "StatefulSet/db")

	require.NoError(t, u.Delete(t.Context(), set))
	require.NotContains(t, u.awaitStatus(0), "StatefulSet/db")
}

func testMadeUpReview(t *testing.T) {
	// A pod's author sees only the first call that fails, so it takes two policies to see both kinds.
	pinned, enforced := newUser(t), newUser(t)
	pinned.addPolicy(enforceAndPin)
	enforced.addPolicy(enforceMode)
	enforced.awaitDenying()
	exported, digest := pinned.pushRunnable("exported")
	pinned.export(map[string]string{exported: digest})
	pinned.awaitPinning(exported)

	restart := sync.OnceFunc(cluster.StopManager(t))
	defer restart()
	mutating, validating := pinned.quotedPath(), enforced.quotedPath()
	restart()
	enforced.awaitDenying()

	// The exported image gives the mutating webhook something to pin.
	pinned.sendReview(mutating, exported, pinned.image("made-up-quoted"))
	enforced.sendReview(validating, enforced.image("made-up-quoted"))
	for _, verb := range []string{"record", "advise", "validate", "mutate"} {
		pinned.sendReview("/"+verb+"/"+pinned.namespace, exported, pinned.image("made-up-"+verb))
	}
	enforced.sendReview("/record/"+enforced.namespace+"/xyz", enforced.image("made-up-secret"))

	denied, _ := enforced.pushRunnable("denied")
	require.ErrorContains(t, enforced.Create(t.Context(), enforced.newIdlePod(denied)), "ImagePolicy "+enforced.namespace)
	enforced.awaitExported(denied)
	require.Empty(t, append(pinned.recordedImages("/made-up-"), enforced.recordedImages("/made-up-")...))
}

var quotedURL = regexp.MustCompile(`"https://[^/"]+(/[^"]*)"`)

// quotedPath returns the path and query that the API server shows to a pod's author while the manager is down.
func (u *user) quotedPath() string {
	u.t.Helper()
	_, err := u.tryPod(u.image("unexported"))
	require.ErrorContains(u.t, err, "failed calling webhook")
	match := quotedURL.FindStringSubmatch(err.Error())
	require.NotNil(u.t, match, err)
	return match[1]
}

// sendReview tells the webhook's Service of a pod that the API server never saw. Any answer will do,
// except that of a manager that is not ready to look at it.
func (u *user) sendReview(path string, images ...string) {
	u.t.Helper()
	pod := u.newPod(images...)
	pod.APIVersion, pod.Kind = "v1", "Pod"
	body, err := json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "AdmissionReview"},
		Request: &admissionv1.AdmissionRequest{
			UID: uuid.NewUUID(), Operation: admissionv1.Create, Namespace: pod.Namespace, Name: pod.Name, Object: runtime.RawExtension{Object: pod},
			Kind: metav1.GroupVersionKind{Version: "v1", Kind: "Pod"}, Resource: metav1.GroupVersionResource{Version: "v1", Resource: "pods"},
		},
	})
	require.NoError(u.t, err)
	caller, address := u.webhookClient()
	kubetest.Eventually(u.t, "the webhook answers on "+path, func() bool {
		response, err := caller.Post("https://"+address+path, "application/json", bytes.NewReader(body))
		if err != nil {
			u.t.Log(err)
			return false
		}
		defer response.Body.Close()
		return response.StatusCode != http.StatusServiceUnavailable
	})
}

// webhookClient returns the address of the webhook's Service, and a client that trusts only its certificate.
func (u *user) webhookClient() (caller *http.Client, address string) {
	u.t.Helper()
	var configuration registrationv1.ValidatingWebhookConfiguration
	require.NoError(u.t, u.Get(u.t.Context(), client.ObjectKey{Name: kube.Name}, &configuration))
	entry := configuration.Webhooks[0].ClientConfig
	var service corev1.Service
	require.NoError(u.t, u.Get(u.t.Context(), client.ObjectKey{Namespace: entry.Service.Namespace, Name: entry.Service.Name}, &service))
	trust := &tls.Config{ServerName: service.Name + "." + service.Namespace + ".svc", RootCAs: x509.NewCertPool()}
	require.True(u.t, trust.RootCAs.AppendCertsFromPEM(entry.CABundle))
	caller = &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	return caller, net.JoinHostPort(service.Spec.ClusterIP, fmt.Sprint(*entry.Service.Port))
}
