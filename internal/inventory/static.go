package inventory

import (
	"context"
	"errors"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/paging"
)

// Static fills an Inventory by hand, where there is no manager to watch the cluster.
type Static struct{ Inventory *Inventory }

// NewStatic starts with an empty inventory.
func NewStatic(installation Installation, clock clock.Clock) Static {
	inv := newInventory(installation, clock)
	inv.pods = cache.NewIndexer(cache.MetaNamespaceKeyFunc, podIndexers())
	inv.clusterImages = cache.NewIndexer(cache.MetaNamespaceKeyFunc, inv.clusterImageIndexers())
	inv.namespaces = cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	inv.accounts = cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	inv.stores = cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	inv.configurations = cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	return Static{inv}
}

// Load adds the cluster's policies, stores, ClusterImages and namespaces. It leaves out pods and
// templates, which may be too many to keep. It returns the policies, since the inventory does not keep their status.
func (s Static) Load(ctx context.Context, live client.Reader) (policies []*v1alpha1.ImagePolicy, _ error) {
	err := errors.Join(
		paging.Each(ctx, live, &v1alpha1.ImagePolicyList{}, func(policy *v1alpha1.ImagePolicy) {
			s.Add(policy)
			policies = append(policies, policy)
		}),
		paging.Each(ctx, live, &v1alpha1.ImageStoreList{}, s.Add),
		paging.Each(ctx, live, &v1alpha1.ClusterImageList{}, s.Add),
		paging.Each(ctx, live, &corev1.NamespaceList{}, s.Add),
	)
	return policies, err
}

// Add adds an object, or replaces the one of the same name. A pod must be a [Pod], and a workload a [Template].
func (s Static) Add(object client.Object) {
	object.SetManagedFields(nil)
	var objects cache.Indexer
	switch object := object.(type) {
	case *v1alpha1.ImagePolicy:
		s.Inventory.setPolicy(object.Name, object)
		return
	case *Pod:
		objects = s.Inventory.pods
	case *Template:
		objects = s.Inventory.templates
	case *v1alpha1.ClusterImage:
		objects = s.Inventory.clusterImages
	case *v1alpha1.ImageStore:
		objects = s.Inventory.stores
	case *corev1.Namespace:
		_ = s.Inventory.namespaces.Add(summariseNamespace(object, nil)) // it fails only for an object with no metadata
		return
	case *admissionv1.ValidatingWebhookConfiguration:
		objects = s.Inventory.configurations
	}
	_ = objects.Add(object) // it fails only for an object with no metadata
}

// AddRuns counts a pod's containers in the inventory's Runs, without keeping the pod.
func (s Static) AddRuns(pod *Pod) { s.Inventory.Runs.podChanged(nil, pod, s.Inventory.Clock.Now()) }
