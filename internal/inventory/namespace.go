package inventory

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
)

// Namespace summarises a corev1.Namespace. It is never changed once made.
type Namespace struct {
	metav1.TypeMeta
	// ObjectMeta has only the name and the resource version.
	metav1.ObjectMeta

	labels labelSet
}

// DeepCopyObject implements runtime.Object.
func (n *Namespace) DeepCopyObject() runtime.Object { return new(*n) }

// SameLabels reports whether every policy selects both versions of a namespace, or neither.
func (n *Namespace) SameLabels(other *Namespace) bool { return n.labels == other.labels }

func summariseNamespace(source *corev1.Namespace, filter *labelFilter) *Namespace {
	return &Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: source.Name, ResourceVersion: source.ResourceVersion},
		labels:     filter.apply(source.Labels),
	}
}

// newNamespaceInformer watches every namespace, and keeps only a summary of each.
func newNamespaceInformer(mgr ctrl.Manager) (*summaryInformer, error) {
	core, err := coreclient.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	return newSummaryInformer(mgr, &corev1.Namespace{}, &corev1.NamespaceList{}, core.Namespaces().Watch, nil, summariseNamespace)
}
