// Package gate lifts the scheduling gate that admission gives a pod in Wait mode, once no policy holds
// the pod back. Until then, events on the pod say what it waits for.
package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/podpatch"
	"github.com/imagevault/imagevault/internal/policy"
	"github.com/imagevault/imagevault/internal/verdict"
	"github.com/imagevault/imagevault/webhook/internal/leader"
)

const (
	// recheckInterval is how soon a gated pod is looked at again. That retries a failed patch, and notices
	// what has no event of its own, such as a store's outage, a bypass, or a sibling that has started.
	recheckInterval = 2 * time.Second
	// eventInterval is how often an unchanged event is repeated. The API server drops events after an hour.
	eventInterval = 30 * time.Minute
)

// recorder is told which images pods wait for, so that those are exported first.
type recorder interface {
	Requested(image *inventory.Image, store string, request imagestate.Request)
}

// Setup adds the controller, unless the manager may not patch pods.
func Setup(mgr ctrl.Manager, watch *inventory.Watch, recorder recorder) error {
	cluster := watch.Inventory
	if !cluster.PatchPods {
		return nil
	}
	r := newReconciler(cluster, recorder, mgr.GetClient(), mgr.GetEventRecorder(kube.Name))
	queue, err := leader.NewPodController(mgr, watch, "gate", r, cluster.GatedPods)
	if err != nil {
		return err
	}
	watch.OnPolicies(func() { queue.Add(cluster.GatedPods()...) })
	return errors.Join(
		watch.OnClusterImage(func(old, current *v1alpha1.ClusterImage) {
			queue.Add(cluster.GatedPodsFor(cmp.Or(current, old))...)
		}),
		watch.OnPod(func(_, pod *inventory.Pod) {
			if pod != nil && pod.Gated() {
				queue.Add(pod)
			}
		}),
	)
}

type reconciler struct {
	cluster  *inventory.Inventory
	recorder recorder
	client   client.Writer
	events   events.EventRecorder

	// mutex guards the map. An entry needs no lock, because the queue gives a pod to one worker at a time.
	mutex sync.Mutex
	waits map[types.NamespacedName]*wait
}

// wait is what is remembered about a pod while it is gated.
type wait struct {
	uid types.UID
	// message is that of the pod's last event, which was sent at sentAt.
	message string
	sentAt  time.Time
	// failingSince is when the attempts to lift the gate began to fail, or zero.
	failingSince time.Time
}

func newReconciler(cluster *inventory.Inventory, recorder recorder, c client.Writer, events events.EventRecorder) *reconciler {
	return &reconciler{cluster: cluster, recorder: recorder, client: c, events: events, waits: map[types.NamespacedName]*wait{}}
}

// Reconcile implements reconcile.Reconciler. A gated pod always comes back, even once its gate is lifted:
// the last visit finds it gone or free, and forgets it.
func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	pod := r.cluster.Pod(request.NamespacedName)
	if pod == nil || !pod.Gated() {
		r.forget(request.NamespacedName)
		return ctrl.Result{}, nil
	}
	w := r.waitOf(pod)
	policies := r.policiesFor(pod)
	if !r.cluster.KnowsLabels(pod) { // after the policies, so that it covers any that they left out
		return ctrl.Result{RequeueAfter: recheckInterval}, nil
	}
	if reason := r.holdBack(pod, policies); reason != "" {
		w.failingSince = time.Time{}
		r.announce(pod, w, corev1.EventTypeNormal, "WaitingForExport", reason)
	} else if err := r.lift(ctx, pod, policies); err == nil {
		*w = wait{uid: pod.UID}
	} else if ctx.Err() == nil {
		r.liftFailed(ctx, pod, w, err)
	}
	return ctrl.Result{RequeueAfter: recheckInterval}, nil
}

// policiesFor returns the policies that apply to the pod now, in order of name.
func (r *reconciler) policiesFor(pod *inventory.Pod) []*policy.Policy {
	if verdict.Spared(r.cluster, pod.Namespace) {
		return nil
	}
	policies := r.cluster.PoliciesFor(pod)
	slices.SortFunc(policies, func(a, b *policy.Policy) int { return cmp.Compare(a.Name, b.Name) })
	return policies
}

// holdBack says what a pod waits for, or returns "". It also keeps those images marked as awaited.
func (r *reconciler) holdBack(pod *inventory.Pod, policies []*policy.Policy) (reason string) {
	for _, rules := range policies {
		if !rules.Strict() {
			continue
		}
		blocking, _ := verdict.Check(r.cluster, rules, pod, pod.Images)
		for _, f := range blocking {
			if f.Err == nil {
				r.recorder.Requested(f.Image, f.Store, pod.Request(true))
			}
		}
		if len(blocking) > 0 && reason == "" {
			reason = fmt.Sprintf("ImagePolicy %s holds this pod until its images are backed up: %s", rules.Name, verdict.Describe(blocking))
		}
	}
	return reason
}

// lift removes the gate. The same patch pins the images whose digests admission could not know yet.
func (r *reconciler) lift(ctx context.Context, pod *inventory.Pod, policies []*policy.Policy) error {
	patch := podpatch.LiftGate(pod)
	var pins []string
	for _, image := range pod.Images {
		for _, rules := range policies {
			if pinned := verdict.Pin(r.cluster, rules, pod, image.Image); pinned != "" && image.Mutable() {
				patch = append(patch, podpatch.ReplaceImage(image, pinned)...)
				pins = append(pins, pinned)
				break
			}
		}
	}
	if err := r.client.Patch(ctx, pod.Reference(), client.RawPatch(types.JSONPatchType, patch.JSON())); err != nil {
		return client.IgnoreNotFound(err)
	}
	ctrl.LoggerFrom(ctx).Info("Lifted a pod's gate", "pinned", pins)
	return nil
}

// liftFailed reports a failure only once it has lasted, because the first is usually a cache that is behind.
func (r *reconciler) liftFailed(ctx context.Context, pod *inventory.Pod, w *wait, err error) {
	if w.failingSince.IsZero() {
		w.failingSince = r.cluster.Clock.Now()
		w.message = ""
	}
	if r.cluster.Clock.Since(w.failingSince) < recheckInterval {
		return
	}
	message := fmt.Sprintf("No ImagePolicy holds this pod back any more, but the update that lifts its gate fails, and will be tried again: %v", err)
	if r.announce(pod, w, corev1.EventTypeWarning, "GateNotLifted", message) {
		ctrl.LoggerFrom(ctx).Info("Cannot lift a pod's gate yet; will try again", "reason", err.Error())
	}
}

// announce puts an event on the pod, unless it has recently had the same one.
func (r *reconciler) announce(pod *inventory.Pod, w *wait, eventType, reason, message string) (sent bool) {
	now := r.cluster.Clock.Now()
	if message == w.message && now.Sub(w.sentAt) <= eventInterval {
		return false
	}
	w.message = message
	w.sentAt = now
	kube.Event(r.events, pod.Reference(), eventType, reason, message)
	return true
}

// waitOf starts afresh for a pod that has replaced another of the same name.
func (r *reconciler) waitOf(pod *inventory.Pod) *wait {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	name := client.ObjectKeyFromObject(pod)
	if w := r.waits[name]; w == nil || w.uid != pod.UID {
		r.waits[name] = &wait{uid: pod.UID}
	}
	return r.waits[name]
}

func (r *reconciler) forget(name types.NamespacedName) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	delete(r.waits, name)
}
