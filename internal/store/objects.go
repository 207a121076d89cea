package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/internal/manifest"
)

// parallelCalls is how many small objects one operation reads or writes at a time.
const parallelCalls = 8

// entry is a small object that is to be written.
type entry struct {
	key  string
	data []byte
}

// ensure writes entries in order, beginning with the first that the store lacks. Skipping the others
// keeps a repeated export from piling up versions in a bucket that keeps them.
func (s *Store) ensure(ctx context.Context, entries ...entry) error {
	for ; len(entries) > 0; entries = entries[1:] {
		if same, err := s.contains(ctx, entries[0].key, entries[0].data); err != nil {
			return err
		} else if !same {
			break
		}
	}
	for _, e := range entries {
		if err := s.put(ctx, e.key, e.data); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) contains(ctx context.Context, key string, want []byte) (bool, error) {
	got, err := read(ctx, s.backend, key)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil && bytes.Equal(got, want), err
}

// read gets a small object. Nothing that is read whole is larger than a manifest.
func read(ctx context.Context, backend Backend, key string) ([]byte, error) {
	body, err := backend.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(io.LimitReader(body, manifest.MaxBytes+1))
}

func encode(value any) ([]byte, error) {
	data, err := json.Marshal(value)
	return append(data, '\n'), err
}

func putJSON(ctx context.Context, backend Backend, key string, value any) error {
	data, err := encode(value)
	if err != nil {
		return err
	}
	return backend.Put(ctx, key, data)
}

func hasKeys(ctx context.Context, backend Backend, prefix string) (bool, error) {
	for _, err := range backend.List(ctx, prefix) {
		return err == nil, err
	}
	return false, nil
}

// readEach reads a record from each key, and leaves out those that have been deleted meanwhile. If some
// are damaged, it returns the others together with an error of the reason Damaged.
func readEach[T any](ctx context.Context, keys []string, readOne func(context.Context, string) (T, error)) (sound []T, _ error) {
	records, lacks := make([]T, len(keys)), make([]error, len(keys))
	err := inParallel(ctx, len(keys), func(ctx context.Context, i int) (err error) {
		if records[i], err = readOne(ctx, keys[i]); Lacks(err) {
			lacks[i], err = err, nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for i, record := range records {
		if lacks[i] == nil {
			sound = append(sound, record)
		}
	}
	return sound, errors.Join(slices.DeleteFunc(lacks, func(err error) bool { return errors.Is(err, ErrNotFound) })...)
}

func anyKey(string) bool { return true }

func (s *Store) keysWhere(ctx context.Context, prefix string, wanted func(key string) bool) (keys []string, _ error) {
	for key, err := range s.backend.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		if wanted(key) {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func (s *Store) deleteWhere(ctx context.Context, prefix string, wanted func(key string) bool) error {
	keys, err := s.keysWhere(ctx, prefix, wanted)
	if err != nil {
		return err
	}
	return inParallel(ctx, len(keys), func(ctx context.Context, i int) error { return s.backend.Delete(ctx, keys[i]) })
}

// inParallel makes n calls, a few at a time, and stops at the first error.
func inParallel(ctx context.Context, n int, call func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelCalls)
	for i := range n {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return call(ctx, i)
		})
	}
	return group.Wait()
}
