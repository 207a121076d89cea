// Package warner tells people which pods Enforce would have denied. An admission warning reaches only
// the pod's controller, so this also puts an event on the workload, where people look.
package warner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/verdict"
)

// maxOwnerBytes is more than a reference to any real object takes. The API server does not check a reference.
const maxOwnerBytes = 1024

// Warner counts would-be denials, and sends their events in the background.
type Warner struct {
	live    client.Reader
	events  events.EventRecorder
	denials *prometheus.CounterVec
	queue   chan warning
	// recent keeps each of a workload's replicas from repeating the event.
	recent *cache.LRUExpireCache
}

type warning struct {
	about   *metav1.PartialObjectMetadata
	message string
}

// Setup starts a warner on every replica.
func Setup(mgr ctrl.Manager, watch *inventory.Watch, registerer prometheus.Registerer) (*Warner, error) {
	w := &Warner{
		live:   mgr.GetAPIReader(),
		events: mgr.GetEventRecorder(kube.Name),
		queue:  make(chan warning, 256),
		recent: cache.NewLRUExpireCacheWithClock(4096, watch.Inventory.Clock),
		denials: promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{
			Name: "imagevault_would_deny_total", Help: "Pods admitted under Warn that Enforce would have denied.",
		}, []string{"pod_namespace"}),
	}
	return w, errors.Join(watch.OnNamespace(w.namespaceChanged), mgr.Add(kube.OnEveryReplica(w.run)))
}

// WouldDeny never blocks: while the queue is full it only counts. Owner is the pod's controller, or nil.
func (w *Warner) WouldDeny(policy string, pod *inventory.Pod, owner *metav1.OwnerReference, blocking []verdict.Finding) {
	w.denials.WithLabelValues(pod.Namespace).Inc()
	if owner == nil || owner.Size() > maxOwnerBytes {
		owner = &metav1.OwnerReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}
	}
	key := [3]string{string(owner.UID), policy, blocking[0].Written}
	if _, sent := w.recent.Get(key); sent {
		return
	}
	message := fmt.Sprintf("ImagePolicy %s would deny its pods under Enforce: %s", policy, verdict.Describe(blocking))
	select {
	case w.queue <- warning{ownerIn(pod.Namespace, owner), message}:
		w.recent.Add(key, nil, 30*time.Minute)
	default:
	}
}

// namespaceChanged drops the metric series of a deleted namespace.
func (w *Warner) namespaceChanged(old, current *inventory.Namespace) {
	if current == nil {
		w.denials.DeleteLabelValues(old.Name)
	}
}

func (w *Warner) run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case next := <-w.queue:
			kube.Event(w.events, w.workloadOf(ctx, next.about), corev1.EventTypeWarning, "ImageNotExported", next.message)
		}
	}
}

// workloadOf goes from a ReplicaSet to its Deployment, and from a Job to its CronJob.
func (w *Warner) workloadOf(ctx context.Context, owner *metav1.PartialObjectMetadata) *metav1.PartialObjectMetadata {
	if owner.Kind != "ReplicaSet" && owner.Kind != "Job" {
		return owner
	}
	found := owner.DeepCopy()
	if err := w.live.Get(ctx, client.ObjectKeyFromObject(owner), found); err != nil || metav1.GetControllerOf(found) == nil {
		return owner
	}
	return ownerIn(owner.Namespace, metav1.GetControllerOf(found))
}

func ownerIn(namespace string, owner *metav1.OwnerReference) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: owner.APIVersion, Kind: owner.Kind},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: owner.Name, UID: owner.UID},
	}
}
