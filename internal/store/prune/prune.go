// Package prune deletes from a store whatever no hold reaches. It first makes a plan, the Garbage, which
// also serves a dry run, and then carries it out under a lease that keeps writers away.
package prune

import (
	"context"
	"slices"
	"time"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
	"github.com/imagevault/imagevault/internal/store/internal/scan"
	"github.com/imagevault/imagevault/internal/store/lease"
	"github.com/imagevault/imagevault/internal/store/recovery"
)

// HoldsLost is the reason for refusing a prune that would delete images which nobody released.
const HoldsLost fault.Reason = "HoldsLost"

// Run prunes a store and returns what it deleted. It waits for running writers, and new ones wait for it.
// It may be interrupted at any point and run again. If the plan has a Refusal, it deletes nothing and
// returns that.
func Run(ctx context.Context, s *store.Store) (*Garbage, error) {
	return run(ctx, s, (*Garbage).Refusal)
}

// Force is like Run, but ignores a Refusal.
func Force(ctx context.Context, s *store.Store) (*Garbage, error) {
	return run(ctx, s, func(*Garbage) error { return nil })
}

// Plan returns what Run would delete if the given holds were released first. It writes nothing and takes
// no lease, so what a running export has written so far counts as garbage too.
func Plan(ctx context.Context, s *store.Store, released ...store.Hold) (*Garbage, error) {
	return findGarbage(ctx, s, time.Now(), released)
}

func run(ctx context.Context, s *store.Store, approve func(*Garbage) error) (*Garbage, error) {
	l, now, err := lease.ForPrune(ctx, s.Backend())
	if err != nil {
		return nil, err
	}
	defer l.End(ctx)
	garbage, err := findGarbage(ctx, s, now, nil)
	if err != nil {
		return nil, err
	}
	if err := approve(garbage); err != nil {
		return nil, err
	}
	if err := garbage.sweep(ctx, l); err != nil {
		return nil, err
	}
	return garbage, garbage.UploadsError
}

// Garbage is the plan of a prune: everything that no hold reaches.
type Garbage struct {
	// Manifests and Tags are unlinked from their repositories. They are references with stored names.
	Manifests, Tags []string
	// Moved are the tags that fall back to their newest held digest, each with that digest.
	Moved []imageref.Ref
	// Blobs counts layers, configs and manifests.
	Blobs   int
	Uploads []backend.Unfinished
	// UploadsError is set if Uploads may be incomplete. It does not stop the rest of the prune.
	UploadsError error
	// Bytes is the size of the blobs and uploads.
	Bytes int64
	// Lost are the images in the garbage that have no record of a release.
	Lost []recovery.LostImage
	// Listed are the images that are deleted, wholly or in part, although a snapshot lists them and did
	// not release them.
	Listed []recovery.LostSnapshotHold

	backend   backend.Backend
	keys      [layout.NumKinds][]string
	reachable *reachable
	audit     *recovery.Audit
	// lostBytes is the size of the blobs that only lost images need, and heldBytes of those that stay.
	lostBytes, heldBytes int64
}

// Refusal returns an error of the reason HoldsLost if the garbage looks like the result of an accident:
// the lost images outweigh the held ones in number or in bytes, or a snapshot would lose an image.
// Released images count on neither side.
func (g *Garbage) Refusal() error {
	const advice = "run imagevault verify to list them, and then imagevault recover to keep them or imagevault prune --force to delete them"
	switch {
	case len(g.Lost) > g.audit.HeldImages || g.lostBytes > g.heldBytes:
		return backend.Errorf(HoldsLost, "refusing to prune, since most of %s has no hold although no release is recorded (%d of %d images, such as %s): %s; %s",
			g.backend, len(g.Lost), len(g.Lost)+g.audit.HeldImages, g.Lost[0], advice, recovery.HarmlessLossHint)
	case len(g.Listed) > 0:
		return backend.Errorf(HoldsLost, "refusing to prune, since snapshots in %s have lost their holds on images that would be deleted (%d, such as %s of %s): %s; %s",
			g.backend, len(g.Listed), g.Listed[0].Reference, g.Listed[0].SnapshotName(), advice, recovery.HarmlessSnapshotLossHint)
	}
	return nil
}

// unlinked returns the keys of the manifest links that the prune deletes.
func (g *Garbage) unlinked() map[string]bool {
	unlinked := map[string]bool{}
	for _, key := range g.keys[layout.KindManifestLink] {
		unlinked[key] = true
	}
	return unlinked
}

// sweep carries out the plan. It deletes links before their targets, so that an interruption leaves
// nothing dangling.
func (g *Garbage) sweep(ctx context.Context, l *lease.Lease) error {
	// Mark the manifests as released first. Otherwise, after an interruption, a platform whose index is
	// gone would look like an image that has lost its hold.
	marks := g.audit.MissingMarks(g.unlinked())
	err := objects.Parallel(ctx, len(marks), func(ctx context.Context, i int) error { return putReleaseMark(ctx, l, marks[i]) })
	if err != nil {
		return err
	}
	for _, tag := range g.Moved {
		if err := l.Ensure(ctx, objects.TagLinks(tag, tag.Digest)...); err != nil {
			return err
		}
	}
	for _, keys := range g.keys {
		if err := l.Delete(ctx, keys); err != nil {
			return err
		}
	}
	if err := g.deleteReleaseMarks(ctx, l, marks); err != nil {
		return err
	}
	return objects.Parallel(ctx, len(g.Uploads), func(ctx context.Context, i int) error { return l.Do(ctx, g.Uploads[i].Discard) })
}

// deleteReleaseMarks deletes the marks that the audit found and those that the sweep added, since the
// links that they explained are gone. A release takes no lease, so it may have marked an image that this
// prune still saw as held and kept. Such a mark is written again.
func (g *Garbage) deleteReleaseMarks(ctx context.Context, l *lease.Lease, added []string) error {
	marks := slices.Compact(slices.Sorted(slices.Values(slices.Concat(g.audit.Marks, added))))
	if err := l.Delete(ctx, marks); err != nil {
		return err
	}
	ofKept := slices.DeleteFunc(marks, func(mark string) bool { return !g.reachable.has(mark) })
	return scan.EachUnheld(ctx, g.backend, ofKept, nil, func(ctx context.Context, mark string) error { return putReleaseMark(ctx, l, mark) })
}

func putReleaseMark(ctx context.Context, l *lease.Lease, mark string) error {
	return objects.IgnoreFull(l.Put(ctx, mark, nil))
}
