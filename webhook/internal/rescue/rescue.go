// Package rescue points containers that cannot pull their image at the stored copy, which `serve` offers
// to nodes. A canary pod proves beforehand that nodes can pull from there.
package rescue

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/flowcontrol"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/ticket"
	"github.com/imagevault/imagevault/webhook/internal/leader"
)

const (
	// ticketLifetime is long enough to pull a large image. A pod that pulls again later gets a new ticket.
	ticketLifetime = 2 * time.Hour
	// recheckInterval is how soon a pod that cannot pull is looked at again. That retries a failed patch, and
	// notices an export, a changed policy or the end of a backoff.
	recheckInterval = 2 * time.Second
	// revertAfter ends between two of the kubelet's pulls, since it reports a back-off as late as when it pulls again.
	revertAfter = 16 * time.Second
	// repeatInterval is how often the same refusal, or a pod's failing patch, is reported again.
	repeatInterval = 30 * time.Minute
)

// Setup adds the canary and, if the installation can rescue pods, the controller that does.
func Setup(mgr ctrl.Manager, watch *inventory.Watch, registerer prometheus.Registerer) error {
	cluster := watch.Inventory
	metrics := newMetrics(registerer)
	c := &canary{cluster: cluster, client: mgr.GetClient(), live: mgr.GetAPIReader(), log: mgr.GetLogger().WithName("canary"), nodesRead: watch.NodesRead}
	policiesChanged := leader.NewTrigger()
	watch.OnPolicies(policiesChanged.Fire)
	if err := mgr.Add(leader.Repeat(watch, policiesChanged, canaryInterval, c.sync)); err != nil {
		return err
	}
	if cluster.RescueAddress == "" || !cluster.PatchPods {
		return nil
	}
	r := newReconciler(c, mgr.GetEventRecorder(kube.Name), metrics)
	queue, err := leader.NewPodController(mgr, watch, "rescue", r, cluster.PodsFailingToPull)
	if err != nil {
		return err
	}
	return watch.OnPod(func(_, pod *inventory.Pod) {
		if pod != nil && pod.FailingToPull() {
			queue.Add(pod)
		}
	})
}

type metrics struct{ rescued, failed, refused prometheus.Counter }

func newMetrics(registerer prometheus.Registerer) metrics {
	results := promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{
		Name: "imagevault_rescues_total", Help: "What became of containers that could not pull their image.",
	}, []string{"result"})
	return metrics{
		rescued: results.WithLabelValues("rescued"),
		failed:  results.WithLabelValues("failed"),
		refused: results.WithLabelValues("refused"),
	}
}

type reconciler struct {
	cluster *inventory.Inventory
	client  client.Client
	live    client.Reader
	canary  *canary
	events  events.EventRecorder
	metrics metrics
	// backoff delays the next rescue of a container that could not pull the stored copy either.
	backoff *flowcontrol.Backoff
	// backedOffAt has the time at which each container was first seen backing off from its stored copy.
	backedOffAt *cache.Expiring
	// reported holds the refusals and failures of the last repeatInterval.
	reported *cache.LRUExpireCache
}

// newReconciler shares the canary's inventory and clients.
func newReconciler(c *canary, events events.EventRecorder, metrics metrics) *reconciler {
	backoff := flowcontrol.NewBackOff(30*time.Second, 10*time.Minute)
	backoff.Clock = c.cluster.Clock
	return &reconciler{
		cluster: c.cluster, client: c.client, live: c.live, canary: c, events: events, metrics: metrics,
		backoff: backoff, backedOffAt: cache.NewExpiringWithClock(c.cluster.Clock), reported: cache.NewLRUExpireCacheWithClock(4096, c.cluster.Clock),
	}
}

// Reconcile implements reconcile.Reconciler.
func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	pod := r.cluster.Pod(request.NamespacedName)
	if pod == nil || pod.Mirror || !pod.FailingToPull() {
		return ctrl.Result{}, nil
	}
	if err := r.rescue(ctx, pod); err != nil && ctx.Err() == nil && r.shouldReport(string(pod.UID)) {
		ctrl.LoggerFrom(ctx).Info("Cannot rescue a pod yet; will try again", "reason", err.Error())
	}
	return ctrl.Result{RequeueAfter: recheckInterval}, nil
}

