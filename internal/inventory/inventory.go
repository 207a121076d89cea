// Package inventory is a read-only view of what the cluster has and refers to: pods, templates and their images,
// ClusterImages, stores and policies. The manager keeps one up to date with a [Watch]. The command line
// fills a [Static] one from lists.
package inventory

import (
	"maps"
	"slices"
	"sync/atomic"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/policy"
)

// Installation holds the manager's settings that affect decisions about pods.
type Installation struct {
	// OwnNamespace is the namespace that imagevault is installed in.
	OwnNamespace string
	// ExemptNamespaces are the names and prefixes that the operator has exempted. See Exempt for the full list.
	ExemptNamespaces []string
	// PatchPods is true if RBAC lets the manager patch pods. Wait mode and rescue need it.
	PatchPods bool
	// MaxPendingImages limits how many never-exported ClusterImages one namespace may cause. 0 means no limit.
	MaxPendingImages int
	// RescueAddress is the host[:port] at which nodes reach `serve`. It is empty if that does not run.
	RescueAddress string
	// NodeProxy is true if the node proxy listens at that address.
	NodeProxy bool
	// CustomWorkloads are the custom resources whose objects count as templates.
	CustomWorkloads []schema.GroupResource
	// AdditionalImages are kept although nothing names them.
	AdditionalImages []string
}

// Inventory answers from memory, and never calls the API server. The objects that it returns are
// shared, so copy one before changing it.
type Inventory struct {
	Installation
	Parser
	// Clock tells the time for every decision that is based on this inventory.
	Clock clock.Clock
	Runs  Runs

	pods, templates, accounts, clusterImages, namespaces, stores, configurations cache.Indexer
	// policies is replaced whole on each change, so that readers need no lock.
	policies atomic.Pointer[map[string]*policy.Policy]
}

func newInventory(installation Installation, clock clock.Clock) *Inventory {
	inv := &Inventory{Installation: installation, Parser: NewParser(installation), Clock: clock, templates: newTemplateIndexer()}
	inv.policies.Store(&map[string]*policy.Policy{})
	return inv
}

// Store returns the ImageStore of that name, or nil.
func (inv *Inventory) Store(name string) *v1alpha1.ImageStore {
	return get[v1alpha1.ImageStore](inv.stores, name)
}

// Stores returns every ImageStore, in no particular order.
func (inv *Inventory) Stores() []*v1alpha1.ImageStore {
	return typed[v1alpha1.ImageStore](inv.stores.List())
}

// Namespace returns the namespace of that name, or nil.
func (inv *Inventory) Namespace(name string) *Namespace {
	return get[Namespace](inv.namespaces, name)
}

// NamespaceNames returns the name of every namespace.
func (inv *Inventory) NamespaceNames() []string { return inv.namespaces.ListKeys() }

// Configuration returns imagevault's validating webhook configuration, or nil.
func (inv *Inventory) Configuration() *admissionv1.ValidatingWebhookConfiguration {
	return get[admissionv1.ValidatingWebhookConfiguration](inv.configurations, kube.Name)
}

// Policy returns the policy of that name, or nil.
func (inv *Inventory) Policy(name string) *policy.Policy { return (*inv.policies.Load())[name] }

// PoliciesIn returns the policies that select a namespace, in order of name. Known is false until its labels have been read.
func (inv *Inventory) PoliciesIn(name string) (selecting []*policy.Policy, known bool) {
	namespace := inv.Namespace(name)
	if namespace == nil {
		return nil, false
	}
	policies := *inv.policies.Load()
	for _, each := range slices.Sorted(maps.Keys(policies)) {
		if candidate := policies[each]; !namespace.labels.knows(candidate.NamespaceKeys) {
			return nil, false
		} else if candidate.SelectsNamespace(namespace.labels) {
			selecting = append(selecting, candidate)
		}
	}
	return selecting, true
}

