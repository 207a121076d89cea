package webhook

import (
	"crypto/rand"
	"crypto/subtle"
	"regexp"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/internal/kube"
)

// annotationToken is on the validating configuration, and holds the secret by which the manager knows a
// call from the API server. Managed clusters send no client certificate, so it travels in the path.
// When a call through an entry that fails closed fails, the API server quotes its URL to the pod's
// author. Only entries that fail open may therefore carry it.
const annotationToken = "imagevault.dev/token"

var tokenSyntax = regexp.MustCompile(`^[a-z2-7]{26,63}$`)

// ensureToken returns the configuration's token, which it first makes if there is none.
func ensureToken(configuration *admissionv1.ValidatingWebhookConfiguration) string {
	if !tokenSyntax.MatchString(configuration.Annotations[annotationToken]) {
		metav1.SetMetaDataAnnotation(&configuration.ObjectMeta, annotationToken, strings.ToLower(rand.Text()))
	}
	return configuration.Annotations[annotationToken]
}

func (m *memory) isToken(given string) bool {
	if given == "" {
		return false
	}
	configuration := lookup[admissionv1.ValidatingWebhookConfiguration](m.configurations, kube.Name)
	return configuration != nil && subtle.ConstantTimeCompare([]byte(given), []byte(configuration.Annotations[annotationToken])) == 1
}
