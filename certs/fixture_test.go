package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// fixture is an installation in a namespace of its own.
type fixture struct {
	*kubetest.Server
	t       *testing.T
	options Options
	timing  timing
	server  *Server
	metrics *prometheus.Registry
	// ended receives what the manager returns.
	ended chan error
	stop  func()
}

func newFixture(t *testing.T, provider string) *fixture {
	f := &fixture{Server: kubetest.Start(t), t: t, stop: func() {}}
	f.options = Options{Namespace: f.Namespace(t, nil), Provider: provider}
	f.timing = timing{check: 200 * time.Millisecond, issueTimeout: kubetest.Patience, overlap: time.Hour}
	f.Add(t, &corev1.Service{ObjectMeta: f.named(kube.Name), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 9443}}}})
	return f
}

// start replaces the manager with one that has the fixture's options.
func (f *fixture) start() {
	f.stop()
	f.metrics = prometheus.NewRegistry()
	f.options.Metrics = f.metrics
	var err error
	f.server, err = NewServer(f.options)
	require.NoError(f.t, err)
	f.server.timing = f.timing
	mgr, err := ctrl.NewManager(f.Config, ctrl.Options{
		Scheme: kube.NewScheme(), Cache: kube.CacheOptions(f.options.Namespace),
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	require.NoError(f.t, err)
	require.NoError(f.t, Setup(mgr, f.server))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	f.ended = make(chan error, 1)
	running.Go(func() { f.ended <- mgr.Start(ctx) })
	f.stop = func() { cancel(); running.Wait() }
	f.t.Cleanup(f.stop)
}

func (f *fixture) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.options.Namespace, Name: name}
}

func (f *fixture) secret(name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: f.named(name), Type: corev1.SecretTypeTLS}
}

func (f *fixture) addSecret(name string, data map[string][]byte) {
	secret := f.secret(name)
	secret.Data = data
	f.Add(f.t, secret)
}

func (f *fixture) replaceServing(data map[string][]byte) {
	kubetest.Edit(f.t, f, f.secret(servingName), func(secret *corev1.Secret) { secret.Data = data })
}

func (f *fixture) remove(object client.Object) {
	require.NoError(f.t, client.IgnoreNotFound(f.Delete(context.Background(), object)))
}

// awaitServed waits until the replica serves a certificate for which the condition holds.
func (f *fixture) awaitServed(holds func(*issued) bool) *issued {
	f.t.Helper()
	var current *issued
	kubetest.Eventually(f.t, "the certificate is served", func() bool {
		current = f.server.current.Load()
		return current != nil && holds(current)
	})
	return current
}

func anyCertificate(*issued) bool { return true }

func otherThan(old *issued) func(*issued) bool {
	return func(current *issued) bool { return !current.Leaf.Equal(old.Leaf) }
}

func signedBy(ca *x509.Certificate) func(*issued) bool {
	return func(current *issued) bool { return current.Leaf.CheckSignatureFrom(ca) == nil }
}

// awaitIssuedBy waits until a Secret names the issuer and is owned, and returns its certificate.
func (f *fixture) awaitIssuedBy(name, issuer string) *x509.Certificate {
	f.t.Helper()
	secret := kubetest.Await(f.t, f, f.secret(name), func(secret *corev1.Secret) bool {
		return secret.Annotations["cert-manager.io/issuer-name"] == issuer && ownedByService(secret)
	})
	return pairOf(f.t, secret.Data).Leaf
}

func ownedByService(object client.Object) bool {
	owners := object.GetOwnerReferences()
	return len(owners) == 1 && owners[0].Kind == "Service" && owners[0].Name == kube.Name
}

func (f *fixture) bundle(published ...*x509.Certificate) []*x509.Certificate {
	f.t.Helper()
	text, err := f.server.Bundle(f.t.Context(), encode(published...))
	require.NoError(f.t, err)
	bundle, err := certutil.ParseCertsPEM(text)
	require.NoError(f.t, err)
	return bundle
}

func newCA(t *testing.T) map[string][]byte {
	data, err := sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
	}, caLifetime, nil)
	require.NoError(t, err)
	return data
}

func newLeaf(t *testing.T, ca map[string][]byte, dnsName string, lifetime time.Duration) map[string][]byte {
	data, err := sign(&x509.Certificate{DNSNames: []string{dnsName}}, lifetime, pairOf(t, ca))
	require.NoError(t, err)
	return data
}

func pairOf(t *testing.T, data map[string][]byte) *tls.Certificate {
	pair, err := readKeyPair(&corev1.Secret{Data: data})
	require.NoError(t, err)
	return pair
}
