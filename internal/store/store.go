// Package store keeps container images in a back end, laid out so that a stock registry can serve them.
// docs/store-format.md describes the format.
//
// A Store reads images and releases holds. Adding an image takes a Writer, which Store.Write hands out
// under a lease. Pruning, verifying, snapshots and recovery are subpackages.
package store

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
	"github.com/imagevault/imagevault/internal/store/lease"
)

// Format is the version of the store's format. It changes when an older program would misread or
// damage the store.
const Format = 1

// Store is an open store. It is safe for concurrent use, and several processes may use one store.
type Store struct {
	backend backend.Backend
	id      string
	buffers *buffers
	damage  *DamageMarks
	writers *lease.Writers
	// origins caches the keys of the origins that this process has recorded. What an origin says stays
	// true even if a prune deletes the object.
	origins sync.Map
	recent  recentObjects
}

func newStore(b backend.Backend, id string) *Store {
	return &Store{
		backend: b, id: id, buffers: newBuffers(), damage: &DamageMarks{backend: b}, writers: lease.NewWriters(b),
		recent: recentObjects{times: map[seenObject]time.Time{}},
	}
}

// identity is the content of store.json.
type identity struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
}

// adoptionAdvice leaves it to the user to claim a registry that has none of imagevault's records. If it
// is someone else's, a prune would delete all of it.
const adoptionAdvice = "if you know that this was an imagevault store, create an empty " + layout.IdentityKey + " in it and run imagevault recover"

// Open opens an existing store and writes nothing. If there is none, the error's reason is NotAStore.
func Open(ctx context.Context, b backend.Backend) (*Store, error) {
	data, err := objects.Read(ctx, b, layout.IdentityKey)
	if errors.Is(err, ErrNotFound) {
		return nil, backend.Errorf(NotAStore, "there is no store at %s: check the location, or export an image to create one", b)
	} else if err != nil {
		return nil, err
	}
	var found identity
	err = json.Unmarshal(data, &found)
	if found.Format > Format {
		return nil, backend.Errorf(NewerFormat, "the store at %s has format %d and this program knows format %d: upgrade imagevault",
			b, found.Format, Format)
	}
	if err != nil || found.Format < 1 || found.ID == "" {
		return nil, backend.Errorf(Damaged, "%s/%s is damaged: run imagevault recover to write a new one", b, layout.IdentityKey)
	}
	return newStore(b, found.ID), nil
}

// OpenOrCreate opens a store, and creates it if there is none. If two processes create it at once, the
// later ID wins. That is harmless, because nothing else in the store depends on the ID.
func OpenOrCreate(ctx context.Context, b backend.Backend) (*Store, error) {
	if s, err := Open(ctx, b); fault.ReasonOf(err) != NotAStore {
		return s, err
	}
	hasRegistry, ours, err := inspectLocation(ctx, b)
	if err != nil {
		return nil, err
	}
	// Another writer may have created the store, and begun to fill it, since the first Open.
	if s, err := Open(ctx, b); fault.ReasonOf(err) != NotAStore {
		return s, err
	}
	if hasRegistry && !ours {
		return nil, backend.Errorf(ForeignRegistry, "%s already holds a registry that imagevault did not write: choose an empty prefix or directory; %s", b, adoptionAdvice)
	}
	return writeIdentity(ctx, b)
}

// OpenForReading is like Open, but also accepts a store whose store.json is missing or damaged. Such a
// store has no ID and rejects every change, because its format is unknown.
func OpenForReading(ctx context.Context, b backend.Backend) (*Store, error) {
	s, err := Open(ctx, b)
	var state string
	switch fault.ReasonOf(err) {
	case Damaged:
		state = "damaged"
	case NotAStore:
		state = "missing"
		if hasRegistry, ours, listErr := inspectLocation(ctx, b); listErr != nil {
			return nil, listErr
		} else if !hasRegistry {
			return nil, err
		} else if !ours {
			return nil, backend.Errorf(NotAStore, "there is no store at %s, only a registry with none of imagevault's records: check the location; %s", b, adoptionAdvice)
		}
	default:
		return s, err
	}
	lost := backend.Errorf(IdentityLost, "%s/%s is %s, so the store can only be read: run imagevault recover to write a new one", b, layout.IdentityKey, state)
	return newStore(readOnly{b, lost}, ""), nil
}

// RecoverIdentity opens a store, and writes a new store.json if the old one is missing or damaged.
// Unlike OpenOrCreate, it never creates a store in an empty location.
func RecoverIdentity(ctx context.Context, b backend.Backend) (s *Store, replaced bool, err error) {
	if s, err = OpenForReading(ctx, b); err != nil || s.IdentityError() == nil {
		return s, false, err
	}
	s, err = writeIdentity(ctx, b)
	return s, err == nil, err
}

func writeIdentity(ctx context.Context, b backend.Backend) (*Store, error) {
	if err := objects.PutJSON(ctx, b, layout.IdentityKey, identity{Format, rand.Text()}); err != nil {
		return nil, err
	}
	return Open(ctx, b)
}

// inspectLocation reports whether a location has the keys of a registry and, if so, whether imagevault
// wrote them. Any hold, origin or lease proves that it did.
func inspectLocation(ctx context.Context, b backend.Backend) (hasRegistry, ours bool, err error) {
	if hasRegistry, err = objects.Any(ctx, b, layout.RegistryPrefix); err != nil || !hasRegistry {
		return false, false, err
	}
	for _, prefix := range []string{layout.HoldsPrefix, layout.OriginsPrefix, layout.LeasesPrefix} {
		if ours, err = objects.Any(ctx, b, prefix); err != nil || ours {
			break
		}
	}
	return true, ours, err
}

// ID returns the store's random identity. It differs from that of any other store, including an
// earlier one at the same location.
func (s *Store) ID() string { return s.id }

// Backend gives the subpackages access to the store's objects. It rejects changes if IdentityError is set.
func (s *Store) Backend() backend.Backend { return s.backend }

// DamageMarks returns the record of which blobs have wrong bytes.
func (s *Store) DamageMarks() *DamageMarks { return s.damage }

// IdentityError is nil unless OpenForReading found store.json missing or damaged.
func (s *Store) IdentityError() error {
	if b, lost := s.backend.(readOnly); lost {
		return b.err
	}
	return nil
}

// readOnly is a back end on which every change fails with err.
type readOnly struct {
	backend.Backend
	err error
}

func (r readOnly) Put(context.Context, string, []byte) error                    { return r.err }
func (r readOnly) Delete(context.Context, string) error                         { return r.err }
func (r readOnly) Begin(context.Context, string, int64) (backend.Upload, error) { return nil, r.err }
