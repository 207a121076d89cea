package webhookconfig

import (
	"crypto/rand"
	"crypto/subtle"
	"regexp"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AnnotationToken is on the validating configuration. It holds the secret by which the manager recognises a
// call from the API server. Managed clusters send no client certificate, so the secret travels in the path.
// When a call through an entry that fails closed fails, the API server quotes its URL to the pod's
// author. Only entries that fail open may therefore carry the token.
const AnnotationToken = "imagevault.dev/token"

var tokenSyntax = regexp.MustCompile(`^[a-z2-7]{26,63}$`)

// EnsureToken returns the configuration's token, after setting a new one if it has no valid one.
func EnsureToken(configuration *admissionv1.ValidatingWebhookConfiguration) string {
	if !tokenSyntax.MatchString(configuration.Annotations[AnnotationToken]) {
		metav1.SetMetaDataAnnotation(&configuration.ObjectMeta, AnnotationToken, strings.ToLower(rand.Text()))
	}
	return configuration.Annotations[AnnotationToken]
}

// HasToken reports whether given is the token of the configuration, which may be nil.
func HasToken(configuration *admissionv1.ValidatingWebhookConfiguration, given string) bool {
	return given != "" && configuration != nil &&
		subtle.ConstantTimeCompare([]byte(given), []byte(configuration.Annotations[AnnotationToken])) == 1
}
