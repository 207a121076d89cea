package store

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
)

// snapshotHolderPrefix starts the name of every holder that is a snapshot.
const snapshotHolderPrefix = "snapshot/"

// maxWriteDelay is how far a hold's time may be from its object's, for the hold to count as an original.
const maxWriteDelay = time.Minute

// NewSnapshotIndex is NewHoldIndex for taking the snapshot that has the given holder, of a cluster that has the other.
// Every snapshot adds a hold to each image, so this index avoids listing and reading the holds of earlier ones.
func (s *Store) NewSnapshotIndex(holder, cluster string) *HoldIndex {
	return &HoldIndex{store: s, snapshot: holder, cluster: cluster}
}

// findByOneHold finds an image without listing its repository's holds. That works if the cluster's own hold keeps all
// that the repository has of the image, as it nearly always does.
func (x *HoldIndex) findByOneHold(ctx context.Context, ref imageref.Ref) (_ Image, found bool, _ error) {
	links, err := x.links(ctx, ref)
	if err != nil {
		return Image{}, false, err
	}
	hold, err := x.oneHold(ctx, ref, links)
	if err != nil || hold.Digest == "" {
		return Image{}, false, err
	}
	image, err := lookup{x.store, ref}.imageOf(ctx, hold)
	if err != nil {
		return Image{}, false, ignoreDamage(err)
	}
	return image, !links.exceeds(hold, image), nil
}

// oneHold returns the hold that a tag resolves to, or one of the cluster's holds on a digest, or else the zero Hold.
func (x *HoldIndex) oneHold(ctx context.Context, ref imageref.Ref, links *linkListing) (Hold, error) {
	if ref.Digest == "" {
		holds, err := x.store.HoldsOn(ctx, ref)
		if len(holds) == 0 {
			return Hold{}, err
		}
		return mergeAttachments(withDigest(holds, holds[0].Digest)), nil
	}
	var names []imageref.Ref
	for _, tag := range links.tags[ref.Digest] {
		names = append(names, layout.WithTag(ref, tag))
	}
	for _, name := range append(names, ref) {
		if hold, err := x.store.Held(ctx, name, ref.Digest, x.cluster); err != nil || hold.Digest != "" {
			return hold, err
		}
	}
	return Hold{}, nil
}

// isTaggedByLinks is IsTagged for a snapshot. It reads only the holds of the tags that have had the digest.
func (x *HoldIndex) isTaggedByLinks(ctx context.Context, ref imageref.Ref) (bool, error) {
	links, err := x.links(ctx, ref)
	if err != nil {
		return false, err
	}
	for _, tag := range links.tags[ref.Digest] {
		if holds, err := x.store.HoldsOn(ctx, layout.WithTag(ref, tag)); err != nil || len(withDigest(holds, ref.Digest)) > 0 {
			return err == nil, err
		}
	}
	return false, nil
}

// sinceLastSnapshot returns the readable holds on ref's digest, without those that the last snapshot's
// stands for: each snapshot keeps all that the holds before it kept. It stands for none if it is damaged, or was
// written by a copy or a recovery.
func (x *HoldIndex) sinceLastSnapshot(ctx context.Context, ref imageref.Ref) ([]Hold, error) {
	listing, err := x.listing(ctx, ref)
	if err != nil {
		return nil, err
	}
	listed := listing.named(ref)
	// The snapshot's own hold is about to be replaced, so it is read even if it is newer than the listing.
	own := layout.Hold(ref, ref.Digest, x.snapshot)
	isOther := func(hold listedHold) bool { return hold.key != own }
	isEarlier := func(hold listedHold) bool {
		return isOther(hold) && strings.HasPrefix(hold.holder, snapshotHolderPrefix)
	}
	var known []Hold
	wanted := isOther
	if i := slices.IndexFunc(listed, isEarlier); i >= 0 {
		last, err := readHold(ctx, x.store.backend, listed[i].key)
		if ignoreDamage(err) != nil {
			return nil, err
		}
		if err == nil && listed[i].written.Sub(last.Time).Abs() <= maxWriteDelay {
			known = []Hold{last}
			wanted = func(hold listedHold) bool { return isOther(hold) && !isEarlier(hold) }
		}
	}
	holds, err := readHoldsAt(ctx, x.store.backend, append(keysOf(listed, wanted), own))
	return append(holds, known...), err
}
