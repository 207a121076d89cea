package webhook

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/policy"
)

// webhookError matches how the API server names a webhook that denied a request or could not be called.
var webhookError = regexp.MustCompile(`(admission|failed calling) webhook "([^"]+)"`)

// heldBackFinder finds the workloads whose pods imagevault gates or denies.
type heldBackFinder struct {
	memory      *memory
	controllers *shortageFinder
	managerUp   bool
	// managerChangedAt is when the manager last became available or unavailable.
	managerChangedAt time.Time
	// webhooks are the names of the registered entries. A policy that has none denies nothing.
	webhooks sets.Set[string]
	// spared are the exempt namespaces and those with a bypass.
	spared sets.Set[string]
	gated  []gatedPod

	found map[heldBackKey]*HeldBackWorkload
	// explained names the ClusterImages that the workloads in found wait for.
	explained sets.Set[string]
}

type gatedPod struct {
	summary  *pod
	workload string
}

type heldBackKey struct{ namespace, workload, reason string }

// newHeldBackFinder takes the manager's Deployment, which is nil if there is none.
func newHeldBackFinder(m *memory, manager *appsv1.Deployment, configuration *admissionv1.ValidatingWebhookConfiguration) *heldBackFinder {
	f := &heldBackFinder{
		memory:      m,
		controllers: newShortageFinder(),
		webhooks:    sets.New[string](),
		spared:      sets.New(m.exempt()...),
		found:       map[heldBackKey]*HeldBackWorkload{},
		explained:   sets.New[string](),
	}
	if manager != nil {
		f.managerUp = manager.Status.ReadyReplicas > 0
		for _, condition := range manager.Status.Conditions {
			if condition.Type == appsv1.DeploymentAvailable {
				f.managerChangedAt = condition.LastTransitionTime.Time
			}
		}
	}
	for _, entry := range configuration.Webhooks {
		f.webhooks.Insert(entry.Name)
	}
	for _, bypass := range openBypasses(configuration, "") {
		f.spared.Insert(bypass.Namespace)
	}
	return f
}

// addPod judges nothing yet, because a later pod may show that an image already runs in the namespace.
func (f *heldBackFinder) addPod(source *corev1.Pod, summary *pod) {
	f.memory.runs.podChanged(nil, summary)
	f.controllers.addPod(source)
	if summary.gated() && summary.endedAt.IsZero() && source.DeletionTimestamp == nil {
		f.gated = append(f.gated, gatedPod{summary, workloadOf(source)})
	}
}

// find returns the workloads that are held back. It calls count with each image that a denied pod
// waits for, since no existing pod may name it.
func (f *heldBackFinder) find(count func(*pod, slot)) []HeldBackWorkload {
	for _, each := range f.gated {
		p := each.summary
		var blocking []finding
		for _, rules := range f.strictPolicies(p) {
			found, _ := f.memory.judge(rules, p, p.slots)
			blocking = append(blocking, found...)
		}
		workload := cmp.Or(f.controllers.cronJobs[p.owner], each.workload)
		f.add(heldBackKey{p.Namespace, workload, HeldBackGated}, 1, blocking)
	}
	for _, uid := range slices.Sorted(maps.Keys(f.controllers.shortages)) {
		short := f.controllers.shortages[uid]
		p := f.memory.summarise(short.template)
		verdict := f.judgeShortage(short, p)
		if verdict.reason == "" {
			continue
		}
		held := f.add(heldBackKey{p.Namespace, short.workload, verdict.reason}, short.pods, verdict.blocking)
		held.Message = cmp.Or(held.Message, verdict.message)
		for _, each := range verdict.blocking {
			count(p, slot{image: each.image})
		}
	}
	workloads := []HeldBackWorkload{}
	for _, held := range f.found {
		slices.Sort(held.Images)
		if held.Reason == HeldBackGated && len(held.Images) == 0 {
			held.Message = "The manager has not lifted the scheduling gate yet, although no policy asks for it any more."
		}
		workloads = append(workloads, *held)
	}
	slices.SortFunc(workloads, func(a, b HeldBackWorkload) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Workload, b.Workload), cmp.Compare(a.Reason, b.Reason))
	})
	return workloads
}

func (f *heldBackFinder) add(key heldBackKey, pods int, blocking []finding) *HeldBackWorkload {
	held := f.found[key]
	if held == nil {
		held = &HeldBackWorkload{Namespace: key.namespace, Workload: key.workload, Reason: key.reason, Images: []string{}}
		f.found[key] = held
	}
	held.Pods += pods
	for _, each := range blocking {
		if name := cmp.Or(each.name, each.written); !slices.Contains(held.Images, name) {
			held.Images = append(held.Images, name)
		}
		if each.record != nil {
			f.explained.Insert(each.record.Name)
		}
	}
	return held
}

// strictPolicies returns the policies that can hold a pod back.
func (f *heldBackFinder) strictPolicies(p *pod) []*policy.Policy {
	if f.spared.Has(p.Namespace) {
		return nil
	}
	return slices.DeleteFunc(f.memory.policiesFor(p), func(rules *policy.Policy) bool { return !rules.Strict() })
}

// shortageVerdict says how imagevault causes a shortage. Its reason is empty if it does not.
type shortageVerdict struct {
	reason   string
	blocking []finding
	// message is the controller's failure, where the images alone do not explain it.
	message string
}

