package webhook

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
)

const (
	// indexImage indexes pods by the normalised names of their images.
	indexImage = "image"
	// indexTrouble indexes the few pods that need something done, by what they wait for.
	indexTrouble = "trouble"
	troubleGate  = "gate"
	troublePull  = "pull"
)

// newPodWatch watches every pod of the cluster, and keeps only a summary of each.
func newPodWatch(mgr ctrl.Manager, images parser) (cache.SharedIndexInformer, error) {
	core, err := coreclient.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	pods := core.Pods(metav1.NamespaceAll)
	history := &podHistory{parser: images, last: map[types.UID]*pod{}}
	source := &cache.ListWatch{
		WatchFuncWithContext: pods.Watch,
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return listSummaries(ctx, pods, history.next)
		},
	}
	informer := cache.NewSharedIndexInformer(source, &corev1.Pod{}, 0, cache.Indexers{
		indexImage:   imageNames,
		indexTrouble: troubles,
	})
	if _, err := informer.AddEventHandler(onChange(history.podChanged)); err != nil {
		return nil, err
	}
	return informer, informer.SetTransform(func(object any) (any, error) {
		if whole, ok := object.(*corev1.Pod); ok {
			return history.next(whole), nil
		}
		return object, nil
	})
}

// podHistory has the last summary of each pod. The informer's own store may be some versions behind.
type podHistory struct {
	parser parser
	mutex  sync.Mutex
	last   map[types.UID]*pod
}

func (h *podHistory) next(whole *corev1.Pod) *pod {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	summary := h.parser.summariseAfter(h.last[whole.UID], whole)
	h.last[whole.UID] = summary
	return summary
}

func (h *podHistory) podChanged(old, current *pod) {
	if old != nil && (current == nil || current.UID != old.UID) {
		h.mutex.Lock()
		defer h.mutex.Unlock()
		delete(h.last, old.UID)
	}
}

// listSummaries lists every pod, for API servers that cannot stream a list. It does its own paging,
// because client-go may ask for all pods at once, and whole pods are too large to hold. If the list
// expires on the way it fails, and the informer starts again.
func listSummaries(ctx context.Context, pods coreclient.PodInterface, summarise func(*corev1.Pod) *pod) (runtime.Object, error) {
	summaries := &internalversion.List{}
	for {
		page, err := pods.List(ctx, metav1.ListOptions{Limit: 500, Continue: summaries.Continue})
		if err != nil {
			return nil, err
		}
		for i := range page.Items {
			summaries.Items = append(summaries.Items, summarise(&page.Items[i]))
		}
		if summaries.ListMeta = page.ListMeta; page.Continue == "" {
			return summaries, nil
		}
	}
}

func imageNames(object any) (names []string, _ error) {
	for _, slot := range object.(*pod).slots {
		if slot.err == nil {
			names = append(names, slot.name)
		}
	}
	return names, nil
}

func troubles(object any) (kinds []string, _ error) {
	if object.(*pod).gated() {
		kinds = append(kinds, troubleGate)
	}
	if object.(*pod).cannotPull() {
		kinds = append(kinds, troublePull)
	}
	return kinds, nil
}

// onChange calls back with the old and the new version of an object. The old one is nil when the
// object is added, and the new one when it is deleted.
func onChange[T any](changed func(old, current *T)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { changed(nil, object.(*T)) },
		UpdateFunc: func(old, current any) { changed(old.(*T), current.(*T)) },
		DeleteFunc: func(object any) {
			if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			if old, ok := object.(*T); ok {
				changed(old, nil)
			}
		},
	}
}
