package kubetest

import (
	"context"
	"crypto/tls"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/test/lab"
)

// Webhook is a port on loopback at which the API server can call a manager.
type Webhook struct {
	Port        int32
	Certificate tls.Certificate
	bundle      []byte
}

// NewWebhook makes what the chart would: the Service, and the empty configurations.
func (s *Server) NewWebhook(t testing.TB, namespace string) *Webhook {
	certificate := lab.NewCertificate(t, kube.Name+"."+namespace+".svc")
	w := &Webhook{Port: lab.ReservePort(t), Certificate: certificate.KeyPair(t), bundle: certificate.PEM}

	ours := metav1.ObjectMeta{Name: kube.Name}
	validating, mutating := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: ours}, &admissionv1.MutatingWebhookConfiguration{ObjectMeta: ours}
	s.Add(t, validating, mutating, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: kube.Name},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "localhost"},
	})
	t.Cleanup(func() {
		assert.NoError(t, client.IgnoreNotFound(s.Delete(context.Background(), validating)))
		assert.NoError(t, client.IgnoreNotFound(s.Delete(context.Background(), mutating)))
	})
	return w
}

// AtAnotherPort returns an endpoint for a replica that the API server does not call.
func (w *Webhook) AtAnotherPort(t testing.TB) *Webhook {
	return &Webhook{Port: lab.ReservePort(t), Certificate: w.Certificate, bundle: w.bundle}
}

// CABundle returns what the API server must trust.
func (w *Webhook) CABundle(context.Context, []byte) ([]byte, error) { return w.bundle, nil }

// NewServer returns a server for one manager.
func (w *Webhook) NewServer() webhook.Server {
	return webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: int(w.Port), TLSOpts: []func(*tls.Config){
		func(config *tls.Config) {
			config.NextProtos = nil // a server with HTTP/2 clients takes a second to stop
			config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &w.Certificate, nil }
		},
	}})
}

type warningLog struct {
	sync.Mutex
	strings.Builder
}

func (w *warningLog) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	w.Lock()
	defer w.Unlock()
	w.WriteString(text + "\n")
}

// CreateWithWarnings returns the warnings that a user would see.
func (s *Server) CreateWithWarnings(t testing.TB, object client.Object, options ...client.CreateOption) (string, error) {
	return s.WithWarnings(t, func(c client.Client) error { return c.Create(t.Context(), object, options...) })
}

// WithWarnings returns the warnings that a user would see for some requests.
func (s *Server) WithWarnings(t testing.TB, send func(client.Client) error) (string, error) {
	config, warnings := rest.CopyConfig(s.Config), &warningLog{}
	config.WarningHandlerWithContext = warnings
	c, err := client.New(config, client.Options{Scheme: s.Scheme(), Mapper: s.RESTMapper()})
	require.NoError(t, err)
	err = send(c)
	return warnings.String(), err
}
