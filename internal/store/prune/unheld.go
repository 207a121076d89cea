package prune

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store/lease"
	"github.com/imagevault/imagevault/internal/store/recovery"
)

// unheld finds the images that were released, or whose export was interrupted, since a prune began. They may
// have links that its plan does not know, so it leaves them whole for the next prune.
type unheld struct {
	backend backend.Backend
	began   time.Time
	// notices are the commit notices that the prune found at its start, if a writer had a lease then.
	notices []backend.Object

	mutex sync.Mutex
	// records has the last known state of each release mark and commit notice. That of a mark which the
	// prune has just written itself is nil.
	records map[string]*state
	spared  map[digest.Digest]bool
}

// watchUnheld must be called before the plan is made.
func watchUnheld(ctx context.Context, b backend.Backend) (*unheld, error) {
	u := &unheld{backend: b, began: time.Now(), records: map[string]*state{}, spared: map[digest.Digest]bool{}}
	records, err := u.changes(ctx)
	if err != nil {
		return nil, err
	}
	notices := slices.DeleteFunc(records, func(record backend.Object) bool { return record.Size == 0 })
	if len(notices) == 0 {
		return u, nil
	}
	for object, err := range b.Scan(ctx, layout.WriteLeasesPrefix) {
		if err != nil {
			return nil, err
		} else if object.Size > 0 {
			u.notices = notices
		}
	}
	return u, nil
}

// spareCommitting spares the images that a writer may have been committing when the prune began. It needs the
// store's time to tell their notices from old ones.
func (u *unheld) spareCommitting(ctx context.Context, now time.Time) error {
	began := now.Add(-time.Since(u.began))
	recent := slices.DeleteFunc(u.notices, func(notice backend.Object) bool { return !lease.InForce(notice, began) })
	u.notices = nil
	return u.spareRecorded(ctx, recent)
}

// update spares the images whose records are new.
func (u *unheld) update(ctx context.Context) error {
	records, err := u.changes(ctx)
	if err != nil {
		return err
	}
	return u.spareRecorded(ctx, records)
}

func (u *unheld) spareRecorded(ctx context.Context, records []backend.Object) error {
	var roots []digest.Digest
	for _, record := range records {
		roots = append(roots, layout.MarkDigest(record.Key))
	}
	return u.spare(ctx, roots...)
}

// changes returns the release marks and commit notices that have come into effect since the last call.
func (u *unheld) changes(ctx context.Context) (records []backend.Object, _ error) {
	for _, prefix := range []string{layout.CommitNoticesPrefix, layout.ReleaseMarksPrefix} {
		for object, err := range u.backend.Scan(ctx, prefix) {
			if err != nil {
				return nil, err
			}
			now := stateOf(object)
			before, known := u.records[object.Key]
			u.records[object.Key] = &now
			if known && (before == nil || *before == now) {
				continue
			}
			if _, isNotice := layout.ParseCommitNotice(object.Key); isNotice && object.Size > 0 || object.Size == 0 && layout.IsReleaseMark(object.Key) {
				records = append(records, object)
			}
		}
	}
	return records, nil
}

// spare protects manifests, and all that they refer to, from this prune in every repository.
func (u *unheld) spare(ctx context.Context, roots ...digest.Digest) error {
	var valid []digest.Digest
	for _, d := range roots {
		if d.Validate() == nil {
			valid = append(valid, d)
		}
	}
	contents, err := recovery.Contents(ctx, u.backend, valid)
	u.mutex.Lock()
	defer u.mutex.Unlock()
	maps.Copy(u.spared, contents)
	return err
}

func (u *unheld) spares(d digest.Digest) bool {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	return u.spared[d]
}

// wrote notes that a release mark is the prune's own.
func (u *unheld) wrote(mark string) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	u.records[mark] = nil
}
