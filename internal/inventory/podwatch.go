package inventory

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
	"k8s.io/client-go/tools/pager"
	ctrl "sigs.k8s.io/controller-runtime"
)

const (
	// indexImage indexes pods by the normalised names of their images.
	indexImage = "image"
	// indexStuck indexes the few pods that cannot start, by the keys below.
	indexStuck = "stuck"

	stuckPulling = "pulling"
	stuckGated   = "gated"
	// stuckGatedWith is followed by a name of one of the gated pod's images.
	stuckGatedWith = "gated with "
)

func podIndexers() cache.Indexers {
	return cache.Indexers{indexImage: imageKeys, indexStuck: stuckKeys}
}

func imageKeys(object any) (keys []string, _ error) {
	for _, image := range object.(*Pod).Images {
		if image.Err == nil {
			keys = append(keys, image.Name)
		}
	}
	return keys, nil
}

func stuckKeys(object any) (keys []string, _ error) {
	pod := object.(*Pod)
	if pod.FailingToPull() {
		keys = append(keys, stuckPulling)
	}
	if pod.Gated() {
		keys = append(keys, stuckGated)
		for _, image := range pod.Images {
			for _, name := range image.Names() {
				keys = append(keys, stuckGatedWith+name)
			}
		}
	}
	return keys, nil
}

// newPodInformer watches every pod of the cluster, and keeps only a summary of each.
func newPodInformer(mgr ctrl.Manager, parser Parser) (cache.SharedIndexInformer, error) {
	core, err := coreclient.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	pods := core.Pods(metav1.NamespaceAll)
	history := &podHistory{parser: parser, last: map[types.UID]*Pod{}}
	source := &cache.ListWatch{
		WatchFuncWithContext: pods.Watch,
		// The informer's options are ignored, because they may ask for all pods at once.
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return listSummaries(ctx, pods, history.summarise)
		},
	}
	informer := cache.NewSharedIndexInformer(source, &corev1.Pod{}, 0, podIndexers())
	if _, err := informer.AddEventHandler(onChange(history.podChanged)); err != nil {
		return nil, err
	}
	return informer, informer.SetTransform(func(object any) (any, error) {
		if whole, ok := object.(*corev1.Pod); ok {
			return history.summarise(whole), nil
		}
		return object, nil
	})
}

// listSummaries lists every pod, for API servers that cannot stream a list. It summarises each page as
// it arrives, because a large cluster's whole pods do not fit in memory.
func listSummaries(ctx context.Context, pods coreclient.PodInterface, summarise func(*corev1.Pod) *Pod) (runtime.Object, error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := pods.List(ctx, options)
		if err != nil {
			return nil, err
		}
		summaries := &internalversion.List{ListMeta: page.ListMeta}
		for i := range page.Items {
			summaries.Items = append(summaries.Items, summarise(&page.Items[i]))
		}
		return summaries, nil
	})
	pages.FullListIfExpired = false // fail instead, and the informer starts again
	list, _, err := pages.List(ctx, metav1.ListOptions{})
	return list, err
}

// podHistory remembers the last summary of each pod, which the next summary builds on. The informer's
// own store cannot serve for that, because it may be some versions behind.
type podHistory struct {
	parser Parser
	mutex  sync.Mutex
	last   map[types.UID]*Pod
}

func (h *podHistory) summarise(whole *corev1.Pod) *Pod {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	summary := h.parser.summariseAfter(h.last[whole.UID], whole)
	h.last[whole.UID] = summary
	return summary
}

func (h *podHistory) podChanged(old, current *Pod) {
	if old != nil && (current == nil || current.UID != old.UID) {
		h.mutex.Lock()
		defer h.mutex.Unlock()
		delete(h.last, old.UID)
	}
}
