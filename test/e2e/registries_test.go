//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

var privateCredentials = remote.WithAuth(&authn.Basic{Username: cluster.Login, Password: cluster.Password})

// pushPrivate returns the reference and the digest of a new image that needs credentials.
func (u *user) pushPrivate(name string) (image, digest string) {
	image = strings.Replace(u.image(name), cluster.Registry, cluster.PrivateRegistry, 1)
	return image, lab.PushRunnable(u.t, image, privateCredentials)
}

func (u *user) addPullSecret(name, password string) corev1.LocalObjectReference {
	u.add(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: u.namespace, Name: name}, Type: corev1.SecretTypeDockerConfigJson,
		StringData: map[string]string{corev1.DockerConfigJsonKey: fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": %q}}}`,
			cluster.PrivateRegistry, cluster.Login, password)},
	})
	return corev1.LocalObjectReference{Name: name}
}

// awaitFailure returns the message of an image's failure.
func (u *user) awaitFailure(image, reason string) string {
	u.t.Helper()
	return kube.Ready(kubetest.Await(u.t, u, u.record(image), func(record *v1alpha1.ClusterImage) bool {
		return kube.Ready(record.Status.Conditions).Reason == reason
	}).Status.Conditions).Message
}

// changeStore changes the store's spec until the test ends.
func (u *user) changeStore(change func(*v1alpha1.ImageStoreSpec)) {
	var before *v1alpha1.ImageStoreSpec
	u.editStore(func(store *v1alpha1.ImageStore) {
		before = store.Spec.DeepCopy()
		change(&store.Spec)
	})
	u.t.Cleanup(func() {
		spec, err := json.Marshal(before)
		require.NoError(u.t, err)
		cluster.Kubectl(u.t, "patch", "imagestore/default", "--type=json", "-p", `[{"op": "replace", "path": "/spec", "value": `+string(spec)+`}]`)
	})
}

// serveToPods returns the host and port at which pods reach a handler over plain HTTP.
func serveToPods(t *testing.T, handler http.HandlerFunc) string {
	listener, err := net.Listen("tcp", "s3.test:0")
	require.NoError(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	server.Start()
	t.Cleanup(server.Close)
	return fmt.Sprint("s3.test:", listener.Addr().(*net.TCPAddr).Port)
}

func testPullSecrets(t *testing.T) {
	u := newUser(t)
	image, digest := u.pushPrivate("app")
	pod := u.newIdlePod(image)
	pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{u.addPullSecret("wrong", "wrong"), {Name: "late"}}
	u.add(pod)
	require.Contains(t, u.awaitFailure(image, "Unauthorized"), "credentials tried: 1")
	u.addPullSecret("late", cluster.Password)
	status := u.awaitExported(image).Status
	require.Equal(t, digest, status.Digest)
	require.False(t, status.Public)

	byNode, _ := u.pushPrivate("by-node")
	u.add(u.newIdlePod(byNode))
	require.Contains(t, u.awaitFailure(byNode, "Unauthorized"), "no pull secret matches")
	u.changeStore(func(spec *v1alpha1.ImageStoreSpec) {
		spec.ImagePullSecrets = []v1alpha1.SecretReference{{Namespace: u.namespace, Name: "late"}}
	})
	u.awaitExported(byNode)
}

func testPlainHTTPAndMirrors(t *testing.T) {
	u, behind := newUser(t), lab.StartRegistry(t)
	slow, answer := context.WithCancel(t.Context())
	defer answer()
	host := serveToPods(t, func(w http.ResponseWriter, r *http.Request) {
		<-slow.Done()
		httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: behind.Host}).ServeHTTP(w, r)
	})
	plain, local := host+"/app:v1", "localhost:5000/"+u.namespace+"/local:v1"
	lab.PushIndex(t, behind.Host+"/app:v1")
	_, digest := u.pushRunnable("local")
	u.add(u.newIdlePod(plain, local))
	require.Contains(t, u.awaitFailure(plain, "Unreachable"), "does not speak TLS")
	u.awaitFailure(local, "NodeLocal")
	require.NotNil(t, u.awaitPhase(local, v1alpha1.PhaseFailed).Status.NextAttemptAt, "someone may yet import it into the store")

	u.changeStore(func(spec *v1alpha1.ImageStoreSpec) {
		spec.Platforms = []v1alpha1.Platform{"linux/arm64"}
		spec.Registries = []v1alpha1.Registry{{Host: host, PlainHTTP: true}, {Host: "localhost:5000", Mirrors: []string{"https://" + cluster.Registry}}}
	})
	kubetest.Await(t, u, u.record(plain), func(record *v1alpha1.ClusterImage) bool {
		return meta.IsStatusConditionTrue(record.Status.Conditions, v1alpha1.ConditionWaiting)
	})
	answer()
	require.Equal(t, []string{"linux/arm64"}, u.awaitExported(plain).Status.Platforms)
	require.Equal(t, digest, u.awaitExported(local).Status.Digest)
}

// tunnel answers a CONNECT request by relaying its connection to an address.
func tunnel(t *testing.T, w http.ResponseWriter, address string) {
	server, err := net.Dial("tcp", address)
	if !assert.NoError(t, err) {
		return
	}
	defer server.Close()
	w.WriteHeader(http.StatusOK)
	job, _, _ := http.NewResponseController(w).Hijack()
	defer job.Close()
	go func() { _, _ = io.Copy(job, server) }()
	_, _ = io.Copy(server, job)
}

func testProxy(t *testing.T) {
	var tunnels atomic.Int32
	proxy := serveToPods(t, func(w http.ResponseWriter, r *http.Request) {
		if assert.Equal(t, "CONNECT "+cluster.Registry+":443", r.Method+" "+r.Host, "the store is in NO_PROXY") {
			tunnels.Add(1)
			tunnel(t, w, r.Host)
		}
	})
	u := newUser(t)
	u.changeStore(func(spec *v1alpha1.ImageStoreSpec) {
		spec.Job.Env = []corev1.EnvVar{{Name: "HTTPS_PROXY", Value: proxy}, {Name: "HTTP_PROXY", Value: proxy}, {Name: "NO_PROXY", Value: "s3.test,private.test"}}
	})
	u.awaitStoreReady()
	u.backUp("app")
	require.Positive(t, tunnels.Load())
}
