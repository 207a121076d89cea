// Package replica keeps one store up to date with another. It compares listings with a ledger in the replica, so that it
// reads only what is new, and leaves the copying to transfer.Copier.
package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/transfer"
)

// saveTimeout fits into the grace period of a Job that is being stopped.
const saveTimeout = 10 * time.Second

// Pass brings a replica up to date once.
type Pass struct {
	From, To *store.Store
	Log      *log.Logger
	// Recheck has everything looked at again, which repairs what the replica has lost or marked as damaged.
	Recheck bool
	// Retention may be nil, which keeps everything.
	Retention *Retention
	// Broken is asked after an error that is not damage. It ends the pass by returning an error, if either store has
	// stopped working.
	Broken func(context.Context) error
}

// Result counts holds and snapshots.
type Result struct {
	Copied   int `json:"copied,omitempty"`
	Failed   int `json:"failed,omitempty"`
	Released int `json:"released,omitempty"`
	// Bytes were read from the source's layers and configs.
	Bytes int64 `json:"bytes,omitempty"`
	// Rechecked says that the pass was a Recheck, and that later passes will do what it has left undone.
	Rechecked bool `json:"rechecked,omitempty"`
	// FirstFailure is set if any failed.
	FirstFailure error `json:"-"`
}

// run is the state of a Pass.
type run struct {
	Pass
	copier *transfer.Copier
	abort  context.CancelCauseFunc

	mutex               sync.Mutex
	ledger              *ledger
	inSource, inReplica map[ID]bool
	result              Result
}

// Run goes on past a hold or a snapshot that it cannot copy. If there is neither such a failure nor an error, the replica
// has all that the source held when Run began.
func (p Pass) Run(ctx context.Context) (_ Result, err error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	r := &run{Pass: p, copier: &transfer.Copier{From: p.From, To: p.To}, abort: abort, inSource: map[ID]bool{}, inReplica: map[ID]bool{}}
	if r.ledger, err = loadLedger(ctx, p.To, p.From.ID()); err != nil {
		return Result{}, err
	}
	byReference, newSnapshots, err := r.findNew(ctx)
	if err != nil {
		return Result{}, err
	}
	r.ledger.noteGone(r.inSource, r.inReplica, time.Now())
	transfer.Each(ctx, byReference, func(_ int, holds []item) { r.copyHolds(ctx, holds) })
	for _, snapshot := range newSnapshots {
		r.record(ctx, r.copySnapshot(ctx, snapshot), snapshot)
	}
	if err = context.Cause(ctx); err == nil && r.result.Failed == 0 && p.Retention != nil {
		r.result.Released, err = p.Retention.release(ctx, p.To, r.ledger, p.Log)
	}
	r.result.Bytes = r.copier.Traffic.Moved()
	// The next pass goes on from here, even if this one was interrupted.
	saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveTimeout)
	defer cancel()
	saveErr := r.ledger.save(saving, p.To)
	r.result.Rechecked = p.Recheck && saveErr == nil
	return r.result, cmp.Or(err, saveErr)
}

// findNew lists both stores, and returns the holds and snapshots to copy.
func (r *run) findNew(ctx context.Context) (byReference [][]item, newSnapshots []item, _ error) {
	ours, err := listSnapshots(ctx, r.To)
	if err != nil {
		return nil, nil, err
	}
	if err := eachHold(ctx, r.To, func(hold item) { r.inReplica[hold.id()] = true }); err != nil {
		return nil, nil, err
	}
	for id := range ours {
		r.inReplica[id] = true
	}
	// List the snapshots before the holds, so that all holds of a finished one are seen.
	theirs, err := listSnapshots(ctx, r.From)
	if err != nil {
		return nil, nil, err
	}
	for id, snapshot := range theirs {
		r.inSource[id] = true
		if snapshot.finished && r.needsCopy(snapshot, ours[id].records >= snapshot.records) {
			newSnapshots = append(newSnapshots, snapshot)
		}
	}
	holds := map[string][]item{}
	err = eachHold(ctx, r.From, func(hold item) {
		r.inSource[hold.id()] = true
		if r.needsCopy(hold, r.inReplica[hold.id()]) {
			reference := path.Dir(path.Dir(hold.key))
			holds[reference] = append(holds[reference], hold)
		}
	})
	return slices.Collect(maps.Values(holds)), newSnapshots, err
}

