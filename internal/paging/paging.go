// Package paging lists Kubernetes objects a page at a time, so that neither the API server nor the
// caller holds all of a large cluster's at once.
package paging

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Each visits every object of the kind that the empty list names. A [client.Limit] sets the size of
// a page. After an error, some objects have not been visited.
func Each[T runtime.Object](ctx context.Context, live client.Reader, empty client.ObjectList, visit func(T), options ...client.ListOption) error {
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
