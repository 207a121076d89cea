package webhook

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/webhookconfig"
)

// post sends the webhook a review of a pod with the image, as any pod of the cluster could.
func (f *fixture) post(path, image string) {
	body, err := json.Marshal(map[string]any{"request": map[string]any{"namespace": f.namespace, "object": f.pod(image)}})
	require.NoError(f.t, err)
	bundle, _ := f.endpoint.CABundle(f.t.Context(), nil)
	trust := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: kube.Name + "." + f.own + ".svc"}
	trust.RootCAs.AppendCertsFromPEM(bundle)
	caller := http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	answer, err := caller.Post(fmt.Sprintf("https://127.0.0.1:%d%s", f.endpoint.Port, path), "application/json", bytes.NewReader(body))
	require.NoError(f.t, err)
	defer answer.Body.Close()
	require.Equal(f.t, http.StatusOK, answer.StatusCode)
}

func (f *fixture) token() string {
	validating, _, err := webhookconfig.Get(f.t.Context(), f)
	require.NoError(f.t, err)
	return validating.Annotations[webhookconfig.AnnotationToken]
}

func TestOnlyAReviewWithTheTokenRecordsAnything(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeWarn})
	token := f.token()
	for _, path := range []string{webhookconfig.RecordPath, webhookconfig.AdvisePath, webhookconfig.ValidatePath, webhookconfig.MutatePath} {
		f.post(path+"default", "registry.test/forged:1")
		f.post(path+"default/"+token[1:], "registry.test/forged:2")
	}
	f.post(webhookconfig.RecordPath+"default/"+token, "registry.test/genuine:1")
	f.awaitRecord("registry.test/genuine:1")
	require.Equal(t, []string{"registry.test/genuine:1"}, f.recorded())
	kubetest.AwaitMetrics(t, f.metrics, fmt.Sprintf(`imagevault_would_deny_total{pod_namespace=%q} 1`, f.namespace)) // the pod of f.recorded

	validating, _, err := webhookconfig.Get(t.Context(), f)
	require.NoError(t, err)
	kubetest.Edit(t, f, validating, func(c *admissionv1.ValidatingWebhookConfiguration) {
		delete(c.Annotations, webhookconfig.AnnotationToken)
	})
	kubetest.Await(t, f, validating, func(c *admissionv1.ValidatingWebhookConfiguration) bool {
		return !strings.Contains(*c.Webhooks[0].ClientConfig.Service.Path, token)
	})
}

func TestNoErrorOfTheAPIServerShowsTheToken(t *testing.T) {
	for _, mode := range []v1alpha1.Mode{v1alpha1.ModeWait, v1alpha1.ModeEnforce} {
		for _, pin := range []bool{false, true} {
			t.Run(fmt.Sprint(mode, ", pinDigests ", pin), func(t *testing.T) {
				f := newFixture(t)
				f.addPolicy("default", v1alpha1.ImagePolicySpec{Mode: mode, PinDigests: pin})
				f.stop()
				warnings, err := f.create(f.pod("registry.test/app:1"))
				require.ErrorContains(t, err, "/default?timeout=", "the error quotes the URL")
				require.NotContains(t, warnings+err.Error(), f.token())
			})
		}
	}
}
