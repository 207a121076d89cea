// Package paging lists Kubernetes objects a page at a time, so that neither the API server nor the
// caller holds all of a large cluster's at once.
package paging

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// pageSize is the same as client-go's.
const pageSize = 500

// Each visits every object of the kind that the empty list names. A [client.Limit] sets the size of
// a page. After an error, some objects have not been visited. For kinds that tenants make, the manager passes a [Streamer].
func Each[T runtime.Object](ctx context.Context, live client.Reader, empty client.ObjectList, visit func(T), options ...client.ListOption) error {
	if streamer, ok := live.(Streamer); ok {
		if _, _, err := clientgoscheme.Scheme.ObjectKinds(empty); err == nil {
			_, err := streamer.Stream(ctx, empty, func(object runtime.Object) { visit(object.(T)) }, options...)
			return err
		}
	}
	pages := pager.New(func(ctx context.Context, next metav1.ListOptions) (runtime.Object, error) {
		page := empty.DeepCopyObject().(client.ObjectList)
		position := []client.ListOption{client.Limit(next.Limit), client.Continue(next.Continue)}
		return page, live.List(ctx, page, slices.Concat(options, position)...)
	})
	pages.PageBufferSize = 0 // by default it reads ten pages ahead
	first := metav1.ListOptions{Limit: new(client.ListOptions).ApplyOptions(options).Limit}
	return pages.EachListItem(ctx, first, func(object runtime.Object) error {
		visit(object.(T))
		return nil
	})
}
