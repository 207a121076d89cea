// Package prune deletes from a store whatever no hold reaches. It first makes a plan, the Garbage, which
// also serves a dry run, and then carries it out in short turns, each under a lease that keeps writers away.
package prune

import (
	"context"
	"slices"
	"strings"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/lease"
	"github.com/imagevault/imagevault/internal/store/recovery"
)

// HoldsLost is the reason for refusing a prune that would delete images which nobody released.
const HoldsLost fault.Reason = "HoldsLost"

// Run prunes a store and returns what it deleted. It waits for running writers, and new ones wait for one turn.
// It may be interrupted at any point and run again. If the plan has a Refusal, it deletes nothing and
// returns that.
func Run(ctx context.Context, s *store.Store) (*Garbage, error) {
	return run(ctx, s, (*Garbage).Refusal, nil)
}

// Force is like Run, but ignores a Refusal.
func Force(ctx context.Context, s *store.Store) (*Garbage, error) {
	return run(ctx, s, func(*Garbage) error { return nil }, nil)
}

// Plan returns what Run would delete if the given holds were released first. It writes nothing and takes
// no lease, so what a running export has written so far counts as garbage too.
func Plan(ctx context.Context, s *store.Store, released ...store.Hold) (*Garbage, error) {
	return findGarbage(ctx, s, released, nil)
}

func run(ctx context.Context, s *store.Store, approve func(*Garbage) error, unwritten []string) (*Garbage, error) {
	turns := lease.NewTurns(s.Backend())
	for again := false; ; again = true {
		unheld, err := watchUnheld(ctx, s.Backend())
		if err != nil {
			return nil, err
		}
		plan, err := findGarbage(ctx, s, nil, unwritten)
		if err != nil {
			return nil, err
		}
		refusal := approve(plan)
		if refusal == nil {
			return sweep(ctx, plan, unheld, turns)
		} else if again {
			return nil, refusal
		}
		// An earlier version's export writes no commit notice, so its image looks lost until it has ended.
		if err := turns.Take(ctx, func(lease.Turn) error { return plan.reachable.update(ctx) }); err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(plan.Lost, plan.nowHeld) {
			return nil, refusal
		}
	}
}

// Garbage is what no hold reaches: the plan of a prune, or the part of it that was carried out.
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
	objects   [layout.NumKinds][]backend.Object
	reachable *reachable
	audit     *recovery.Audit
	// repaired has the second object of each damage mark that has one.
	repaired map[string]bool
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
	for _, link := range g.objects[layout.KindManifestLink] {
		unlinked[link.Key] = true
	}
	return unlinked
}

// count adds an object to the fields that users see.
func (g *Garbage) count(key layout.Key, object backend.Object) {
	switch key.Kind {
	case layout.KindTagLink:
		g.Tags = append(g.Tags, key.Repository+":"+key.Tag)
	case layout.KindManifestLink:
		g.Manifests = append(g.Manifests, key.Repository+"@"+key.Digest.String())
	case layout.KindBlob:
		g.Blobs++
		g.Bytes += object.Size
	}
}

func (g *Garbage) nowHeld(image recovery.LostImage) bool { return g.reachable.has(image.Mark()) }

func (g *Garbage) isRepaired(found string) bool {
	return g.repaired[strings.TrimSuffix(found, layout.FoundSuffix)+layout.RepairedSuffix]
}
