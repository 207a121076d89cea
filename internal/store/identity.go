package store

import (
	"context"

	"github.com/imagevault/imagevault/internal/fault"
)

// adoption is left to the user, since a prune would delete what has no hold in a stranger's registry.
const adoption = "if you know that this was an imagevault store, create an empty " + identityKey + " in it and run imagevault recover"

// OpenForReading is Open that also accepts a store whose store.json is missing or damaged. Such a
// store has no ID and refuses every change, because nothing says which format it has.
func OpenForReading(ctx context.Context, backend Backend) (*Store, error) {
	s, err := Open(ctx, backend)
	state := "damaged"
	switch fault.ReasonOf(err) {
	case Damaged:
	case NotAStore:
		state = "missing"
		if used, ours, listErr := inspectLocation(ctx, backend); listErr != nil {
			return nil, listErr
		} else if !used {
			return nil, err
		} else if !ours {
			return nil, failure(NotAStore, "there is no store at %s, only a registry with none of imagevault's records: check the location; %s", backend, adoption)
		}
	default:
		return s, err
	}
	lost := failure(IdentityLost, "%s/%s is %s, so the store can only be read: run imagevault recover to write a new one", backend, identityKey, state)
	return &Store{backend: readOnly{backend, lost}, buffers: newBuffers()}, nil
}

// IdentityError is nil unless OpenForReading found store.json missing or damaged.
func (s *Store) IdentityError() error {
	if backend, lost := s.backend.(readOnly); lost {
		return backend.cause
	}
	return nil
}

// RecoverIdentity opens a store, and gives it a new store.json if it has lost its own. Unlike
// OpenOrCreate, it replaces a damaged one and creates no store.
func RecoverIdentity(ctx context.Context, backend Backend) (s *Store, replaced bool, err error) {
	if s, err = OpenForReading(ctx, backend); err != nil || s.IdentityError() == nil {
		return s, false, err
	}
	s, err = writeIdentity(ctx, backend)
	return s, err == nil, err
}

// inspectLocation reports whether a location has the keys of a registry and, if so, whether imagevault
// wrote them. Origins and leases prove that where the holds are gone too.
func inspectLocation(ctx context.Context, backend Backend) (used, ours bool, err error) {
	if used, err = hasKeys(ctx, backend, registryPrefix); err != nil || !used {
		return false, false, err
	}
	for _, prefix := range []string{holdsPrefix, originsPrefix, leasesPrefix} {
		if ours, err = hasKeys(ctx, backend, prefix); err != nil || ours {
			break
		}
	}
	return true, ours, err
}

// readOnly is a Backend that answers every change with its cause.
type readOnly struct {
	Backend
	cause error
}

func (r readOnly) Put(context.Context, string, []byte) error            { return r.cause }
func (r readOnly) Begin(context.Context, string, int64) (Upload, error) { return nil, r.cause }
func (r readOnly) Delete(context.Context, string) error                 { return r.cause }
