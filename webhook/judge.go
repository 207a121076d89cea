package webhook

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/policy"
)

// finding is an image that a policy is about and that is not exported.
type finding struct {
	*image
	store string
	// record is nil for an image that has not been recorded yet.
	record *v1alpha1.ClusterImage
	// excuse says why it may run all the same.
	excuse string
	// limit says why it is not being recorded.
	limit string
	// state says what is happening to it, if its record does not.
	state string
	// dryRun is true if the request records nothing.
	dryRun bool
}

// judge finds the images among slots that hold a pod back, and those that would but for an excuse.
// It reads nothing from the pod that its author could forge to get past.
func (m *memory) judge(rules *policy.Policy, p *pod, slots []slot) (blocking, excused []finding) {
	now := time.Now()
	for i, s := range slots {
		if slices.ContainsFunc(slots[:i], func(earlier slot) bool { return earlier.written == s.written }) {
			continue
		}
		f := finding{image: s.image, store: rules.Spec.Store}
		if s.err == nil {
			f.record = m.recordOf(f.store, s.image)
			if m.exported(f.record) || !rules.Includes(s.ref) || rules.Excepts(s.ref, p.Namespace, now) {
				continue
			}
			f.excuse = m.excuse(rules, p, f, now)
			f.state = m.stateOf(f)
			if f.record == nil && m.atLimit(p.Namespace) {
				f.limit = m.limitNotice(p.Namespace)
			}
		}
		if f.excuse == "" {
			blocking = append(blocking, f)
		} else {
			excused = append(excused, f)
		}
	}
	return blocking, excused
}

func (m *memory) excuse(rules *policy.Policy, p *pod, f finding, now time.Time) string {
	ran := m.runs.recently(p.Namespace, f.ref, now)
	if !ran && f.record != nil && f.record.Status.Digest != "" {
		ran = m.runs.recently(p.Namespace, f.ref.At(digest.Digest(f.record.Status.Digest)), now) // it ran pinned
	}
	if ran {
		return "it already runs in this namespace"
	}
	store := lookup[v1alpha1.ImageStore](m.stores, f.store)
	if rules.Spec.WhenStoreUnavailable == v1alpha1.OutageAdmit && (store == nil || !store.Ready() || store.Refilling()) {
		return "the store is unavailable"
	}
	return ""
}

const stateStarting = "Pending: its export starts now"

// stateOf is empty if the image's record says what is happening to it.
func (m *memory) stateOf(f finding) string {
	if f.record != nil && f.record.Status.Phase != v1alpha1.PhaseExported {
		return ""
	}
	store := lookup[v1alpha1.ImageStore](m.stores, f.store)
	switch blocked := imagestate.Obstacle(store, f.ref.Host); {
	case blocked.Reason != "":
		return fmt.Sprintf("Pending: ImageStore %s %s", f.store, strings.TrimSuffix(blocked.Message, "."))
	case store.JobsStuck() != nil:
		return "Pending: " + strings.TrimSuffix(store.JobsStuck().Message, ".")
	case f.record != nil && imagestate.Restored(f.record):
		return "Pending: its status was restored from a backup, and a Job has yet to check it"
	}
	return stateStarting
}

// String names the image, its state and the command that shows more.
func (f finding) String() string {
	if f.err != nil {
		return f.err.Error()
	}
	if f.limit != "" {
		return fmt.Sprintf("%s is not being exported, because %s", f.name, f.limit)
	}
	if f.dryRun && f.record == nil {
		if f.state == stateStarting {
			return f.name + " is not exported, and a dry run starts no export"
		}
		return fmt.Sprintf("%s is not exported, and would be %s", f.name, f.state)
	}
	name, state := kube.ImageName(f.store, f.ref), f.state
	if f.record != nil {
		name = f.record.Name
		state = cmp.Or(state, fmt.Sprintf("%s: %s", f.record.Status.Phase, strings.TrimSuffix(kube.Ready(f.record.Status.Conditions).Message, ".")))
	}
	return fmt.Sprintf("%s is %s (see: kubectl describe clusterimage %s)", f.name, state, name)
}

func (f finding) warning(rules *policy.Policy) string {
	verdict := "would deny this pod under Enforce"
	if f.excuse != "" {
		verdict = "admits an image with no backup, because " + f.excuse
	}
	// The API server drops a warning that has a line break, and a registry's error may.
	return strings.Join(strings.FieldsFunc(fmt.Sprintf("ImagePolicy %s %s: %s", rules.Name, verdict, f), unicode.IsControl), " ")
}

func warnings(rules *policy.Policy, findings []finding) (texts []string) {
	for _, f := range findings {
		texts = append(texts, f.warning(rules))
	}
	return texts
}

func describe(findings []finding) string {
	texts := make([]string, len(findings))
	for i, f := range findings {
		texts[i] = f.String()
	}
	return strings.Join(texts, "; ")
}
