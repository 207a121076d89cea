package kube

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// newPagingInformer returns an informer that lists a page at a time, and drops the managed fields of each page
// as it arrives. By default it would take all objects in one answer, which needs several times the memory that
// it keeps afterwards.
func newPagingInformer(source cache.ListerWatcher, like runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
	const pageSize = 500
	whole := cache.ToListerWatcherWithContext(source)
	return cache.NewSharedIndexInformer(&cache.ListWatch{
		WatchFuncWithContext: whole.WatchWithContext,
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// The API server may ignore the limit of a list that names a resource version.
			page, err := whole.ListWithContext(ctx, metav1.ListOptions{Limit: pageSize, Continue: options.Continue})
			if err != nil {
				return nil, err
			}
			return page, meta.EachListItem(page, func(object runtime.Object) error {
				object.(metav1.Object).SetManagedFields(nil)
				return nil
			})
		},
	}, like, resync, indexers)
}
