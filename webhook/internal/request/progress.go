package request

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/policy"
	"github.com/imagevault/imagevault/internal/verdict"
)

// controllerLabels are those that Kubernetes' controllers add to pods, so a manifest cannot show them.
var controllerLabels = sets.New(
	"pod-template-hash", "controller-revision-hash", "pod-template-generation", "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index",
	"job-name", "controller-uid", "batch.kubernetes.io/job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-completion-index",
)

// progress is the work on one request. It is lost with the leader, whose successor starts afresh.
type progress struct {
	*reconciler
	// request is as it was last read or written, or nil.
	request *v1alpha1.ImageRequest
	began   time.Time
	// turnEnds is when this reconcile stops starting exports.
	turnEnds time.Time
	exports  map[exportKey]*export
	access   *accessReader
}

// advance starts the exports that are missing, and writes the status.
func (p *progress) advance(ctx context.Context, summary *inventory.Request, turnEnds time.Time) error {
	if p.request == nil {
		request := &v1alpha1.ImageRequest{}
		if err := p.api.Live.Get(ctx, client.ObjectKeyFromObject(summary), request); err != nil || request.UID != summary.UID {
			return err
		}
		request.ManagedFields = nil
		p.request = request
		p.began = p.cluster.Clock.Now()
		p.exports = map[exportKey]*export{}
		p.access = newAccessReader(p.api.Live, request.Namespace)
	}
	policies, known := p.cluster.PoliciesIn(summary.Namespace)
	if !known || p.request.Answered() {
		return nil
	}
	p.turnEnds = turnEnds
	changed := p.request.DeepCopy()
	changed.Status.Images = nil
	// The webhook must know of these ClusterImages before it admits the pods.
	decisive := sets.New[string]()
	for _, wanted := range changed.Spec.Images {
		state, err := p.advanceImage(ctx, wanted, policies, decisive)
		if err != nil {
			return err
		}
		changed.Status.Images = append(changed.Status.Images, state)
	}
	status, reason, message := p.conclude(ctx, changed.Status.Images, policies, decisive)
	kube.SetReady(&changed.Status.Conditions, changed.Generation, status, reason, message, p.cluster.Clock.Now())
	if err := kube.PatchStatus(ctx, p.api.Client, p.request, changed); err != nil {
		p.request = nil
		return err
	}
	changed.ManagedFields = nil
	p.request = changed
	return nil
}

// advanceImage returns the worst state that the image has in any of its stores.
func (p *progress) advanceImage(ctx context.Context, wanted v1alpha1.RequestedImage, policies []*policy.Policy, decisive sets.Set[string]) (v1alpha1.ImageState, error) {
	image := p.cluster.Parse(wanted.Image)
	if image.Err != nil {
		return verdict.Finding{Image: image}.ImageState(), nil
	}
	worst := v1alpha1.ImageState{Image: image.Name, State: v1alpha1.StateNotCovered, Message: "No ImagePolicy selects this image in these pods."}
	rank := []v1alpha1.BackupState{v1alpha1.StateNotCovered, v1alpha1.StateExported, v1alpha1.StatePending, v1alpha1.StateFailed}
	for _, rules := range policies {
		if !maySelect(rules, wanted.Pod) || !rules.Includes(image.Ref) {
			continue
		}
		clusterImage := p.cluster.ClusterImageFor(rules.Spec.Store, image)
		if rules.Excepts(image.Ref, p.request.Namespace, p.cluster.Clock.Now()) && !p.cluster.Exported(clusterImage) {
			if worst.State == v1alpha1.StateNotCovered {
				worst.Message = fmt.Sprintf("ImagePolicy %s has an exception for this image.", rules.Name)
			}
			continue
		}
		key := exportKey{image.Name, rules.Spec.Store}
		state, err := p.advanceExport(ctx, key, image)
		if err != nil {
			return state, err
		}
		if state.State == v1alpha1.StateExported && rules.Strict() {
			decisive.Insert(p.exports[key].clusterImage)
		}
		if slices.Index(rank, state.State) > slices.Index(rank, worst.State) {
			worst = state
		}
	}
	return worst, nil
}

// maySelect is false only if the policy is certain not to select the pod.
func maySelect(rules *policy.Policy, pod *v1alpha1.RequestedPod) bool {
	return pod == nil || controllerLabels.HasAny(rules.PodKeys...) || rules.SelectsPod(labels.Set(pod.Labels))
}

func (p *progress) conclude(ctx context.Context, images []v1alpha1.ImageState, policies []*policy.Policy, decisive sets.Set[string]) (_ metav1.ConditionStatus, reason, message string) {
	count := map[v1alpha1.BackupState]int{}
	for _, image := range images {
		count[image.State]++
	}
	namespace := p.request.Namespace
	switch {
	case count[v1alpha1.StateFailed] > 0:
		return metav1.ConditionFalse, v1alpha1.ReasonExportFailed, english.Plural(count[v1alpha1.StateFailed], "image", "") + " cannot be exported."
	case len(policies) == 0:
		return metav1.ConditionFalse, v1alpha1.ReasonNamespaceNotCovered,
			fmt.Sprintf("No ImagePolicy selects namespace %s, so its pods are admitted but nothing is backed up.", namespace)
	case count[v1alpha1.StatePending] > 0:
		return metav1.ConditionFalse, v1alpha1.ReasonWaiting, "Waiting for " + english.Plural(count[v1alpha1.StatePending], "export", "") + "."
	}
	if len(decisive) > 0 && !p.cluster.Exempt().Has(namespace) {
		if p.cluster.Clock.Now().After(p.turnEnds) {
			return metav1.ConditionFalse, v1alpha1.ReasonWaiting, "The images are exported, and the webhook has yet to confirm that."
		}
		if err := p.confirm(ctx, sets.List(decisive)); err != nil {
			return metav1.ConditionFalse, v1alpha1.ReasonWaiting, fmt.Sprintf("The images are exported, but %v.", err)
		}
	}
	return metav1.ConditionTrue, v1alpha1.ReasonAdmitted, "Pods with these images will be admitted."
}
