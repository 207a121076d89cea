package store

import (
	"context"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
)

// HoldIndex looks up holds during one run. Their keys start with the reference, so finding those on a digest
// takes a listing of the whole repository. The index lists each repository once, and does not see holds
// that are added later. It is safe for concurrent use.
type HoldIndex struct {
	store *Store
	// snapshot is the holder of the snapshot that is being taken, if any, and cluster that of its cluster.
	snapshot, cluster string
	// listings, linkListings and parents are by repository, and times by the key of a hold.
	listings     memo[*holdListing]
	linkListings memo[*linkListing]
	parents      memo[*parentSearch]
	times        memo[time.Time]
	// manifests is by Hold.Scope.
	manifests memo[map[digest.Digest]bool]
}

// NewHoldIndex returns an index that has listed nothing yet.
func (s *Store) NewHoldIndex() *HoldIndex { return &HoldIndex{store: s} }

// Store returns the store that x is about.
func (x *HoldIndex) Store() *Store { return x.store }

// listedHold is what a listing shows of a hold. The holder is empty if its name is too long for a key.
type listedHold struct {
	layout.ImageID
	key, holder string
	written     time.Time
}

// holdListing has the holds of one repository, the last written first.
type holdListing struct {
	byDigest    map[digest.Digest][]listedHold
	byReference map[string][]listedHold
}

func (x *HoldIndex) listing(ctx context.Context, ref imageref.Ref) (*holdListing, error) {
	return x.listings.get(ref.Repository(), func() (*holdListing, error) {
		var all []listedHold
		for object, err := range x.store.backend.Scan(ctx, repositoryHoldsPrefix(ref)) {
			if err != nil {
				return nil, err
			}
			if id, holder, isHold := layout.ParseHold(object.Key); isHold {
				all = append(all, listedHold{id, object.Key, holder, object.Modified})
			}
		}
		slices.SortStableFunc(all, func(a, b listedHold) int { return b.written.Compare(a.written) })
		listing := &holdListing{map[digest.Digest][]listedHold{}, map[string][]listedHold{}}
		for _, hold := range all {
			listing.byDigest[hold.Digest] = append(listing.byDigest[hold.Digest], hold)
			listing.byReference[hold.ReferenceHash] = append(listing.byReference[hold.ReferenceHash], hold)
		}
		return listing, nil
	})
}

// named returns the holds on a tag or, if ref has a digest, those on that digest under any reference.
func (l *holdListing) named(ref imageref.Ref) []listedHold {
	if ref.Digest != "" {
		return l.byDigest[ref.Digest]
	}
	return l.byReference[layout.Hash(ref.String())]
}

// keysOf returns the keys of the holds for which match is true. A nil match accepts all.
func keysOf(holds []listedHold, match func(listedHold) bool) (keys []string) {
	for _, hold := range holds {
		if match == nil || match(hold) {
			keys = append(keys, hold.key)
		}
	}
	slices.Sort(keys)
	return keys
}

// read returns the readable holds that ref names and match accepts, in the order of Store.Holds.
func (x *HoldIndex) read(ctx context.Context, ref imageref.Ref, match func(listedHold) bool) ([]Hold, error) {
	listing, err := x.listing(ctx, ref)
	if err != nil {
		return nil, err
	}
	return readHoldsAt(ctx, x.store.backend, keysOf(listing.named(ref), match))
}

// Named is like Store.Holds, but only for the holds on a tag or, if ref has a digest, for those on that
// digest under any reference.
func (x *HoldIndex) Named(ctx context.Context, ref imageref.Ref) (holds []Hold, err error) {
	if ref.Digest == "" {
		holds, err = readHolds(ctx, x.store.backend, layout.ReferenceHoldsPrefix(ref))
	} else {
		holds, err = x.read(ctx, ref, nil)
	}
	return holds, identifyDamagedHolds(ctx, x.store.backend, layout.ManifestsPrefix(ref), err)
}

// HeldBy is like Named for one holder, and skips damaged holds.
func (x *HoldIndex) HeldBy(ctx context.Context, ref imageref.Ref, holder string) ([]Hold, error) {
	holds, err := x.read(ctx, ref, heldBy(holder))
	return holds, ignoreDamage(err)
}

func heldBy(holder string) func(listedHold) bool {
	own := layout.HeldBy(holder)
	return func(hold listedHold) bool { return own(hold.key) }
}

// IsTagged reports whether ref's digest has a readable hold under a tag alone.
func (x *HoldIndex) IsTagged(ctx context.Context, ref imageref.Ref) (bool, error) {
	if x.snapshot != "" {
		return x.isTaggedByLinks(ctx, ref)
	}
	byDigest := layout.Hash(ref.At(ref.Digest).String())
	holds, err := x.read(ctx, ref, func(hold listedHold) bool { return hold.ReferenceHash != byDigest })
	return slices.ContainsFunc(holds, func(hold Hold) bool { return hold.Reference.Digest == "" }), ignoreDamage(err)
}

// IsSuperseded reports whether a hold's holder has a newer, readable hold on the same reference.
func (x *HoldIndex) IsSuperseded(ctx context.Context, hold Hold) (bool, error) {
	listing, err := x.listing(ctx, hold.Reference)
	if err != nil {
		return false, err
	}
	own := heldBy(hold.Holder)
	// The first is nearly always the newest. Only its content proves that, since a copy writes in any order.
	for _, other := range listing.byReference[hold.ID().ReferenceHash] {
		if other.Digest == hold.Digest || !own(other) {
			continue
		}
		exported, err := x.times.get(other.key, func() (time.Time, error) {
			found, err := readHold(ctx, x.store.backend, other.key)
			return found.Time, ignoreDamage(err)
		})
		if err != nil || exported.After(hold.Time) {
			return err == nil, err
		}
	}
	return false, nil
}

func ignoreDamage(err error) error {
	if Lacks(err) {
		return nil
	}
	return err
}
