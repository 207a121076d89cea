package webhook

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/policy"
)

// What a pod waits, at worst, for a manager that hangs. Giving up costs more where it denies the pod.
const (
	openTimeoutSeconds   = 3
	closedTimeoutSeconds = 10
)

// needsJudging lets mirror pods, and updates that change no image and lift no gate of ours, pass
// without a call. They must pass while the manager is down too.
const needsJudging = `!('` + corev1.MirrorPodAnnotationKey + `' in object.metadata.?annotations.orValue({})) && (
oldObject == null || request.?subResource.orValue('') != '' ||
object.spec.containers.map(c, c.image) != oldObject.spec.containers.map(c, c.image) ||
object.spec.?initContainers.orValue([]).map(c, c.image) != oldObject.spec.?initContainers.orValue([]).map(c, c.image) ||
oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == '` + v1alpha1.SchedulingGate + `' && !(g in object.spec.?schedulingGates.orValue([]))))`

// entries builds webhook entries. It spells out every default, so that a stored entry equals a new one.
type entries struct {
	Options
	caBundle []byte
	token    string
	// open are the namespaces with a bypass.
	open []string
}

// validating gives a strict policy two entries, which the API server calls side by side: one decides and
// fails closed, and the other records.
func (e entries) validating(p *policy.Policy) []admissionv1.ValidatingWebhook {
	if !p.Strict() {
		return []admissionv1.ValidatingWebhook{e.failingOpen(p, advisePath)}
	}
	return []admissionv1.ValidatingWebhook{e.sparing(e.failingClosed(p, validatePath)), e.failingOpen(p, recordPath)}
}

func (e entries) mutating(p *policy.Policy) (mutating []admissionv1.MutatingWebhook) {
	// Only the entry that pins an image sees its bare tag, so that must be one which may record.
	if p.Spec.PinDigests {
		pin := e.failingOpen(p, mutatePath)
		if p.Strict() {
			pin.Name = entryName(p.Name, "pin")
		}
		mutating = append(mutating, asMutating(e.sparing(pin)))
	}
	if p.Spec.Mode == v1alpha1.ModeWait || p.Spec.PinDigests && p.Strict() {
		mutating = append(mutating, asMutating(e.sparing(e.failingClosed(p, mutatePath))))
	}
	return mutating
}

func asMutating(entry admissionv1.ValidatingWebhook) admissionv1.MutatingWebhook {
	return admissionv1.MutatingWebhook{
		Name: entry.Name, ClientConfig: entry.ClientConfig, Rules: entry.Rules,
		NamespaceSelector: entry.NamespaceSelector, ObjectSelector: entry.ObjectSelector,
		MatchConditions: entry.MatchConditions, MatchPolicy: entry.MatchPolicy,
		FailurePolicy: entry.FailurePolicy, TimeoutSeconds: entry.TimeoutSeconds,
		AdmissionReviewVersions: entry.AdmissionReviewVersions,
		SideEffects:             entry.SideEffects,
		ReinvocationPolicy:      new(admissionv1.IfNeededReinvocationPolicy), // for sidecars that are injected later
	}
}

// failingOpen makes an entry with the token, whose calls may record images.
func (e entries) failingOpen(p *policy.Policy, path string) admissionv1.ValidatingWebhook {
	entry := e.entry(p, path)
	*entry.ClientConfig.Service.Path += "/" + e.token
	entry.FailurePolicy = new(admissionv1.Ignore)
	entry.TimeoutSeconds = new(int32(openTimeoutSeconds))
	return entry
}

// failingClosed makes an entry without the token. Its path is one that every release answers.
func (e entries) failingClosed(p *policy.Policy, path string) admissionv1.ValidatingWebhook {
	entry := e.entry(p, path)
	entry.FailurePolicy = new(admissionv1.Fail)
	entry.TimeoutSeconds = new(int32(closedTimeoutSeconds))
	return entry
}

// sparing keeps an entry that can deny or change a pod away from spared namespaces.
func (e entries) sparing(entry admissionv1.ValidatingWebhook) admissionv1.ValidatingWebhook {
	narrow(entry.NamespaceSelector, metav1.LabelSelectorOpNotIn, e.spared())
	return entry
}

func (e entries) spared() []string {
	return slices.Compact(slices.Sorted(slices.Values(append(e.exempt(), e.open...))))
}

func narrow(selector *metav1.LabelSelector, operator metav1.LabelSelectorOperator, namespaces []string) {
	selector.MatchExpressions = append(selector.MatchExpressions,
		metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName, Operator: operator, Values: namespaces})
}

func (e entries) entry(p *policy.Policy, path string) admissionv1.ValidatingWebhook {
	return admissionv1.ValidatingWebhook{
		Name: entryName(p.Name, path),
		ClientConfig: admissionv1.WebhookClientConfig{
			Service:  &admissionv1.ServiceReference{Namespace: e.Namespace, Name: kube.Name, Path: new(path + p.Name), Port: &e.Port},
			CABundle: e.caBundle,
		},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
			Rule: admissionv1.Rule{
				APIGroups: []string{""}, APIVersions: []string{"v1"},
				Resources: []string{"pods", "pods/ephemeralcontainers"}, Scope: new(admissionv1.NamespacedScope),
			},
		}},
		NamespaceSelector:       p.Spec.NamespaceSelector.DeepCopy(),
		ObjectSelector:          p.Spec.PodSelector.DeepCopy(),
		MatchConditions:         []admissionv1.MatchCondition{{Name: "needs-judging", Expression: needsJudging}},
		MatchPolicy:             new(admissionv1.Equivalent),
		SideEffects:             new(admissionv1.SideEffectClassNoneOnDryRun),
		AdmissionReviewVersions: []string{"v1"},
	}
}

// entryName shows in the API server's errors, so it names the policy where that fits in a DNS name.
func entryName(policy, path string) string {
	if len(policy) > 63 {
		policy = kube.Hash(policy)
	}
	return policy + "." + strings.Trim(path, "/") + "." + v1alpha1.GroupVersion.Group
}
