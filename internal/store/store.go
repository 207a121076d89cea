// Package store keeps images in a bucket or a directory, laid out so that a stock registry can serve
// them. docs/store-format.md describes the format.
package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"sync"

	"github.com/imagevault/imagevault/internal/fault"
)

// Format changes when an older program would misread or harm the store.
const Format = 1

const probeText = "imagevault can write here\n"

// Store is safe for concurrent use, also by several processes.
type Store struct {
	backend Backend
	id      string
	buffers *buffers
	marks   marks
	writers writers
	// origins has the keys of those that this process recorded. They stay true whatever is deleted.
	origins sync.Map
}

type identity struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
}

// Open opens an existing store and writes nothing. Where there is none, the reason is NotAStore.
func Open(ctx context.Context, backend Backend) (*Store, error) {
	data, err := read(ctx, backend, identityKey)
	if errors.Is(err, ErrNotFound) {
		return nil, failure(NotAStore, "there is no store at %s: check the location, or export an image to create one", backend)
	} else if err != nil {
		return nil, err
	}
	var found identity
	err = json.Unmarshal(data, &found)
	if found.Format > Format {
		return nil, failure(NewerFormat, "the store at %s has format %d and this program knows format %d: upgrade imagevault",
			backend, found.Format, Format)
	}
	if err != nil || found.Format < 1 || found.ID == "" {
		return nil, failure(Damaged, "%s/%s is damaged: run imagevault recover to write a new one", backend, identityKey)
	}
	return &Store{backend: backend, id: found.ID, buffers: newBuffers()}, nil
}

// OpenOrCreate opens a store, creating it if there is none. When two first writers race, the later
// identity wins. That is harmless, since nothing else in the store depends on it.
func OpenOrCreate(ctx context.Context, backend Backend) (*Store, error) {
	if s, err := Open(ctx, backend); fault.ReasonOf(err) != NotAStore {
		return s, err
	}
	used, ours, err := inspectLocation(ctx, backend)
	if err != nil {
		return nil, err
	}
	// Another writer may have created the store, and begun to fill it, since the first look.
	if s, err := Open(ctx, backend); fault.ReasonOf(err) != NotAStore {
		return s, err
	}
	if used && !ours {
		return nil, failure(ForeignRegistry, "%s already holds a registry that imagevault did not write: choose an empty prefix or directory; %s", backend, adoption)
	}
	return writeIdentity(ctx, backend)
}

func writeIdentity(ctx context.Context, backend Backend) (*Store, error) {
	if err := putJSON(ctx, backend, identityKey, identity{Format, rand.Text()}); err != nil {
		return nil, err
	}
	return Open(ctx, backend)
}

// ID tells this store from any other, and from what was at its place before that was emptied.
func (s *Store) ID() string { return s.id }

// Probe proves that the store can be written, read and listed. Every probe writes the same bytes
// to the same key, so probes can overlap and nothing needs deleting.
func (s *Store) Probe(ctx context.Context) error {
	want := []byte(probeText)
	if err := s.backend.Put(ctx, probeKey, want); err != nil {
		return err
	}
	got, err := read(ctx, s.backend, probeKey)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	if !bytes.Equal(got, want) {
		return failure(UnexpectedFailure, "%s did not return what was just written to it: check for a cache or proxy in between", s.backend)
	}
	_, err = hasKeys(ctx, s.backend, probeKey+"/") // an empty listing needs the same right and costs least
	return err
}
