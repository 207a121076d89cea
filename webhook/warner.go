package webhook

import (
	"context"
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

	"github.com/imagevault/imagevault/internal/kube"
)

// warner tells people what Enforce would have denied. An admission warning reaches only the pod's
// controller, so it also puts an event on the workload that they look at.
type warner struct {
	live    client.Reader
	events  events.EventRecorder
	denials *prometheus.CounterVec
	queue   chan warning
	// told keeps a workload's replicas from each repeating the event.
	told *cache.LRUExpireCache
}

type warning struct {
	about   *metav1.PartialObjectMetadata
	message string
}

func newWarner(mgr ctrl.Manager, metrics prometheus.Registerer) *warner {
	return &warner{
		live: mgr.GetAPIReader(), events: mgr.GetEventRecorder(kube.Name),
		queue: make(chan warning, 256), told: cache.NewLRUExpireCache(4096),
		denials: promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "imagevault_would_deny_total", Help: "Pods admitted under Warn that Enforce would have denied.",
		}, []string{"pod_namespace"}),
	}
}

// wouldDeny never blocks: past the queue's bound it only counts.
func (w *warner) wouldDeny(r request, blocking []finding) {
	w.denials.WithLabelValues(r.pod.Namespace).Inc()
	owner := r.owner
	if owner == nil {
		owner = &metav1.OwnerReference{APIVersion: "v1", Kind: "Pod", Name: r.pod.Name, UID: r.pod.UID}
	}
	key := [3]string{string(owner.UID), r.rules.Name, blocking[0].written}
	if _, told := w.told.Get(key); told {
		return
	}
	message := fmt.Sprintf("ImagePolicy %s would deny its pods under Enforce: %s", r.rules.Name, describe(blocking))
	select {
	case w.queue <- warning{ownerIn(r.pod.Namespace, owner), message}:
		w.told.Add(key, nil, 30*time.Minute)
	default:
	}
}

// namespaceChanged keeps the series to the namespaces that exist.
func (w *warner) namespaceChanged(old, current *corev1.Namespace) {
	if current == nil {
		w.denials.DeleteLabelValues(old.Name)
	}
}

func (w *warner) run(ctx context.Context) error {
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
func (w *warner) workloadOf(ctx context.Context, owner *metav1.PartialObjectMetadata) *metav1.PartialObjectMetadata {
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
