package inventory

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/paging"
)

// summaryInformer watches a kind that tenants make. It summarises each object as it arrives, in a list as in a
// watch, so that its memory does not depend on how large they are.
type summaryInformer struct {
	cache.SharedIndexInformer
	labels *labelFilter

	mutex   sync.Mutex
	current watch.Interface
	// stale is true from the moment that a summary may lack a label, until a new list begins.
	stale bool
}

// source lists and watches one resource.
type source struct {
	// like is an empty object of the type that the other two give.
	like runtime.Object
	// list holds one object at a time, and returns the resource version of the list.
	list  func(ctx context.Context, visit func(runtime.Object)) (string, error)
	watch cache.WatchFuncWithContext
}

// builtInSource returns the source of one of Kubernetes' own kinds, given an empty object and an empty list.
func builtInSource(mgr ctrl.Manager, like client.Object, empty client.ObjectList) (*source, error) {
	api, err := client.NewWithWatch(mgr.GetConfig(), client.Options{HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper()})
	return &source{
		like: like,
		list: func(ctx context.Context, visit func(runtime.Object)) (string, error) {
			return paging.NewStreamer(mgr).Stream(ctx, empty, visit)
		},
		watch: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return api.Watch(ctx, empty, &client.ListOptions{Raw: &options})
		},
	}, err
}

// newBuiltInInformer watches every object of one of Kubernetes' own kinds.
func newBuiltInInformer[Whole client.Object, Summary runtime.Object](mgr ctrl.Manager, like Whole, empty client.ObjectList,
	indexers cache.Indexers, summarise func(Whole, *labelFilter) Summary,
) (*summaryInformer, error) {
	from, err := builtInSource(mgr, like, empty)
	if err != nil {
		return nil, err
	}
	return newSummaryInformer(from, indexers, summarise)
}

func newSummaryInformer[Whole, Summary runtime.Object](from *source, indexers cache.Indexers, summarise func(Whole, *labelFilter) Summary) (*summaryInformer, error) {
	i := &summaryInformer{labels: newLabelFilter()}
	objects := &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return i.watch(ctx, from.watch, options)
		},
		// This is for API servers that cannot send a list as a watch. The informer's options are ignored, because
		// they may ask for all objects at once.
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (_ runtime.Object, err error) {
			i.listBegins()
			list := &internalversion.List{}
			list.ResourceVersion, err = from.list(ctx, func(whole runtime.Object) {
				list.Items = append(list.Items, summarise(whole.(Whole), i.labels))
			})
			return list, err
		},
	}
	i.SharedIndexInformer = cache.NewSharedIndexInformer(objects, from.like, 0, indexers)
	return i, i.SetTransform(func(object any) (any, error) {
		_, summarised := object.(Summary)
		if whole, ok := object.(Whole); ok && !summarised {
			return summarise(whole, i.labels), nil
		}
		return object, nil
	})
}

// keepLabels makes sure that summaries have the labels with these keys. If one may have been dropped, all objects are listed again.
func (i *summaryInformer) keepLabels(keys []string) {
	if !i.labels.keep(keys) {
		return
	}
	i.mutex.Lock()
	defer i.mutex.Unlock()
	i.stale = true
	if i.current != nil {
		i.current.Stop()
	}
}

func (i *summaryInformer) listBegins() {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	i.stale = false
}

// watch refuses to go on from stale summaries, with the error that makes an informer list again.
func (i *summaryInformer) watch(ctx context.Context, open cache.WatchFuncWithContext, options metav1.ListOptions) (watch.Interface, error) {
	if options.SendInitialEvents != nil && *options.SendInitialEvents {
		i.listBegins()
	}
	events, err := open(ctx, options)
	if err != nil {
		return nil, err
	}
	i.mutex.Lock()
	defer i.mutex.Unlock()
	if i.stale {
		events.Stop()
		return nil, apierrors.NewResourceExpired("a policy selects by a label that was not kept")
	}
	i.current = events
	return events, nil
}
