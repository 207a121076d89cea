package webhook

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
)

// capture records the images of the pods that exist, which makes up for all that admission missed.
// Every replica records digests that run, which a short-lived pod may show while there is no leader.
// The rest is for the leader alone.
type capture struct {
	*recorder
	leading atomic.Bool
	resync  signal
}

func setupCapture(mgr ctrl.Manager, r *recorder) error {
	c := &capture{recorder: r, resync: newSignal()}
	r.policyListeners = append(r.policyListeners, c.resync.raise)
	return errors.Join(
		r.listen(r.pods, onChange(c.podChanged)),
		r.listen(r.images, onChange(c.imageChanged)),
		r.listen(r.namespaces, onChange(c.namespaceChanged)),
		mgr.Add(r.repeatWhileLeading(c.resync, imagestate.ResyncInterval, c.queueAll)),
	)
}

func (c *capture) queueAll(context.Context) {
	c.leading.Store(true) // first, so that no pod falls between this list and podChanged
	for _, name := range c.pods.GetIndexer().ListIndexFuncValues(indexImage) {
		c.queue.Add(name)
	}
}

func (c *capture) podChanged(_, p *pod) {
	if p == nil {
		return
	}
	for _, s := range p.slots {
		if s.err == nil && (c.leading.Load() || s.run.Digest != "" && c.ready() == nil) {
			c.observed(p, s)
		}
	}
}

func (c *capture) imageChanged(old, current *v1alpha1.ClusterImage) {
	switch {
	case old == nil || !c.leading.Load():
	case current == nil, old.Status.Digest != "" && old.Status.Digest != current.Status.Digest,
		old.Status.Phase == v1alpha1.PhaseExported && current.Status.Phase != v1alpha1.PhaseExported:
		c.resync.raise() // it may have stood for any reference with that digest
	case current.Requested() && !old.Requested(), // it needs today's pull secrets
		(current.Status.Running != nil || len(old.Status.ForeignDigests) > 0) && old.Status.Job != "" && current.Status.Job == "": // other digests may need records now
		c.queue.Add(c.parse(current.Spec.Image).name)
	}
}

func (c *capture) namespaceChanged(old, current *corev1.Namespace) {
	// A new namespace counts too: its first pods may have been seen before its labels were.
	if current != nil && (old == nil || !maps.Equal(old.Labels, current.Labels)) {
		c.resync.raise()
	}
}
