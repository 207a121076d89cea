package inventory

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/paging"
)

// Request summarises an ImageRequest. It is never changed once made.
type Request struct {
	metav1.TypeMeta
	// ObjectMeta has only the names, the UID, the resource version and the times of creation and deletion.
	metav1.ObjectMeta

	// Answered is true once its status is final.
	Answered bool
}

// DeepCopyObject implements runtime.Object.
func (r *Request) DeepCopyObject() runtime.Object { return new(*r) }

func summariseRequest(whole *unstructured.Unstructured, _ *labelFilter) *Request {
	summary := &Request{ObjectMeta: metav1.ObjectMeta{
		Namespace: whole.GetNamespace(), Name: whole.GetName(), UID: whole.GetUID(), ResourceVersion: whole.GetResourceVersion(),
		CreationTimestamp: whole.GetCreationTimestamp(), DeletionTimestamp: whole.GetDeletionTimestamp(),
	}}
	var request v1alpha1.ImageRequest
	if runtime.DefaultUnstructuredConverter.FromUnstructured(map[string]any{"status": whole.Object["status"]}, &request) == nil {
		summary.Answered = request.Answered()
	}
	return summary
}

// RequestWatch follows the ImageRequests. Only the leader needs them, and their CRD may be missing, so they are not in the Inventory.
type RequestWatch struct {
	mgr      ctrl.Manager
	informer *summaryInformer
}

// NewRequestWatch returns a watch that has yet to be run.
func NewRequestWatch(mgr ctrl.Manager) (*RequestWatch, error) {
	api, err := dynamic.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	resource := v1alpha1.GroupVersion.WithResource("imagerequests")
	list := func(ctx context.Context, visit func(runtime.Object)) (string, error) {
		return paging.NewStreamer(mgr).StreamCustom(ctx, resource, metav1.NamespaceAll, func(object *unstructured.Unstructured) { visit(object) })
	}
	informer, err := newSummaryInformer(&source{&unstructured.Unstructured{}, list, api.Resource(resource).Watch},
		cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}, summariseRequest)
	return &RequestWatch{mgr, informer}, err
}

// Run calls changed with the namespace of each request that comes or goes, until the context ends.
func (w *RequestWatch) Run(ctx context.Context, changed func(namespace string)) error {
	_, err := w.informer.AddEventHandler(onChange(func(old, current *Request) {
		switch {
		case current == nil:
			changed(old.Namespace)
		case old == nil || old.UID != current.UID:
			changed(current.Namespace)
		}
	}))
	if err == nil && kube.AwaitCRD(ctx, w.mgr, "ImageRequest") {
		w.informer.RunWithContext(ctx)
	}
	return err
}

// In returns the requests of a namespace, in no particular order.
func (w *RequestWatch) In(namespace string) []*Request {
	return byIndex[Request](w.informer.GetIndexer(), cache.NamespaceIndex, namespace)
}
