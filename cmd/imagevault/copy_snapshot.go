package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/dustin/go-humanize/english"

	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/transfer"
)

// snapshotCopy is the snapshots of one run of copy.
type snapshotCopy struct {
	finished   []snapshots.Snapshot
	unfinished int
	// damage names the snapshots whose records cannot be read.
	damage error
	// everything is true if the whole store is copied. Only then does a snapshot that is incomplete or
	// damaged fail the run.
	everything bool
}

// planSnapshotCopy must come before the holds are listed, so that it finds no snapshot newer than they are.
func planSnapshotCopy(ctx context.Context, from *store.Store, everything bool) (plan snapshotCopy, err error) {
	plan.everything = everything
	if plan.finished, plan.damage = snapshots.List(ctx, from); plan.damage != nil && !store.Lacks(plan.damage) {
		return plan, plan.damage
	}
	plan.unfinished, err = snapshots.CountUnfinished(ctx, from)
	return plan, err
}

func (p snapshotCopy) run(ctx context.Context, copier *transfer.Copier, progress *log.Logger) (failures error) {
	leaveOut := func(err error) {
		if !p.everything && (errors.Is(err, transfer.ErrImagesNotCopied) || store.Lacks(err)) {
			progress.Print(err)
		} else {
			failures = errors.Join(failures, err)
		}
	}
	if p.unfinished > 0 {
		progress.Printf("left out %s", english.Plural(p.unfinished, "unfinished snapshot", ""))
	}
	if p.damage != nil {
		leaveOut(fmt.Errorf("left out the snapshots that cannot be read: %w", p.damage))
	}
	for _, snapshot := range p.finished {
		missingArchives, err := copier.CopySnapshot(ctx, snapshot)
		name := fmt.Sprintf("snapshot %s (%s)", snapshot.Name, snapshot.Holder)
		switch {
		case err != nil && ctx.Err() != nil:
			return errors.Join(failures, errors.New("interrupted with snapshots left: run the command again to continue"))
		case err != nil:
			leaveOut(fmt.Errorf("left out %s: %w", name, err))
		case missingArchives > 0:
			progress.Printf("the target has %s, without %s that the source lacks", name, english.Plural(missingArchives, "archive", ""))
		default:
			progress.Printf("the target has %s", name)
		}
	}
	return failures
}