// PoliciesFor returns the policies that select a pod, in no particular order. It leaves out those for which
// KnowsLabels is false.
func (inv *Inventory) PoliciesFor(pod *Pod) (selecting []*policy.Policy) {
	namespace := inv.labelsOf(pod.Namespace)
	for _, candidate := range *inv.policies.Load() {
		if canTell(candidate, namespace, pod.labels) && candidate.Selects(namespace, pod.labels) {
			selecting = append(selecting, candidate)
		}
	}
	return selecting
}

// KnowsLabels is false while a pod or a namespace with very many labels is read again, because a policy has
// begun to select by one that was not kept.
func (inv *Inventory) KnowsLabels(pod *Pod) bool {
	namespace := inv.labelsOf(pod.Namespace)
	for _, candidate := range *inv.policies.Load() {
		if !canTell(candidate, namespace, pod.labels) {
			return false
		}
	}
	return true
}

func canTell(rules *policy.Policy, namespace, pod labelSet) bool {
	return namespace.knows(rules.NamespaceKeys) && pod.knows(rules.PodKeys)
}

func (inv *Inventory) labelsOf(namespace string) labelSet {
	if known := inv.Namespace(namespace); known != nil {
		return known.labels
	}
	return newLabelSet(map[string]string{corev1.LabelMetadataName: namespace})
}

// StoresFor returns the names of the stores to which the pod's policies send an image.
func (inv *Inventory) StoresFor(pod *Pod, ref imageref.Ref) (stores []string) {
	for _, selecting := range inv.PoliciesFor(pod) {
		if selecting.Includes(ref) && !slices.Contains(stores, selecting.Spec.Store) {
			stores = append(stores, selecting.Spec.Store)
		}
	}
	return stores
}

// setPolicy replaces the named policy, or removes it if source is nil. Calls must not overlap.
func (inv *Inventory) setPolicy(name string, source *v1alpha1.ImagePolicy) {
	policies := maps.Clone(*inv.policies.Load())
	if source == nil {
		delete(policies, name)
	} else {
		policies[name] = policy.Compile(source)
	}
	inv.policies.Store(&policies)
}

// Pod returns the pod of that name, or nil.
func (inv *Inventory) Pod(name types.NamespacedName) *Pod { return get[Pod](inv.pods, name.String()) }

// Pods returns every pod.
func (inv *Inventory) Pods() []*Pod { return typed[Pod](inv.pods.List()) }

// PodsIn returns the pods of a namespace.
func (inv *Inventory) PodsIn(namespace string) []*Pod {
	return byIndex[Pod](inv.pods, cache.NamespaceIndex, namespace)
}

// PodsUsing returns the pods that have an image with this normalised name.
func (inv *Inventory) PodsUsing(name string) []*Pod { return byIndex[Pod](inv.pods, indexImage, name) }

// ImagesInUse returns the normalised name of each image that any pod has.
func (inv *Inventory) ImagesInUse() []string { return inv.pods.ListIndexFuncValues(indexImage) }

// GatedPods returns the pods that have imagevault's scheduling gate.
func (inv *Inventory) GatedPods() []*Pod { return byIndex[Pod](inv.pods, indexStuck, stuckGated) }

// GatedPodsFor returns the gated pods that have an image which the ClusterImage covers.
func (inv *Inventory) GatedPodsFor(clusterImage *v1alpha1.ClusterImage) (pods []*Pod) {
	for _, name := range inv.namesCoveredBy(clusterImage) {
		pods = append(pods, byIndex[Pod](inv.pods, indexStuck, stuckGatedWith+name)...)
	}
	return pods
}

// PodsFailingToPull returns the pods whose node cannot pull one of their images.
func (inv *Inventory) PodsFailingToPull() []*Pod {
	return byIndex[Pod](inv.pods, indexStuck, stuckPulling)
}

func get[T any](objects cache.Indexer, key string) *T {
	object, _, _ := objects.GetByKey(key) // an in-memory store never fails
	found, _ := object.(*T)
	return found
}

func byIndex[T any](objects cache.Indexer, index, key string) []*T {
	found, _ := objects.ByIndex(index, key) // it fails only for an index that does not exist
	return typed[T](found)
}

func typed[T any](objects []any) []*T {
	result := make([]*T, len(objects))
	for i, object := range objects {
		result[i] = object.(*T)
	}
	return result
}
