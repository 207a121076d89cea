package prune

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
)

// reachable is the set of keys that the holds keep, with the release marks of the held images. It only grows:
// what a hold kept at any time during a prune is left to the next.
type reachable struct {
	store *store.Store
	// skipped has the keys of the holds that count as released.
	skipped map[string]bool
	// holds has the state in which each hold of the last listing was read.
	holds map[string]state

	mutex sync.Mutex
	seed  maphash.Seed
	// hashes stand for keys, to save memory. A collision only keeps some garbage until the next prune.
	hashes map[uint64]struct{}
	// tags maps each tag's key to the digests that holds gave it.
	tags map[string][]heldTag
}

type heldTag struct {
	// ref has both the tag and its digest.
	ref  imageref.Ref
	time time.Time
	hold string
}

// state is what a listing shows of an object's content.
type state struct {
	size, modified int64
	version        string
}

func stateOf(object backend.Object) state {
	return state{object.Size, object.Modified.UnixNano(), object.Version}
}

func newReachable(s *store.Store, released []store.Hold) *reachable {
	r := &reachable{store: s, skipped: map[string]bool{}, seed: maphash.MakeSeed(), hashes: map[uint64]struct{}{}, tags: map[string][]heldTag{}}
	for _, hold := range released {
		r.skipped[hold.Key()] = true
	}
	return r
}

// update lists the holds, and adds those that are new or have changed. It fails unless it can read them and
// all of their manifests. Blobs are shared by the whole store, so a damaged hold might reach any of them.
func (r *reachable) update(ctx context.Context) error {
	listed := make(map[string]state, len(r.holds))
	var changed []string
	for object, err := range r.store.Backend().Scan(ctx, layout.HoldsPrefix) {
		if err != nil {
			return err
		}
		if known, read := r.holds[object.Key]; read && known == stateOf(object) && known.version != "" {
			listed[object.Key] = known
		} else if _, _, isHold := layout.ParseHold(object.Key); isHold && !r.skipped[object.Key] {
			listed[object.Key] = stateOf(object)
			changed = append(changed, object.Key)
		}
	}
	holds, err := store.ReadRecords(ctx, changed, r.store.HoldAt)
	if store.Lacks(err) {
		if _, named := r.store.Holds(ctx); store.Lacks(named) { // this error names the images
			err = named
		}
		return backend.Errorf(store.Damaged, "nothing can be pruned while a hold is damaged: %w", err)
	} else if err != nil {
		return err
	}
	// Holds that keep the same manifests, as those of repeated snapshots do, share one reading of them.
	alike := map[string][]store.Hold{}
	for _, hold := range holds {
		shape := fmt.Sprint(hold.Reference.Repository(), " ", hold.Digest, hold.Omitted, hold.Attachments)
		alike[shape] = append(alike[shape], hold)
	}
	groups := slices.Collect(maps.Values(alike))
	err = objects.Parallel(ctx, len(groups), func(ctx context.Context, i int) (err error) {
		groups[i], err = r.addHolds(ctx, groups[i])
		return err
	})
	if err != nil {
		return err
	}
	// A hold that was deleted before it could be read counts as unread, in case it is written again.
	unread := map[string]bool{}
	for _, key := range changed {
		unread[key] = true
	}
	for _, group := range groups {
		for _, hold := range group {
			delete(unread, hold.Key())
		}
	}
	maps.DeleteFunc(listed, func(key string, _ state) bool { return unread[key] })
	r.holds = listed
	return nil
}

// addHolds adds holds that keep the same manifests, and returns them. It leaves out those that have been
// released and pruned by someone else since they were read.
func (r *reachable) addHolds(ctx context.Context, holds []store.Hold) ([]store.Hold, error) {
	contents, err := r.store.Reach(ctx, holds[0])
	for ; store.Lacks(err); holds = holds[1:] {
		if len(holds) == 0 {
			return nil, nil
		}
		hold := holds[0]
		if _, gone := r.store.Backend().Size(ctx, hold.Key()); errors.Is(gone, store.ErrNotFound) {
			continue
		}
		if contents, err = r.store.Reach(ctx, hold); store.Lacks(err) {
			return nil, backend.Errorf(store.Damaged, "nothing can be pruned until %s, held by %q, is exported again or forgotten: %w", hold.Reference, hold.Holder, err)
		}
		break
	}
	if err != nil {
		return nil, err
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, m := range contents.Manifests {
		r.add(layout.Blob(m.Digest))
		r.add(layout.ManifestLink(holds[0].Reference, m.Digest))
	}
	for _, blob := range contents.Blobs {
		r.add(layout.Blob(blob.Digest))
		r.add(layout.BlobLink(holds[0].Reference, blob.Digest))
	}
	for _, hold := range holds {
		r.addNames(hold)
	}
	return holds, nil
}

// addNames adds the release marks and tags of a hold, which need no manifest.
func (r *reachable) addNames(hold store.Hold) {
	for _, mark := range hold.ID().ReleaseMarks() {
		r.add(mark)
	}
	tags := map[string]digest.Digest{}
	for _, attachment := range slices.Backward(hold.Attachments) { // of several with one tag, the first has it
		if attachment.Tag != "" {
			tags[attachment.Tag] = attachment.Digest
		}
	}
	if hold.Reference.Digest == "" {
		tags[hold.Reference.Tag] = hold.Digest
	}
	for tag, d := range tags {
		tagged := imageref.Ref{Host: hold.Reference.Host, Path: hold.Reference.Path, Tag: tag, Digest: d}
		r.add(layout.TagHistoryLink(tagged, d))
		key := layout.TagLink(tagged)
		r.add(key)
		r.tags[key] = append(r.tags[key], heldTag{tagged, hold.Time, hold.Key()})
	}
}

// newest returns a tag with the digest that its newest hold gave it. Only the holds of the last listing
// count, since another prune may have deleted what the others kept.
func (r *reachable) newest(tagKey string) (tag imageref.Ref, held bool) {
	var newest heldTag
	for _, candidate := range r.tags[tagKey] {
		if _, listed := r.holds[candidate.hold]; listed && (!held || candidate.time.After(newest.time)) {
			newest, held = candidate, true
		}
	}
	return newest.ref, held
}

// holdsUnder reports whether d, the content of a tag's link, is held under that tag.
func (r *reachable) holdsUnder(tag imageref.Ref, d digest.Digest) bool {
	return d.Validate() == nil && r.has(layout.TagHistoryLink(tag, d))
}

func (r *reachable) add(key string) { r.hashes[maphash.String(r.seed, key)] = struct{}{} }

func (r *reachable) has(key string) bool {
	_, found := r.hashes[maphash.String(r.seed, key)]
	return found
}