// needsCopy also withdraws the ledger's word for such an item, until it has been copied.
func (r *run) needsCopy(it item, inReplica bool) bool {
	version, known := r.ledger.Copied[it.id()]
	if inReplica && version == it.version && !r.Recheck {
		return false
	}
	if known {
		r.ledger.Copied[it.id()] = 0
	}
	return true
}

// copyHolds copies holds on one reference.
func (r *run) copyHolds(ctx context.Context, listed []item) {
	var holds []store.Hold
	var readable []item
	for _, it := range listed {
		if hold, err := r.From.HoldAt(ctx, it.key); err != nil {
			r.record(ctx, err, it)
		} else {
			holds = append(holds, hold)
			readable = append(readable, it)
		}
	}
	if len(holds) == 0 {
		return
	}
	err := r.copier.CopyHolds(ctx, holds)
	if err != nil {
		err = fmt.Errorf("%s: %w", holds[0].Reference, err)
	}
	r.record(ctx, err, readable...)
}

func (r *run) copySnapshot(ctx context.Context, listed item) error {
	snapshot, err := snapshots.ReadRecord(ctx, r.From, listed.key+layout.SnapshotRecordFile)
	if err != nil {
		return err
	}
	stored, err := snapshots.Load(ctx, r.From, snapshot)
	for i := 0; err == nil && i < len(stored.Images); i++ {
		err = r.checkHeld(ctx, snapshot.Holder, stored.Images[i])
	}
	if err == nil {
		_, err = stored.CopyTo(ctx, r.To)
	}
	if err != nil {
		return fmt.Errorf("snapshot %s: %w", snapshot.Name, err)
	}
	return nil
}

// checkHeld checks that the replica has a snapshot's own holds on an image. If the snapshot has given the image up, it
// copies the record of that instead.
func (r *run) checkHeld(ctx context.Context, holder string, image snapshots.Image) error {
	for _, ref := range image.Held() {
		if r.inReplica[HoldID(layout.Hold(ref, ref.Digest, holder))] {
			continue
		}
		release := layout.SnapshotRelease(holder, layout.ID(ref, ref.Digest))
		_, err := r.From.Backend().Size(ctx, release)
		if errors.Is(err, store.ErrNotFound) {
			return store.Damaged.Errorf("the replica lacks its image %s", ref)
		} else if err != nil {
			return err
		}
		if err := r.To.Backend().Put(ctx, release, nil); err != nil {
			return err
		}
	}
	return nil
}

// record notes the outcome of copying some items.
func (r *run) record(ctx context.Context, err error, items ...item) {
	if store.Lacks(err) {
		items = slices.DeleteFunc(items, func(it item) bool { return r.deletedSince(ctx, it) })
	} else if err != nil && ctx.Err() == nil {
		if broken := r.Broken(ctx); broken != nil {
			r.abort(broken)
		}
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	switch {
	case err == nil:
		for _, it := range items {
			r.ledger.Copied[it.id()] = it.version
			r.inReplica[it.id()] = true
		}
		r.result.Copied += len(items)
	case len(items) > 0 && ctx.Err() == nil:
		r.Log.Printf("cannot copy %v", err)
		r.result.Failed += len(items)
		r.result.FirstFailure = cmp.Or(r.result.FirstFailure, err)
	}
}

// deletedSince reports whether the source has let an item go since it was listed, which is no failure.
func (r *run) deletedSince(ctx context.Context, it item) bool {
	key := it.key
	if it.finished {
		key += layout.SnapshotRecordFile
	}
	_, err := r.From.Backend().Size(ctx, key)
	return errors.Is(err, store.ErrNotFound)
}
