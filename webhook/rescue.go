package webhook

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/flowcontrol"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/ticket"
)

const (
	// servedStore is the one that the chart runs `serve` on.
	servedStore = "default"
	// ticketLifetime covers the pull of a large image. A pod that pulls again later gets a new ticket.
	ticketLifetime = 2 * time.Hour
	rescueInterval = 2 * time.Second
)

// rescuer points containers that cannot pull their image at the stored copy. Only the leader does it.
type rescuer struct {
	*memory
	client client.Client
	events events.EventRecorder
	canary *canary
	wake   signal
	// failed has the containers that could not pull the copy either, and are back on their own image.
	failed *flowcontrol.Backoff
	// told keeps a refusal from being repeated.
	told *cache.LRUExpireCache
}

func setupRescue(mgr ctrl.Manager, m *memory) error {
	c := newCanary(mgr, m)
	if err := mgr.Add(m.repeatWhileLeading(c.wake, canaryInterval, c.tend)); err != nil || m.RescueAddress == "" || !m.PatchPods {
		return err
	}
	r := &rescuer{
		memory: m, client: mgr.GetClient(), events: mgr.GetEventRecorder(kube.Name), canary: c, wake: newSignal(),
		failed: flowcontrol.NewBackOff(30*time.Second, 10*time.Minute), told: cache.NewLRUExpireCache(4096),
	}
	return errors.Join(
		m.listen(m.pods, onChange(func(_, p *pod) {
			if p != nil && p.cannotPull() {
				r.wake.raise()
			}
		})),
		mgr.Add(m.repeatWhileLeading(r.wake, rescueInterval, r.rescueAll)),
	)
}

func (r *rescuer) rescueAll(ctx context.Context) {
	key, err := r.canary.key(ctx)
	var patches errgroup.Group
	patches.SetLimit(8)
	for _, p := range indexed[pod](r.pods, indexTrouble, troublePull) {
		if err == nil && !p.mirror {
			patches.Go(func() error { return r.rescue(ctx, p, key) })
		}
	}
	r.failed.GC()
	if err := errors.Join(err, patches.Wait()); err != nil && ctx.Err() == nil {
		ctrl.Log.Info("Cannot rescue a pod yet; will try again", "reason", err.Error())
	}
}

// rescue changes one container. The changed pod comes back through the watch for the next.
func (r *rescuer) rescue(ctx context.Context, p *pod, key ticket.Key) error {
	for _, s := range p.slots {
		if !s.cannotPull || !s.mutable() || s.err != nil || r.failed.IsInBackOffSinceUpdate(containerID(p, s), time.Now()) {
			continue
		}
		copied, refusal := r.storedCopy(p, s, key)
		_, invalid := key.Check(s.ticket, time.Now())
		switch {
		case copied != "" && invalid != nil:
			return r.change(ctx, p, s, copied)
		case s.ticket != "":
			return r.change(ctx, p, s, "")
		case refusal != "":
			r.refuse(p, s, refusal)
		}
	}
	return nil
}

func containerID(p *pod, s slot) string { return string(p.UID) + "/" + s.container }

// storedCopy returns a reference to the copy. If there is none to give, it says why, unless no policy asks for rescue.
func (r *rescuer) storedCopy(p *pod, s slot, key ticket.Key) (copied, refusal string) {
	rescue := v1alpha1.RescueNever
	for _, rules := range r.policiesFor(p) {
		if rules.Spec.Store == servedStore && rules.Includes(s.ref) && rules.Rescues() && rescue != v1alpha1.RescueAll {
			rescue = rules.Spec.Rescue
		}
	}
	record := r.recordOf(servedStore, s.image)
	switch {
	case rescue == v1alpha1.RescueNever:
		return "", ""
	case !r.exported(record):
		return "", "it has not been exported"
	case !record.Status.Public && rescue != v1alpha1.RescueAll:
		return "", "it may need a login to pull, and only a policy with rescue: All hands out such images"
	}
	t := ticket.Ticket{Repository: layout.Repository(s.ref), Digest: digest.Digest(record.Status.Digest), Expires: time.Now().Add(ticketLifetime)}
	ref := imageref.Ref{Host: r.RescueAddress, Path: key.Sign(t), Tag: s.ref.Tag, Digest: t.Digest}
	if r.parse(ref.String()).ticket == "" {
		return "", "its name is too long to carry a signature"
	}
	return ref.String(), ""
}

// change points a container at a copy or, with none, back at its own image.
func (r *rescuer) change(ctx context.Context, p *pod, s slot, copied string) error {
	target, change := switchImage(p, s, copied)
	if err := r.client.Patch(ctx, target, change); err != nil {
		return kube.IgnoreStale(err)
	}
	if copied != "" {
		r.meters.rescued.Inc()
		kube.Event(r.events, p.reference(), corev1.EventTypeWarning, "Rescued",
			fmt.Sprintf("Container %s cannot pull %s, so it now uses the stored copy, %s.", s.container, s.original(), r.parse(copied).ref.Digest))
		return nil
	}
	r.failed.Next(containerID(p, s), time.Now())
	r.canary.doubt()
	r.meters.rescueFailed.Inc()
	kube.Event(r.events, p.reference(), corev1.EventTypeWarning, "RescueFailed",
		fmt.Sprintf("Container %s cannot pull the stored copy either, so it is back on %s. See the policy's condition RescueReady.", s.container, s.original()))
	return nil
}

func (r *rescuer) refuse(p *pod, s slot, why string) {
	key := containerID(p, s) + why
	if _, told := r.told.Get(key); !told {
		r.told.Add(key, nil, 30*time.Minute)
		r.meters.notRescued.Inc()
		kube.Event(r.events, p.reference(), corev1.EventTypeWarning, "NotRescued", fmt.Sprintf("There is no copy of %s to use: %s.", s.name, why))
	}
}
