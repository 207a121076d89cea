package verdict

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/policy"
)

// Finding is an image that is invalid, or that a policy includes and that is not exported.
type Finding struct {
	*inventory.Image
	Store string
	// ClusterImage is nil if the image has not been recorded yet.
	ClusterImage *v1alpha1.ClusterImage
	// Limit is set if the namespace's limit keeps the image from being recorded, and says so.
	Limit string
	// DryRun is true if the request records nothing, so that the message must not promise an export.
	DryRun bool

	namespace string
	// excuse says why the image may run all the same.
	excuse string
	// state says what is happening to the image, if its ClusterImage does not.
	state string
}

// Examine says what is happening to an image that a namespace wants in a store, and that is not exported there.
func Examine(cluster *inventory.Inventory, store, namespace string, image *inventory.Image) Finding {
	f := Finding{Image: image, Store: store, namespace: namespace}
	if image.Err == nil {
		f.ClusterImage = cluster.ClusterImageFor(store, image)
		f.state = stateOf(cluster, f)
		if f.ClusterImage == nil && cluster.AtLimit(namespace) {
			f.Limit = cluster.LimitMessage(namespace)
		}
	}
	return f
}

// Stuck reports whether the image will go on blocking until somebody fixes something, even if its store works.
func (f Finding) Stuck() bool {
	return f.Err != nil || f.Limit != "" || f.ClusterImage != nil && f.ClusterImage.Status.Phase == v1alpha1.PhaseFailed
}

// Waiting returns the condition that says what the image's Job is waiting for, or nil.
func (f Finding) Waiting() *metav1.Condition {
	if f.ClusterImage == nil {
		return nil
	}
	return meta.FindStatusCondition(f.ClusterImage.Status.Conditions, v1alpha1.ConditionWaiting)
}

const stateStarting = "Pending: its export starts now"

// stateOf returns "" if the image's ClusterImage says what is happening to it.
func stateOf(cluster *inventory.Inventory, f Finding) string {
	store := cluster.Store(f.Store)
	blocked := imagestate.Obstacle(store)
	// An image learns of its store's trouble a moment later.
	if image := f.ClusterImage; image != nil && image.Status.Phase != v1alpha1.PhaseExported && (blocked.Reason == "" || image.Status.Phase == v1alpha1.PhaseFailed) {
		return ""
	}
	switch {
	case blocked.Reason != "":
		return fmt.Sprintf("Pending: ImageStore %s %s", f.Store, strings.TrimSuffix(blocked.Message, "."))
	case store.JobsStuck() != nil:
		return "Pending: " + strings.TrimSuffix(store.JobsStuck().Message, ".")
	case f.ClusterImage != nil && imagestate.Restored(f.ClusterImage):
		return "Pending: its status was restored from a backup, and a Job has yet to check it"
	case slices.ContainsFunc(store.Status.PausedRegistries, func(paused v1alpha1.PausedRegistry) bool { return paused.Host == f.Ref.Host }):
		// Admission reads no Secret, and so cannot tell which credentials the image has.
		return fmt.Sprintf("Pending: ImageStore %s takes nothing from %s with some credentials for now, because of its rate limit", f.Store, f.Ref.Host)
	}
	return stateStarting
}

// String names the image and its state.
func (f Finding) String() string {
	switch {
	case f.Err != nil:
		return f.Err.Error()
	case f.Limit != "":
		return fmt.Sprintf("%s is not being exported, because %s", f.Name, f.Limit)
	case f.DryRun && f.ClusterImage == nil && f.state == stateStarting:
		return f.Name + " is not exported, and a dry run starts no export"
	case f.DryRun && f.ClusterImage == nil:
		return fmt.Sprintf("%s is not exported, and would be %s", f.Name, f.phaseAndCause())
	}
	return fmt.Sprintf("%s is %s", f.Name, f.phaseAndCause())
}

// ImageState is the finding as an ImageRequest or an ImageReport has it.
func (f Finding) ImageState() v1alpha1.ImageState {
	state := v1alpha1.ImageState{Image: cmp.Or(f.Name, f.Written), State: v1alpha1.StatePending}
	switch {
	case f.Err != nil:
		state.Message = f.Err.Error()
	case f.Limit != "":
		state.Message = f.Limit
	default:
		_, state.Message, _ = strings.Cut(f.phaseAndCause(), ": ")
	}
	if f.Stuck() && f.Limit == "" {
		state.State = v1alpha1.StateFailed
	}
	state.Message = kube.Sentence(fmt.Sprintf("%.600s", state.Message))
	return state
}

func (f Finding) phaseAndCause() string {
	state := f.state
	if state == "" && f.ClusterImage != nil {
		message := kube.Ready(f.ClusterImage.Status.Conditions).Message
		if waiting := f.Waiting(); waiting != nil && !f.Stuck() {
			message = waiting.Message
		}
		state = fmt.Sprintf("%s: %s", f.ClusterImage.Status.Phase, message)
	}
	return strings.TrimSuffix(withoutCommands(state), ".")
}

// withoutCommands cuts a message before the sentence in which it tells an administrator what to run. The messages of stores
// and ClusterImages end in such advice, and a finding is read by those who have rights in one namespace only.
func withoutCommands(message string) string {
	at := strings.Index(message, "kubectl ")
	if at < 0 {
		return message
	}
	if end := strings.LastIndex(message[:at], ". "); end >= 0 {
		return message[:end] + ". Ask a cluster administrator"
	}
	return message // it quotes somebody else
}

// Describe joins the findings of one namespace into one message.
func Describe(findings []Finding) string {
	texts := make([]string, len(findings))
	for i, f := range findings {
		texts[i] = f.String()
	}
	text := strings.Join(texts, "; ")
	if i := slices.IndexFunc(findings, Finding.hasMore); i >= 0 {
		text += SeeStatus(findings[i].namespace)
	}
	return text
}

// hasMore reports whether `imagevault status` can add anything to the finding.
func (f Finding) hasMore() bool {
	return f.Err == nil && (f.ClusterImage != nil || f.Limit != "" || !f.DryRun)
}

// SeeStatus ends a message with a command that anyone may run who can view the namespace.
func SeeStatus(namespace string) string { return " (see: imagevault status -n " + namespace + ")" }

// Warnings returns an admission warning for each finding.
func Warnings(rules *policy.Policy, findings []Finding) (warnings []string) {
	for _, f := range findings {
		outcome := "would deny this pod under Enforce"
		if f.excuse != "" {
			outcome = "admits an image with no backup, because " + f.excuse
		}
		warnings = append(warnings, warning(rules, outcome, f))
	}
	return warnings
}

// TemplateWarnings returns an admission warning for each finding that will hold a template's pods back. StopsPods is true
// if old pods stop meanwhile.
func TemplateWarnings(rules *policy.Policy, blocking []Finding, stopsPods bool) (warnings []string) {
	outcome := "holds new pods back until their images are backed up"
	if stopsPods {
		outcome += ", and an old pod stops first"
	}
	for _, f := range blocking {
		warnings = append(warnings, warning(rules, outcome, f))
	}
	return warnings
}

func warning(rules *policy.Policy, outcome string, f Finding) string {
	text := fmt.Sprintf("ImagePolicy %s %s: %s", rules.Name, outcome, Describe([]Finding{f}))
	// The API server drops a warning that has a line break, and a registry's error may have one.
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}
