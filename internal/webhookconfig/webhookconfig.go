// Package webhookconfig describes imagevault's two webhook configurations, for the code that writes
// them and the code that reads them: the names and paths of their entries, and the token.
package webhookconfig

import (
	"cmp"
	"context"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
)

// The paths that the API server calls. Each is followed by the name of the entry's policy and, if the
// entry fails open, by a slash and the token.
const (
	RecordPath   = "/record/"
	AdvisePath   = "/advise/"
	ValidatePath = "/validate/"
	MutatePath   = "/mutate/"
	TemplatePath = "/template/"
)

// The probe is a dry run that creates a ClusterImage with LabelProbe. Its entry sends it to ProbePath, which denies it with
// ProbeAnswer and a name for the replica.
const (
	LabelProbe  = "imagevault.dev/webhook-probe"
	ProbeEntry  = "probe.imagevault.dev"
	ProbePath   = "/probe"
	ProbeAnswer = "the call has reached imagevault's replica "
)

// A probe may ask about the ClusterImages that AnnotationProbeExported lists, separated by commas. A replica that does not
// know them all to be exported denies it with ProbeBehind.
const (
	AnnotationProbeExported = "imagevault.dev/probe-exported"
	ProbeBehind             = "a replica of the webhook has yet to see the export"
)

// EntryName names a policy's entry for a path. The API server quotes it in errors, so it contains the
// policy's name if that fits in a DNS label.
func EntryName(policy, path string) string {
	if len(policy) > 63 {
		policy = kube.Hash(policy)
	}
	return policy + "." + strings.Trim(path, "/") + "." + v1alpha1.GroupVersion.Group
}

// Get reads both configurations.
func Get(ctx context.Context, c client.Reader) (*admissionv1.ValidatingWebhookConfiguration, *admissionv1.MutatingWebhookConfiguration, error) {
	validating := &admissionv1.ValidatingWebhookConfiguration{}
	mutating := &admissionv1.MutatingWebhookConfiguration{}
	key := client.ObjectKey{Name: kube.Name}
	return validating, mutating, cmp.Or(c.Get(ctx, key, validating), c.Get(ctx, key, mutating))
}

// Namespace returns the namespace that imagevault is installed in, or "" if the configuration has no entries.
func Namespace(configuration *admissionv1.ValidatingWebhookConfiguration) string {
	if entries := configuration.Webhooks; len(entries) > 0 && entries[0].ClientConfig.Service != nil {
		return entries[0].ClientConfig.Service.Namespace
	}
	return ""
}

// Exclude changes an entry's namespace selector so that it skips the namespaces.
func Exclude(selector *metav1.LabelSelector, namespaces ...string) {
	selector.MatchExpressions = append(selector.MatchExpressions,
		metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: namespaces})
}