// rescue changes at most one container. The changed pod comes back through the watch for the next.
func (r *reconciler) rescue(ctx context.Context, pod *inventory.Pod) error {
	key, err := signingKey(ctx, r.client, r.live, r.cluster.OwnNamespace)
	if err != nil {
		return err
	}
	now := r.cluster.Clock.Now()
	for _, image := range pod.Images {
		if !image.FailingToPull || !image.Mutable() || image.Err != nil || r.backoff.IsInBackOffSinceUpdate(containerKey(pod, image), now) {
			continue
		}
		copied, refusal := r.storedCopy(pod, image, key)
		_, ticketErr := key.Check(image.Ticket, now)
		switch {
		case copied != "" && ticketErr != nil: // it has no ticket yet, or one that has expired
			return r.useCopy(ctx, pod, image, copied)
		case image.Ticket != "":
			if r.keepsFailing(pod, image, now) {
				return r.revert(ctx, pod, image)
			}
		case refusal != "":
			r.refuse(ctx, pod, image, refusal)
		}
	}
	return nil
}

// storedCopy returns a signed reference to the image's copy, or else the reason why the pod gets none.
// Both are empty if no policy asks for rescue.
func (r *reconciler) storedCopy(pod *inventory.Pod, image inventory.ContainerImage, key ticket.Key) (copied, refusal string) {
	allowed := map[string]v1alpha1.Rescue{}
	for _, rules := range r.cluster.PoliciesFor(pod) {
		if rules.Includes(image.Ref) && rules.Rescues() && allowed[rules.Spec.Store] != v1alpha1.RescueAll {
			allowed[rules.Spec.Store] = rules.Spec.Rescue
		}
	}
	if len(allowed) > 0 && pod.ComparedBy != "" {
		return "", pod.ComparedBy + " replaces a pod whose image was changed, so a rescue would restart it for ever. " +
			"Make `imagevault serve` the nodes' fallback, which changes no pod: see docs/serve.md"
	}
	for _, store := range slices.Sorted(maps.Keys(allowed)) {
		copied, reason := r.copyIn(store, allowed[store], image, key)
		if copied != "" {
			return copied, ""
		}
		refusal = cmp.Or(refusal, reason)
	}
	return "", refusal
}

// copyIn is storedCopy for one store.
func (r *reconciler) copyIn(store string, allowed v1alpha1.Rescue, image inventory.ContainerImage, key ticket.Key) (copied, refusal string) {
	clusterImage := r.cluster.ClusterImageFor(store, image.Image)
	_, serving := r.cluster.ServePods(store)
	switch {
	case !r.cluster.Exported(clusterImage):
		return "", "it has not been exported"
	case !clusterImage.Status.Public && allowed != v1alpha1.RescueAll:
		return "", "it may need credentials to pull, and only a policy with rescue: All hands out such images"
	case serving == 0: // a rescue that failed would delay the next
		return "", "no pod of serve is ready for ImageStore " + store
	}
	t := ticket.Ticket{
		Store:      store,
		Repository: layout.Repository(image.Ref),
		Digest:     digest.Digest(clusterImage.Status.Digest),
		Expires:    r.cluster.Clock.Now().Add(ticketLifetime),
	}
	ref := imageref.Ref{Host: r.cluster.RescueAddress, Path: key.Sign(t), Tag: image.Ref.Tag, Digest: t.Digest}
	if r.cluster.Parse(ref.String()).Ticket == "" {
		return "", "its name is too long to carry a signature"
	}
	return ref.String(), ""
}

