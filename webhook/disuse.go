package webhook

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/workload"
)

// typoLifetime is how long the record of an image that never exported outlasts its last use.
const typoLifetime = 24 * time.Hour

// sweeper counts how long nothing has referred to each image. It adds up the time between its own
// sweeps, so time without a manager never counts. Only the leader does it.
type sweeper struct {
	*recorder
	sweptAt time.Time
	// unsaved is the time that is not in status yet, by image, for those unused at the last sweep.
	unsaved map[types.UID]time.Duration

	mutex sync.Mutex
	// departed is what pods used that have gone since the last sweep.
	departed sets.Set[string]
}

func setupSweeper(mgr ctrl.Manager, r *recorder) error {
	s := &sweeper{recorder: r}
	return errors.Join(r.listen(r.pods, onChange(s.podChanged)), mgr.Add(r.repeatWhileLeading(nil, time.Second, s.sweepIfDue)))
}

func (s *sweeper) podChanged(old, current *pod) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if current == nil && s.departed != nil { // only a leader sweeps, and so empties it
		addUsesOf(s.departed, old)
	}
}

func (s *sweeper) sweepIfDue(ctx context.Context) {
	period := time.Hour
	for _, object := range s.stores.GetStore().List() {
		if retention := object.(*v1alpha1.ImageStore).Spec.Retention; retention != nil {
			period = min(period, retention.UnusedFor.Duration/8)
		}
	}
	elapsed := time.Since(s.sweptAt)
	if elapsed < period {
		return
	}
	s.sweptAt = time.Now()
	if err := s.sweep(ctx, min(elapsed, 2*period)); err != nil && ctx.Err() == nil {
		ctrl.Log.Error(err, "Cannot tell which images are unused; will try again")
	}
}

func (s *sweeper) sweep(ctx context.Context, elapsed time.Duration) error {
	earlier := s.unsaved
	s.unsaved = map[types.UID]time.Duration{}
	used, listed := s.usedByPods(), false
	var failure error
	for _, object := range s.images.GetStore().List() {
		record := object.(*v1alpha1.ClusterImage)
		lifetime := s.lifetimeOf(record)
		if lifetime > 0 && !listed && !s.isUsed(record, used) {
			if err := s.addTemplates(ctx, used); err != nil {
				return err
			}
			listed = true
		}
		changed := record.DeepCopy()
		if lifetime == 0 || s.isUsed(record, used) {
			imagestate.Retained(changed)
		} else if unsaved, seen := earlier[record.UID]; seen && record.Status.Disuse != nil {
			s.unsaved[record.UID] = imagestate.Unused(changed, unsaved+elapsed, lifetime, time.Now())
		} else {
			s.unsaved[record.UID] = imagestate.Unused(changed, 0, lifetime, time.Now())
		}
		failure = errors.Join(failure, kube.IgnoreStale(s.save(ctx, record, changed)))
	}
	return failure
}

// lifetimeOf is how long the image may go unused, or 0 for ever.
func (s *sweeper) lifetimeOf(record *v1alpha1.ClusterImage) (lifetime time.Duration) {
	if store := lookup[v1alpha1.ImageStore](s.stores, record.Spec.Store); store != nil && store.Spec.Retention != nil {
		lifetime = store.Spec.Retention.UnusedFor.Duration
	}
	switch {
	case record.Spec.Keep:
		return 0
	case record.Status.Digest != "":
		return lifetime
	case record.Status.Phase != v1alpha1.PhaseFailed: // its export is still owed
		return 0
	case lifetime == 0:
		return typoLifetime
	}
	return min(lifetime, typoLifetime)
}

// save deletes an expired record that has no data. Releasing data is for the store's side.
func (s *sweeper) save(ctx context.Context, record, changed *v1alpha1.ClusterImage) error {
	if disuse := changed.Status.Disuse; disuse != nil && disuse.Expired && record.Status.Digest == "" && record.Status.Job == "" {
		return s.writer.Client.Delete(ctx, changed, client.Preconditions{ResourceVersion: &record.ResourceVersion})
	}
	return kube.PatchStatus(ctx, s.writer.Client, record, changed)
}

// usedByPods counts every pod, whether a policy selects it or not.
func (s *sweeper) usedByPods() sets.Set[string] {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	used := s.departed.Clone()
	s.departed = sets.New[string]()
	for _, object := range s.pods.GetStore().List() {
		addUsesOf(used, object.(*pod))
	}
	return used
}

func addUsesOf(used sets.Set[string], p *pod) {
	for _, each := range p.slots {
		addUse(used, each.image)
		if each.run.Digest != "" {
			used.Insert(each.ref.At(each.run.Digest).String())
		}
		if each.run.Foreign {
			used.Insert(each.run.ReportedAs)
		}
	}
}

func (s *sweeper) addTemplates(ctx context.Context, used sets.Set[string]) error {
	return workload.EachTemplate(ctx, s.writer.Live, corev1.NamespaceAll, func(template workload.Template) {
		for _, written := range workload.Images(template.Spec) {
			addUse(used, s.parse(written))
		}
	})
}

func addUse(used sets.Set[string], i *image) {
	if i.copyOf != "" {
		used.Insert(i.copyOf)
	}
	if used.Insert(i.name); i.ref.Digest != "" {
		used.Insert(i.ref.At(i.ref.Digest).String())
	}
}

func (s *sweeper) isUsed(record *v1alpha1.ClusterImage, used sets.Set[string]) bool {
	own := s.parse(record.Spec.Image)
	return own.err == nil && (used.Has(own.name) || record.Status.Digest != "" && used.Has(own.ref.At(digest.Digest(record.Status.Digest)).String()))
}
