package store

import (
	"context"
	"maps"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/manifest"
)

// blobsOfLost returns the digests of the lost images' manifests and blobs.
func (a *holdAudit) blobsOfLost(ctx context.Context) (map[digest.Digest]bool, error) {
	var roots []digest.Digest
	for _, image := range a.lost {
		roots = append(roots, image.Digest)
	}
	manifests, blobs := map[digest.Digest]bool{}, map[digest.Digest]bool{}
	_, err := walkManifests(ctx, a.backend, roots, manifests, func(_ digest.Digest, m *manifest.Manifest) (children []digest.Digest) {
		for _, blob := range m.Blobs {
			blobs[blob.Digest] = true
		}
		for _, child := range m.Children {
			children = append(children, child.Digest)
		}
		return children
	})
	maps.Copy(blobs, manifests)
	return blobs, err
}

// Refusal is an error of the reason HoldsLost if the lost images outweigh the held ones, in number or
// in bytes, or if a snapshot would lose an image. What was released counts on neither side.
func (g *Garbage) Refusal() error {
	const advice = "run imagevault verify to list them, and then imagevault recover to keep them or imagevault prune --force to delete them"
	switch {
	case len(g.Lost) > g.audit.heldImages || g.lostBytes > g.heldBytes:
		return failure(HoldsLost, "refusing to prune, since most of %s has no hold although no release is recorded (%d of %d images, such as %s): %s; %s",
			g.audit.backend, len(g.Lost), len(g.Lost)+g.audit.heldImages, g.Lost[0], advice, HarmlessLoss)
	case len(g.Listed) > 0:
		return failure(HoldsLost, "refusing to prune, since snapshots in %s have lost their holds on images that would be deleted (%d, such as %s of %s): %s; %s",
			g.audit.backend, len(g.Listed), g.Listed[0].Reference, g.Listed[0].SnapshotName(), advice, HarmlessForSnapshot)
	}
	return nil
}

// unlinked has the keys of the links to manifests that the prune deletes.
func (g *Garbage) unlinked() map[string]bool {
	unlinked := map[string]bool{}
	for _, key := range g.keys[revisionKind] {
		unlinked[key] = true
	}
	return unlinked
}

// markGarbage marks as released what the prune is about to unlink. Otherwise, after an interruption,
// a platform whose index has gone would look like an image that has lost its hold. It returns the marks.
func (g *Garbage) markGarbage(ctx context.Context, l *lease) ([]string, error) {
	var marks []string
	for _, image := range g.Lost {
		marks = append(marks, image.mark())
	}
	unlinked := g.unlinked()
	for _, repository := range g.audit.repositories {
		for _, link := range repository.manifests {
			if mark := repository.id(link).manifestMark(); unlinked[link.key] && !g.audit.isReleased(mark, link) {
				marks = append(marks, mark)
			}
		}
	}
	slices.Sort(marks)
	marks = slices.Compact(marks)
	return marks, inParallel(ctx, len(marks), func(ctx context.Context, i int) error { return putReleaseMark(ctx, l, marks[i]) })
}

// clearMarks deletes the release marks, which have nothing left to explain. A release takes no lease,
// so it may have marked an image that this prune still found held. Such a mark is written again.
func (g *Garbage) clearMarks(ctx context.Context, l *lease, own []string) error {
	marks := slices.Compact(slices.Sorted(slices.Values(slices.Concat(g.audit.marks, own))))
	err := inParallel(ctx, len(marks), func(ctx context.Context, i int) error {
		return l.change(ctx, func(ctx context.Context) error { return l.backend.Delete(ctx, marks[i]) })
	})
	if err != nil {
		return err
	}
	wereHeld := slices.DeleteFunc(marks, func(mark string) bool { return !g.wasHeld(mark) })
	return eachUnheld(ctx, l.backend, wereHeld, nil, func(ctx context.Context, mark string) error { return putReleaseMark(ctx, l, mark) })
}

func putReleaseMark(ctx context.Context, l *lease, mark string) error {
	return unlessFull(l.change(ctx, func(ctx context.Context) error { return l.backend.Put(ctx, mark, nil) }))
}
