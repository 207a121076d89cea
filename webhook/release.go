package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/policy"
)

// releaseInterval is how soon a failed release is tried again, and a change of any other kind is noticed.
const releaseInterval = 2 * time.Second

// releaser lifts the gate of each pod that no policy holds back any more. Only the leader does it.
type releaser struct {
	*recorder
	events events.EventRecorder
	wake   signal
	// told is the last event of each waiting pod. It is forgotten before the API server drops the events.
	told     map[types.UID]string
	forgotAt time.Time
	// failingSince is when the lifting of each pod's gate began to fail.
	failingSince map[types.UID]time.Time
}

func setupReleaser(mgr ctrl.Manager, recorder *recorder) error {
	if !recorder.PatchPods {
		return nil
	}
	r := &releaser{recorder: recorder, events: mgr.GetEventRecorder(kube.Name), wake: newSignal()}
	r.policyListeners = append(r.policyListeners, r.wake.raise)
	return errors.Join(
		r.listen(r.images, onChange(func(_, _ *v1alpha1.ClusterImage) { r.wake.raise() })),
		r.listen(r.pods, onChange(func(_, p *pod) {
			if p != nil && p.gated() {
				r.wake.raise()
			}
		})),
		mgr.Add(r.repeatWhileLeading(r.wake, releaseInterval, r.releaseAll)),
	)
}

func (r *releaser) releaseAll(ctx context.Context) {
	var patches errgroup.Group
	patches.SetLimit(8)
	if time.Since(r.forgotAt) > 30*time.Minute {
		r.told, r.forgotAt = nil, time.Now()
	}
	gated, open := indexed[pod](r.pods, indexTrouble, troubleGate), r.openNamespaces()
	reasons, failures := make([]string, len(gated)), make([]error, len(gated))
	for i, p := range gated {
		var policies []*policy.Policy
		if !slices.Contains(open, p.Namespace) {
			policies = r.policiesFor(p)
			slices.SortFunc(policies, func(a, b *policy.Policy) int { return cmp.Compare(a.Name, b.Name) })
		}
		if reasons[i] = r.holdBack(p, policies); reasons[i] == "" {
			patches.Go(func() error {
				failures[i] = r.release(ctx, p, policies)
				return failures[i]
			})
		}
	}
	if err := patches.Wait(); err != nil && ctx.Err() == nil {
		ctrl.Log.Info("Cannot release a pod yet; will try again", "reason", err.Error())
	}
	r.tell(gated, reasons, failures)
}

// tell puts an event on each pod whose cause for waiting has changed.
func (r *releaser) tell(gated []*pod, reasons []string, failures []error) {
	told, failingSince := map[types.UID]string{}, map[types.UID]time.Time{}
	for i, p := range gated {
		kind, reason, message := corev1.EventTypeNormal, "WaitingForExport", reasons[i]
		if failures[i] != nil {
			failingSince[p.UID] = cmp.Or(r.failingSince[p.UID], time.Now())
			// A first failure is usually a cache that is behind.
			if time.Since(failingSince[p.UID]) >= releaseInterval {
				kind, reason = corev1.EventTypeWarning, "GateNotLifted"
				message = fmt.Sprintf("No ImagePolicy holds this pod back any more, but the update that lifts its gate fails, and will be tried again: %v", failures[i])
			}
		}
		if told[p.UID] = message; message != "" && r.told[p.UID] != message {
			kube.Event(r.events, p.reference(), kind, reason, message)
		}
	}
	r.told, r.failingSince = told, failingSince
}

// openNamespaces are those in which nothing is held back now.
func (m *memory) openNamespaces() []string {
	configuration := lookup[admissionv1.ValidatingWebhookConfiguration](m.configurations, kube.Name)
	if configuration == nil {
		return m.exempt()
	}
	return append(m.exempt(), bypassesOn(configuration, time.Now()).namespaces()...)
}

// holdBack says what a pod waits for, if anything, and keeps those images at the front of the queue.
func (r *releaser) holdBack(p *pod, policies []*policy.Policy) (reason string) {
	for _, rules := range policies {
		if !rules.Strict() {
			continue
		}
		blocking, _ := r.judge(rules, p, p.slots)
		for _, f := range blocking {
			if f.err == nil {
				r.requested(f.image, f.store, p.request(true))
			}
		}
		if len(blocking) > 0 && reason == "" {
			reason = fmt.Sprintf("ImagePolicy %s holds this pod until its images are backed up: %s", rules.Name, describe(blocking))
		}
	}
	return reason
}

func (r *releaser) release(ctx context.Context, p *pod, policies []*policy.Policy) error {
	changes := liftGate(p)
	for _, s := range p.slots {
		for _, rules := range policies {
			if pin := r.pin(rules, p, s); pin != nil && s.mutable() {
				changes = append(changes, pin...)
				break
			}
		}
	}
	target, change := changes.forPod(p)
	return client.IgnoreNotFound(r.writer.Client.Patch(ctx, target, change))
}