func (f *heldBackFinder) judgeShortage(short *shortage, p *pod) shortageVerdict {
	failure := parseFailure(short.failure.message)
	if short.failure.message != "" && !strings.HasSuffix(failure.webhook, "."+v1alpha1.GroupVersion.Group) {
		return shortageVerdict{} // something else refuses the pod
	}
	var verdict shortageVerdict
	var denied, callFails bool
	policies := f.strictPolicies(p)
	for _, rules := range policies {
		if !f.webhooks.Has(entryName(rules.Name, validatePath)) {
			continue
		}
		if !short.oldRevision {
			blocking, _ := f.memory.judge(rules, p, f.pinnedSlots(p, policies))
			verdict.blocking = append(verdict.blocking, blocking...)
			denied = denied || len(blocking) > 0 && !f.wouldGate(rules, p, blocking)
		}
		switch {
		case failure.webhook != entryName(rules.Name, validatePath) && failure.webhook != entryName(rules.Name, mutatePath):
		case failure.callFailed:
			// A call can fail while the manager is up, but a failure from before it came back is over.
			if !f.managerUp || short.failure.at.After(f.managerChangedAt) {
				callFails = true
				verdict.message = short.failure.message
			}
		default:
			// The denial may be old, so its images are judged again.
			named := f.imagesNamedIn(short.failure.message, rules.Spec.Store)
			blocking, _ := f.memory.judge(rules, p, named)
			verdict.blocking = append(verdict.blocking, blocking...)
			denied = denied || len(blocking) > 0
			if len(named) == 0 {
				denied = true
				verdict.message = short.failure.message
			}
		}
	}
	if callFails {
		verdict.reason = HeldBackWebhookFailed
	} else if denied {
		verdict.reason = HeldBackDenied
	}
	return verdict
}

// wouldGate reports whether a new pod would be admitted with a gate, so that a controller which
// lacks it must have another reason.
func (f *heldBackFinder) wouldGate(rules *policy.Policy, p *pod, blocking []finding) bool {
	invalid := slices.ContainsFunc(blocking, func(each finding) bool { return each.err != nil })
	return rules.Spec.Mode == v1alpha1.ModeWait && f.memory.PatchPods && f.managerUp && !p.bound && !invalid
}

// pinnedSlots gives a tag that is not exported the digest that the pod's siblings run, as admission would.
func (f *heldBackFinder) pinnedSlots(p *pod, policies []*policy.Policy) []slot {
	slots := slices.Clone(p.slots)
	for i, s := range slots {
		if s.err != nil || s.ref.Digest != "" {
			continue
		}
		pins := slices.ContainsFunc(policies, func(rules *policy.Policy) bool {
			return rules.Spec.PinDigests && rules.Includes(s.ref) && !f.memory.exported(f.memory.recordOf(rules.Spec.Store, s.image))
		})
		if pinned := f.memory.runs.pinOf(p, s.ref, time.Now()); pins && pinned != "" {
			slots[i].image = f.memory.parse(s.name + "@" + pinned.String())
		}
	}
	return slots
}

// webhookFailure is what a controller's failure says about a webhook. Both fields are empty if it names none.
type webhookFailure struct {
	webhook    string
	callFailed bool
}

func parseFailure(message string) webhookFailure {
	match := webhookError.FindStringSubmatch(message)
	if match == nil {
		return webhookFailure{}
	}
	return webhookFailure{webhook: match[2], callFailed: match[1] != "admission"}
}

// imagesNamedIn returns the images that a denial is about. A denial gives each in its normalised
// form, followed by "is". It may also quote a registry's error, so a reference in another position
// counts only if a pod was held back for it.
func (f *heldBackFinder) imagesNamedIn(denial, store string) (slots []slot) {
	words := strings.Fields(denial)
	for i, word := range words {
		named := f.memory.parse(word)
		if named.err != nil || named.name != word {
			continue
		}
		record := f.memory.recordOf(store, named)
		if i+1 < len(words) && words[i+1] == "is" || record != nil && record.Awaited(time.Now()) {
			slots = append(slots, slot{image: named})
		}
	}
	return slots
}

// recentlyDenied returns the awaited images that no workload explains. Call it after find.
func (f *heldBackFinder) recentlyDenied(namespace string) []DeniedImage {
	denied := []DeniedImage{}
	for _, object := range f.memory.images.GetStore().List() {
		record := object.(*v1alpha1.ClusterImage)
		if !record.Awaited(time.Now()) || f.memory.exported(record) || f.explained.Has(record.Name) || !mayConcern(record, namespace) {
			continue
		}
		ready := kube.Ready(record.Status.Conditions)
		denied = append(denied, DeniedImage{
			Image:        record.Spec.Image,
			Store:        record.Spec.Store,
			ClusterImage: record.Name,
			DeniedAt:     record.Status.AwaitedAt.UTC(),
			Reason:       ready.Reason,
			Message:      ready.Message,
		})
	}
	slices.SortFunc(denied, func(a, b DeniedImage) int {
		return cmp.Or(cmp.Compare(a.Image, b.Image), cmp.Compare(a.Store, b.Store))
	})
	return denied
}

// mayConcern is false if a ClusterImage points only to other namespaces. It does not record where a
// pod was denied, so this goes by where the image was first seen and by its pull secrets.
func mayConcern(record *v1alpha1.ClusterImage, namespace string) bool {
	first := record.Labels[v1alpha1.LabelFirstSeenIn]
	return namespace == "" || first == "" || first == namespace ||
		slices.ContainsFunc(record.Status.ImagePullSecrets, func(secret v1alpha1.SecretReference) bool { return secret.Namespace == namespace })
}
