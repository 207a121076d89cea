package prune

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
	"github.com/imagevault/imagevault/internal/store/internal/scan"
	"github.com/imagevault/imagevault/internal/store/lease"
)

// sweepConcurrency is high because no writer works during a turn.
const sweepConcurrency = 4 * objects.Concurrency

// step is one change of a sweep. It first checks that the change is still right, and can be repeated.
type step func(context.Context, lease.Turn) error

// sweeper carries out a plan in turns. Writers work in between, so each turn starts by finding what they did.
type sweeper struct {
	plan   *Garbage
	unheld *unheld
	// stages has the steps that are left. A stage starts when the one before it is complete.
	stages [][]step
	// heldAtFirst has, for the key of each unfinished upload, whether its blob was held when the plan was made.
	heldAtFirst map[string]bool

	mutex sync.Mutex
	done  Garbage
}

// sweep returns the part of the plan that was still garbage when its turn came.
func sweep(ctx context.Context, plan *Garbage, unheld *unheld, turns *lease.Turns) (*Garbage, error) {
	s := &sweeper{plan: plan, unheld: unheld}
	s.heldAtFirst = map[string]bool{}
	for _, upload := range plan.Uploads {
		s.heldAtFirst[upload.Key] = plan.reachable.has(upload.Key)
	}
	if err := s.deleteEndedLeases(ctx); err != nil {
		return nil, err
	}
	s.stages = s.allStages()
	turns.Prepare = s.catchUp // before each turn too, so that little is left to read while writers wait
	for len(s.stages) > 0 {
		if err := turns.Take(ctx, func(turn lease.Turn) error { return s.work(ctx, turn) }); err != nil {
			return nil, err
		}
	}
	done := &s.done
	slices.Sort(done.Tags)
	slices.Sort(done.Manifests)
	slices.SortFunc(done.Moved, func(a, b imageref.Ref) int { return strings.Compare(a.String(), b.String()) })
	done.Lost, done.Listed, done.UploadsError = slices.DeleteFunc(plan.Lost, plan.nowHeld), plan.Listed, plan.UploadsError
	done.backend, done.audit = plan.backend, plan.audit
	return done, done.UploadsError
}

// deleteEndedLeases needs no turn, since the key of a lease is never used again. It comes first because each
// turn lists the leases.
func (s *sweeper) deleteEndedLeases(ctx context.Context) error {
	var ended []string
	s.plan.objects[layout.KindLease] = slices.DeleteFunc(s.plan.objects[layout.KindLease], func(object backend.Object) bool {
		if object.Size > 0 || !layout.IsLease(object.Key) {
			return false
		}
		ended = append(ended, object.Key)
		return true
	})
	return objects.Delete(ctx, s.plan.backend, ended)
}

// allStages deletes links before their targets, so that an interruption leaves nothing dangling.
func (s *sweeper) allStages() [][]step {
	// Mark the manifests as released first. Otherwise, after an interruption, a platform whose index is
	// gone would look like an image that has lost its hold.
	added := s.plan.audit.MissingMarks(s.plan.unlinked())
	stages := [][]step{stepsOf(added, s.addMark), stepsOf(s.plan.Moved, func(ctx context.Context, turn lease.Turn, tag imageref.Ref) error {
		return s.settleTag(ctx, turn, layout.TagLink(tag))
	})}
	for _, ofKind := range s.plan.objects {
		stages = append(stages, stepsOf(ofKind, s.deleteObject))
	}
	marks := slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.plan.audit.Marks, added))))
	return append(stages, stepsOf(marks, s.deleteMark), stepsOf(s.plan.Uploads, s.discardUpload))
}

func stepsOf[T any](items []T, do func(context.Context, lease.Turn, T) error) []step {
	steps := make([]step, len(items))
	for i := range items {
		steps[i] = func(ctx context.Context, turn lease.Turn) error { return do(ctx, turn, items[i]) }
	}
	return steps
}

func (s *sweeper) catchUp(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.plan.reachable.update(ctx) })
	group.Go(func() error { return s.unheld.update(ctx) })
	return group.Wait()
}

// work runs steps until the turn is over. The steps get at least as much time as catching up took, so that on a slow
// store the turns are not spent on listings alone.
func (s *sweeper) work(ctx context.Context, turn lease.Turn) error {
	start := time.Now()
	if err := s.unheld.spareCommitting(ctx, turn.Now); err != nil {
		return err
	}
	if err := turn.Read(ctx, s.catchUp); errors.Is(err, lease.ErrTurnOver) {
		return nil
	} else if err != nil {
		return err
	}
	deadline := time.Now().Add(max(turn.Length, time.Since(start)))
	for ; len(s.stages) > 0; s.stages = s.stages[1:] {
		steps := s.stages[0]
		group, groupCtx := errgroup.WithContext(ctx)
		group.SetLimit(sweepConcurrency)
		for i := 0; i < len(steps) && groupCtx.Err() == nil && time.Now().Before(deadline); i++ {
			group.Go(func() error {
				err := steps[i](groupCtx, turn)
				if err == nil {
					steps[i] = nil
				}
				return err
			})
		}
		if err := group.Wait(); err != nil && !errors.Is(err, lease.ErrTurnOver) {
			return err
		}
		if s.stages[0] = slices.DeleteFunc(steps, func(left step) bool { return left == nil }); len(s.stages[0]) > 0 {
			return nil
		}
	}
	return nil
}