// useCopy points a container at the stored copy.
func (r *reconciler) useCopy(ctx context.Context, pod *inventory.Pod, image inventory.ContainerImage, copied string) error {
	if err := r.setImage(ctx, pod, image, copied, new(image.Original())); err != nil {
		return kube.IgnoreStale(err)
	}
	stored := r.cluster.Parse(copied).Ref.Digest
	r.metrics.rescued.Inc()
	// The copy's reference is not logged, because anyone who has it can pull the image.
	ctrl.LoggerFrom(ctx).Info("Rescued a container", "container", image.Container, "image", image.Original(), "digest", stored.String())
	kube.Event(r.events, pod.Reference(), corev1.EventTypeWarning, "Rescued",
		fmt.Sprintf("Container %s cannot pull %s, so it now uses the stored copy, %s.", image.Container, image.Original(), stored))
	return nil
}

// keepsFailing reports whether to give up on a container's stored copy. The status shows the last failure all through
// the next pull, and a revert would kill the container that this pull starts. So one failure is not enough.
func (r *reconciler) keepsFailing(pod *inventory.Pod, image inventory.ContainerImage, now time.Time) bool {
	key := containerKey(pod, image) + image.Ticket
	if since, seen := r.backedOffAt.Get(key); seen {
		return now.Sub(since.(time.Time)) >= revertAfter
	}
	if image.BackingOff {
		r.backedOffAt.Set(key, now, time.Minute) // a container that recovers and fails later starts afresh
	}
	return false
}

// revert points a container that cannot pull the stored copy back at its own image.
func (r *reconciler) revert(ctx context.Context, pod *inventory.Pod, image inventory.ContainerImage) error {
	if err := r.setImage(ctx, pod, image, image.Original(), nil); err != nil {
		return kube.IgnoreStale(err)
	}
	r.backoff.GC() // it grows only here
	r.backoff.Next(containerKey(pod, image), r.cluster.Clock.Now())
	failed, _ := ticket.Read(image.Ticket)
	r.canary.rescueFailed(cmp.Or(failed.Store, ticket.DefaultStore), pod.Node)
	r.metrics.failed.Inc()
	ctrl.LoggerFrom(ctx).Info("Reverted a rescue that failed", "container", image.Container, "image", image.Original())
	kube.Event(r.events, pod.Reference(), corev1.EventTypeWarning, "RescueFailed",
		fmt.Sprintf("Container %s cannot pull the stored copy either, so it is back on %s. The pod's Failed events give the cause.", image.Container, image.Original()))
	return nil
}

func (r *reconciler) refuse(ctx context.Context, pod *inventory.Pod, image inventory.ContainerImage, reason string) {
	if !r.shouldReport(containerKey(pod, image) + reason) {
		return
	}
	r.metrics.refused.Inc()
	ctrl.LoggerFrom(ctx).Info("Did not rescue a container", "container", image.Container, "image", image.Name, "reason", reason)
	kube.Event(r.events, pod.Reference(), corev1.EventTypeWarning, "NotRescued", fmt.Sprintf("There is no copy of %s to use: %s.", image.Name, reason))
}

// setImage changes a container's image and the annotation with its original, which nil removes. It fails
// if the pod has changed since it was seen, because the container may be running by now.
func (r *reconciler) setImage(ctx context.Context, pod *inventory.Pod, image inventory.ContainerImage, to string, original *string) error {
	type object = map[string]any
	patch, _ := json.Marshal(object{ // plain data always encodes
		"metadata": object{"resourceVersion": pod.ResourceVersion, "annotations": object{v1alpha1.AnnotationOriginal + image.Container: original}},
		"spec":     object{image.Field: []object{{"name": image.Container, "image": to}}},
	})
	return r.client.Patch(ctx, pod.Reference(), client.RawPatch(types.StrategicMergePatchType, patch))
}

// shouldReport returns true once in each repeatInterval for the same key.
func (r *reconciler) shouldReport(key string) bool {
	if _, reported := r.reported.Get(key); reported {
		return false
	}
	r.reported.Add(key, nil, repeatInterval)
	return true
}

func containerKey(pod *inventory.Pod, image inventory.ContainerImage) string {
	return string(pod.UID) + "/" + image.Container
}
