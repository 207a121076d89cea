package certs

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
)

// newSteppedFixture has no manager: the test fills the Secret and takes each of the server's steps.
func newSteppedFixture(t *testing.T) (f *fixture, ca *x509.Certificate) {
	f = newFixture(t, selfSigned)
	f.server = &Server{Options: f.options, timing: timing{settle: time.Minute, overlap: time.Hour}, cache: f}
	_, err := f.server.Bundle(t.Context(), nil)
	require.ErrorContains(t, err, "no certificate has been issued")
	require.Error(t, f.server.ready(nil))

	first := newCA(t)
	f.addSecret(servingName, newLeaf(t, first, f.options.dnsName(), time.Hour))
	require.NoError(t, f.server.load(t.Context()))
	require.NoError(t, f.server.ready(nil))
	return f, pairOf(t, first).Leaf
}

func (f *fixture) changeCA() *x509.Certificate {
	ca := newCA(f.t)
	f.replaceServing(newLeaf(f.t, ca, f.options.dnsName(), time.Hour))
	return pairOf(f.t, ca).Leaf
}

func (t *changeTracker) pass(d time.Duration) { t.since = t.since.Add(-d) }

// loadSettled loads the certificate, and again when it has had its time.
func (f *fixture) loadSettled() error {
	_ = f.server.load(f.t.Context())
	f.server.pending.pass(f.server.settle)
	return f.server.load(f.t.Context())
}

func TestNewCAIsServedOnceEveryEntryHasTrustedItForAWhile(t *testing.T) {
	f, old := newSteppedFixture(t)
	ours, none := metav1.ObjectMeta{Name: kube.Name}, new(admissionv1.SideEffectClassNone)
	target := admissionv1.WebhookClientConfig{URL: new("https://localhost"), CABundle: encode(old)} // with no rules, never called
	validating := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: ours, Webhooks: []admissionv1.ValidatingWebhook{
		{Name: "a.b.test", ClientConfig: target, SideEffects: none, AdmissionReviewVersions: []string{"v1"}},
	}}
	mutating := &admissionv1.MutatingWebhookConfiguration{ObjectMeta: ours, Webhooks: []admissionv1.MutatingWebhook{
		{Name: "a.b.test", ClientConfig: target, SideEffects: none, AdmissionReviewVersions: []string{"v1"}},
	}}
	f.Add(t, validating, mutating)
	t.Cleanup(func() { f.remove(validating); f.remove(mutating) })
	publish := func(toValidating, toMutating []byte) {
		kubetest.Edit(t, f, validating, func(c *admissionv1.ValidatingWebhookConfiguration) {
			c.Webhooks[0].ClientConfig.CABundle = toValidating
		})
		kubetest.Edit(t, f, mutating, func(c *admissionv1.MutatingWebhookConfiguration) { c.Webhooks[0].ClientConfig.CABundle = toMutating })
	}
	ca := f.changeCA()

	publish(encode(old, ca), encode(old))
	require.ErrorContains(t, f.loadSettled(), "unknown authority")
	publish(encode(old), encode(old, ca))
	require.ErrorContains(t, f.loadSettled(), "unknown authority")
	publish(encode(old, ca), encode(old, ca))
	require.NoError(t, f.server.load(t.Context()))
	require.True(t, signedBy(old)(f.server.current.Load()))
	require.NoError(t, f.loadSettled())
	require.True(t, signedBy(ca)(f.server.current.Load()))
}

func TestOldCAStaysForTheOverlap(t *testing.T) {
	f, old := newSteppedFixture(t)
	f.server.overlap = clockSkew / 2 // the new certificate is backdated by more than this
	require.Equal(t, []*x509.Certificate{old}, f.bundle())
	f.server.newestCA.pass(24 * time.Hour)

	ca := f.changeCA()
	require.ElementsMatch(t, []*x509.Certificate{old, ca}, f.bundle(), "a first entry trusts what is still served")
	require.NoError(t, f.loadSettled())
	require.Equal(t, []*x509.Certificate{old, ca}, f.bundle(old, ca))
	f.server.newestCA.pass(f.server.overlap)
	require.Equal(t, []*x509.Certificate{ca}, f.bundle(old, ca))
}

func TestUnfitCertificateChangesNothing(t *testing.T) {
	f, old := newSteppedFixture(t)
	f.server.overlap = 0
	wrongKey := newLeaf(t, newCA(t), f.options.dnsName(), time.Hour)
	wrongKey[corev1.TLSPrivateKeyKey] = newCA(t)[corev1.TLSPrivateKeyKey]
	for want, data := range map[string]map[string][]byte{
		"is valid for other.test": newLeaf(t, newCA(t), "other.test", time.Hour),
		"has expired":             newLeaf(t, newCA(t), f.options.dnsName(), -time.Minute),
		"does not match":          wrongKey,
	} {
		f.replaceServing(data)
		require.ErrorContains(t, f.loadSettled(), want)
		require.True(t, signedBy(old)(f.server.current.Load()))
		require.Equal(t, []*x509.Certificate{old}, f.bundle(old))
	}
}

func TestIssuerNeedNotNameItsRoot(t *testing.T) {
	f, _ := newSteppedFixture(t)
	data := newLeaf(t, newCA(t), f.options.dnsName(), time.Hour)
	delete(data, caKey)
	f.replaceServing(data)
	require.NoError(t, f.loadSettled())
	require.NoError(t, verify(pairOf(t, data), f.options.dnsName(), encode(f.bundle()...)))
}