func (s *sweeper) addMark(ctx context.Context, turn lease.Turn, mark string) error {
	if s.plan.reachable.has(mark) {
		return nil
	}
	return s.putMark(ctx, turn, mark)
}

func (s *sweeper) putMark(ctx context.Context, turn lease.Turn, mark string) error {
	err := turn.Put(ctx, mark, nil)
	if err == nil {
		s.unheld.wrote(mark)
	}
	return objects.IgnoreFull(err)
}

// settleTag points a held tag at its newest held digest, unless the one that it has is held under it. If
// that cannot be done, the image that it points to stays.
func (s *sweeper) settleTag(ctx context.Context, turn lease.Turn, key string) error {
	reachable := s.plan.reachable
	if len(reachable.tags[key]) == 0 {
		return nil
	}
	link, err := objects.Read(ctx, s.plan.backend, key)
	current := digest.Digest(link)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil || reachable.holdsUnder(reachable.tags[key][0].ref, current) {
		return err
	}
	if tag, held := reachable.newest(key); held {
		err := turn.Ensure(ctx, objects.TagLinks(tag, tag.Digest)...)
		if err == nil {
			s.record(func(done *Garbage) {
				if !slices.Contains(done.Moved, tag) {
					done.Moved = append(done.Moved, tag)
				}
			})
		}
		if fault.ReasonOf(err) != backend.Full {
			return err
		}
	}
	return s.unheld.spare(ctx, current)
}

func (s *sweeper) deleteObject(ctx context.Context, turn lease.Turn, object backend.Object) error {
	key, _ := layout.Parse(object.Key)
	if key.Kind == layout.KindTagHistoryLink { // an export that wrote no hold may have moved the tag back here
		if err := s.settleTag(ctx, turn, layout.TagOfHistoryLink(key)); err != nil {
			return err
		}
	}
	if s.stays(key, object, turn.Now) {
		return nil
	}
	if err := turn.Delete(ctx, object.Key); err != nil {
		return err
	}
	s.record(func(done *Garbage) { done.count(key, object) })
	return nil
}

// stays reports whether an object of the plan is wanted after all.
func (s *sweeper) stays(key layout.Key, object backend.Object, now time.Time) bool {
	blobStays := func() bool { return s.plan.reachable.has(layout.Blob(key.Digest)) || s.unheld.spares(key.Digest) }
	switch key.Kind {
	case layout.KindOrigin:
		return blobStays()
	case layout.KindDamageFound:
		return blobStays() && !s.plan.isRepaired(object.Key)
	case layout.KindDamageRepaired:
		return false
	case layout.KindLease:
		return lease.InForce(object, now) || !layout.IsLease(object.Key) && s.unheld.spares(layout.MarkDigest(object.Key))
	}
	return s.plan.reachable.has(object.Key) || s.unheld.spares(key.Digest)
}

// deleteMark deletes a release mark, since the links that it explained are gone. A release takes no lease, so
// it may have marked an image that this prune saw as held and kept. Such a mark is written again.
func (s *sweeper) deleteMark(ctx context.Context, turn lease.Turn, mark string) error {
	if s.unheld.spares(layout.MarkDigest(mark)) {
		return nil
	}
	if err := turn.Delete(ctx, mark); err != nil || !s.plan.reachable.has(mark) {
		return err
	}
	return scan.EachUnheld(ctx, s.plan.backend, []string{mark}, nil, func(ctx context.Context, mark string) error { return s.putMark(ctx, turn, mark) })
}

func (s *sweeper) discardUpload(ctx context.Context, turn lease.Turn, upload backend.Unfinished) error {
	if upload.Key == "" && !turn.Full && turn.Now.Sub(upload.Modified) <= abandonedAfter {
		return nil // the plan went by this machine's clock, and the store's does not confirm it
	}
	if err := turn.Do(ctx, upload.Discard); err != nil {
		return err
	}
	// If its blob has become held since the plan, the upload was a running export's, and nothing was freed.
	if !s.plan.reachable.has(upload.Key) || s.heldAtFirst[upload.Key] {
		s.record(func(done *Garbage) {
			done.Uploads = append(done.Uploads, upload)
			done.Bytes += upload.Size
		})
	}
	return nil
}

func (s *sweeper) record(change func(done *Garbage)) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	change(&s.done)
}
