package coverage

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/bypass"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/paging"
	"github.com/imagevault/imagevault/internal/policy"
	"github.com/imagevault/imagevault/internal/verdict"
	"github.com/imagevault/imagevault/internal/webhookconfig"
)

// webhookError matches how the API server names a webhook that denied a request or could not be called.
var webhookError = regexp.MustCompile(`(admission|failed calling) webhook "([^"]+)"`)

// heldBackFinder finds the workloads whose pods imagevault gates or denies.
type heldBackFinder struct {
	cluster     *inventory.Inventory
	controllers *shortageFinder
	managerUp   bool
	// managerChangedAt is when the manager last became available or unavailable.
	managerChangedAt time.Time
	// webhooks are the names of the registered entries. A policy that has none denies nothing.
	webhooks sets.Set[string]
	// spared are the exempt namespaces and those with a bypass.
	spared inventory.Exemptions
	gated  []gatedPod

	found map[heldBackKey]*HeldBackWorkload
	// explained names the ClusterImages that the workloads in found wait for.
	explained sets.Set[string]
}

type gatedPod struct {
	summary  *inventory.Pod
	workload string
}

type heldBackKey struct{ namespace, workload, reason string }

// newHeldBackFinder takes the manager's Deployment, which is nil if there is none.
func newHeldBackFinder(cluster *inventory.Inventory, manager *appsv1.Deployment, configuration *admissionv1.ValidatingWebhookConfiguration) *heldBackFinder {
	f := &heldBackFinder{
		cluster:     cluster,
		controllers: newShortageFinder(),
		webhooks:    sets.New[string](),
		spared:      cluster.Exempt(),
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
	f.spared.Names = append(f.spared.Names, bypass.All(configuration).Namespaces()...)
	return f
}

// addPod checks nothing yet, because a later pod may show that an image already runs in the namespace.
func (f *heldBackFinder) addPod(source *corev1.Pod, summary *inventory.Pod) {
	f.controllers.addPod(source)
	if summary.Gated() && summary.EndedAt.IsZero() && source.DeletionTimestamp == nil {
		f.gated = append(f.gated, gatedPod{summary, workloadOf(source)})
	}
}

// find returns the workloads that are held back. It calls count with each image that a denied pod
// waits for, since no existing pod may name it.
func (f *heldBackFinder) find(count func(pod *inventory.Pod, workload string, image *inventory.Image)) []HeldBackWorkload {
	for _, each := range f.gated {
		pod := each.summary
		var blocking []verdict.Finding
		for _, rules := range f.strictPolicies(pod) {
			found, _ := verdict.Check(f.cluster, rules, pod, pod.Images)
			blocking = append(blocking, found...)
		}
		workload := cmp.Or(f.controllers.cronJobs[pod.Owner], each.workload)
		f.add(heldBackKey{pod.Namespace, workload, HeldBackGated}, 1, blocking)
	}
	for _, uid := range slices.Sorted(maps.Keys(f.controllers.shortages)) {
		short := f.controllers.shortages[uid]
		pod := f.cluster.Summarise(short.template)
		cause := f.causeOf(short, pod)
		if cause.reason == "" {
			continue
		}
		held := f.add(heldBackKey{pod.Namespace, short.workload, cause.reason}, short.pods, cause.blocking)
		held.Message = cmp.Or(held.Message, cause.message)
		for _, each := range cause.blocking {
			count(pod, short.workload, each.Image)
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

func (f *heldBackFinder) add(key heldBackKey, pods int, blocking []verdict.Finding) *HeldBackWorkload {
	held := f.found[key]
	if held == nil {
		held = &HeldBackWorkload{Namespace: key.namespace, Workload: key.workload, Reason: key.reason, Images: []string{}}
		f.found[key] = held
	}
	held.Pods += pods
	for _, each := range blocking {
		if name := cmp.Or(each.Name, each.Written); !slices.Contains(held.Images, name) {
			held.Images = append(held.Images, name)
		}
		if each.ClusterImage != nil {
			f.explained.Insert(each.ClusterImage.Name)
		}
	}
	return held
}

// strictPolicies returns the policies that can hold a pod back.
func (f *heldBackFinder) strictPolicies(pod *inventory.Pod) []*policy.Policy {
	if f.spared.Has(pod.Namespace) {
		return nil
	}
	return slices.DeleteFunc(f.cluster.PoliciesFor(pod), func(rules *policy.Policy) bool { return !rules.Strict() })
}

// shortageCause says how imagevault causes a shortage. Its reason is empty if it does not.
type shortageCause struct {
	reason   string
	blocking []verdict.Finding
	// message is the controller's failure, where the images alone do not explain it.
	message string
}

func (f *heldBackFinder) causeOf(short *shortage, pod *inventory.Pod) shortageCause {
	failure := parseFailure(short.failure.message)
	if short.failure.message != "" && !failure.isOurs() {
		return shortageCause{} // something else refuses the pod
	}
	var cause shortageCause
	var denied, callFails bool
	policies := f.strictPolicies(pod)
	for _, rules := range policies {
		if !f.webhooks.Has(webhookconfig.EntryName(rules.Name, webhookconfig.ValidatePath)) {
			continue
		}
		if !short.oldRevision {
			blocking, _ := verdict.Check(f.cluster, rules, pod, f.pinnedImages(pod, policies))
			cause.blocking = append(cause.blocking, blocking...)
			// A pod that can wait is admitted with a gate, so a controller that lacks it has another reason.
			wouldWait := f.managerUp && verdict.CanWait(f.cluster, rules, pod, blocking)
			denied = denied || len(blocking) > 0 && !wouldWait
		}
		switch {
		case failure.webhook != webhookconfig.EntryName(rules.Name, webhookconfig.ValidatePath) && failure.webhook != webhookconfig.EntryName(rules.Name, webhookconfig.MutatePath):
		case failure.callFailed:
			// A call can fail while the manager is up, but a failure from before it came back is over.
			if !f.managerUp || short.failure.at.After(f.managerChangedAt) {
				callFails = true
				cause.message = short.failure.message
			}
		default:
			// The denial may be old, so its images are checked again.
			named := f.imagesNamedIn(short.failure.message, rules.Spec.Store)
			blocking, _ := verdict.Check(f.cluster, rules, pod, named)
			cause.blocking = append(cause.blocking, blocking...)
			denied = denied || len(blocking) > 0
			if len(named) == 0 {
				denied = true
				cause.message = short.failure.message
			}
		}
	}
	if callFails {
		cause.reason = HeldBackWebhookFailed
	} else if denied {
		cause.reason = HeldBackDenied
	}
	return cause
}

// pinnedImages gives a tag that is not exported the digest that the pod's siblings run, as admission would.
func (f *heldBackFinder) pinnedImages(pod *inventory.Pod, policies []*policy.Policy) []inventory.ContainerImage {
	images := slices.Clone(pod.Images)
	for i, image := range images {
		if image.Err != nil || image.Ref.Digest != "" {
			continue
		}
		pins := slices.ContainsFunc(policies, func(rules *policy.Policy) bool {
			return rules.Spec.PinDigests && rules.Includes(image.Ref) && !f.cluster.Exported(f.cluster.ClusterImageFor(rules.Spec.Store, image.Image))
		})
		if pinned := f.cluster.Runs.SiblingDigest(pod, image.Ref, f.cluster.Clock.Now()); pins && pinned != "" {
			images[i].Image = f.cluster.Parse(image.Name + "@" + pinned.String())
		}
	}
	return images
}

// webhookFailure is what a controller's failure says about a webhook. Both fields are empty if it names none.
type webhookFailure struct {
	webhook    string
	callFailed bool
}

func (f webhookFailure) isOurs() bool {
	return strings.HasSuffix(f.webhook, "."+v1alpha1.GroupVersion.Group)
}

// FailedCalls returns the workloads that lack pods because their last call to the webhook failed. It needs rights only in
// the namespace, so it cannot tell whether the manager has come back since.
func FailedCalls(ctx context.Context, c client.Reader, namespace string) ([]string, error) {
	controllers := newShortageFinder()
	if err := paging.Each(ctx, c, &corev1.PodList{}, controllers.addPod, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	err := controllers.list(ctx, c, namespace)
	workloads := sets.New[string]()
	for _, short := range controllers.shortages {
		if failure := parseFailure(short.failure.message); failure.callFailed && failure.isOurs() {
			workloads.Insert(short.workload)
		}
	}
	return sets.List(workloads), err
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
func (f *heldBackFinder) imagesNamedIn(denial, store string) (images []inventory.ContainerImage) {
	words := strings.Fields(denial)
	for i, word := range words {
		named := f.cluster.Parse(word)
		if named.Err != nil || named.Name != word {
			continue
		}
		clusterImage := f.cluster.ClusterImageFor(store, named)
		if i+1 < len(words) && words[i+1] == "is" || clusterImage != nil && clusterImage.Awaited(f.cluster.Clock.Now()) {
			images = append(images, inventory.ContainerImage{Image: named})
		}
	}
	return images
}

// recentlyDenied returns the awaited images that no workload explains. Call it after find.
func (f *heldBackFinder) recentlyDenied(namespace string) []DeniedImage {
	denied := []DeniedImage{}
	for _, clusterImage := range f.cluster.ClusterImages() {
		if !clusterImage.Awaited(f.cluster.Clock.Now()) || f.cluster.Exported(clusterImage) || f.explained.Has(clusterImage.Name) || !mayConcern(clusterImage, namespace) {
			continue
		}
		ready := kube.Ready(clusterImage.Status.Conditions)
		denied = append(denied, DeniedImage{
			Image:        clusterImage.Spec.Image,
			Store:        clusterImage.Spec.Store,
			ClusterImage: clusterImage.Name,
			DeniedAt:     clusterImage.Status.AwaitedAt.UTC(),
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
func mayConcern(clusterImage *v1alpha1.ClusterImage, namespace string) bool {
	first := clusterImage.Labels[v1alpha1.LabelFirstSeenIn]
	return namespace == "" || first == "" || first == namespace ||
		slices.ContainsFunc(clusterImage.Status.ImagePullSecrets, func(secret v1alpha1.SecretReference) bool { return secret.Namespace == namespace })
}
