// Package objects has the reads and writes that the store's packages share: of small objects such as
// links and records, many at a time.
package objects

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
)

// Concurrency is how many requests one operation has in flight.
const Concurrency = 8

// maxReads is how often Read starts on an object whose stream cannot be resumed.
const maxReads = 8

// Parallel calls call for each i in [0, n), Concurrency at a time, and stops at the first error.
func Parallel(ctx context.Context, n int, call func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(Concurrency)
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

// Read returns the content of a small object. It stops just past the size limit of a manifest, the
// largest thing that is read whole.
func Read(ctx context.Context, b backend.Backend, key string) ([]byte, error) {
	for attempt := 1; ; attempt++ {
		if data, err := readOnce(ctx, b, key); attempt == maxReads || !errors.Is(err, backend.ErrChanged) {
			return data, err
		}
	}
}

func readOnce(ctx context.Context, b backend.Backend, key string) ([]byte, error) {
	body, err := b.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(io.LimitReader(body, manifest.MaxBytes+1))
}

// Equal reports whether an object exists and has the given content.
func Equal(ctx context.Context, b backend.Backend, key string, want []byte) (bool, error) {
	got, err := Read(ctx, b, key)
	if errors.Is(err, backend.ErrNotFound) {
		return false, nil
	}
	return err == nil && bytes.Equal(got, want), err
}

// Sizes returns the size of each of the keys that exists.
func Sizes(ctx context.Context, b backend.Backend, keys []string) (map[string]int64, error) {
	var mutex sync.Mutex
	sizes := map[string]int64{}
	err := Parallel(ctx, len(keys), func(ctx context.Context, i int) error {
		size, err := b.Size(ctx, keys[i])
		if errors.Is(err, backend.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		mutex.Lock()
		defer mutex.Unlock()
		sizes[keys[i]] = size
		return nil
	})
	return sizes, err
}

// Any reports whether there is a key below prefix.
func Any(ctx context.Context, b backend.Backend, prefix string) (bool, error) {
	for _, err := range b.List(ctx, prefix) {
		return err == nil, err
	}
	return false, nil
}

// Keys lists the keys below prefix for which match is true. A nil match accepts all.
func Keys(ctx context.Context, b backend.Backend, prefix string, match func(key string) bool) ([]string, error) {
	var keys []string
	for key, err := range b.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		if match == nil || match(key) {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// Delete deletes the keys.
func Delete(ctx context.Context, b backend.Backend, keys []string) error {
	return Parallel(ctx, len(keys), func(ctx context.Context, i int) error { return b.Delete(ctx, keys[i]) })
}

// Encode returns a record as it is stored: one line of JSON.
func Encode(record any) ([]byte, error) {
	data, err := json.Marshal(record)
	return append(data, '\n'), err
}

// PutJSON encodes and writes a record.
func PutJSON(ctx context.Context, b backend.Backend, key string, record any) error {
	data, err := Encode(record)
	if err != nil {
		return err
	}
	return b.Put(ctx, key, data)
}

// Entry is a small object that is to be written.
type Entry struct {
	Key  string
	Data []byte
}

// Link returns the entry of a link, whose content is the digest that it points to.
func Link(key string, d digest.Digest) Entry { return Entry{key, []byte(d)} }

// TagLinks returns the entries that point ref's tag at d, in the order of writing.
func TagLinks(ref imageref.Ref, d digest.Digest) []Entry {
	return []Entry{Link(layout.TagHistoryLink(ref, d), d), Link(layout.TagLink(ref), d)}
}

// Ensure writes entries in order with put, starting at the first that b does not have already. Skipping
// the earlier ones keeps repeated exports from piling up versions in a versioned bucket.
func Ensure(ctx context.Context, b backend.Backend, put PutFunc, entries ...Entry) error {
	for ; len(entries) > 0; entries = entries[1:] {
		if same, err := Equal(ctx, b, entries[0].Key, entries[0].Data); err != nil {
			return err
		} else if !same {
			break
		}
	}
	return PutInOrder(ctx, put, entries...)
}

// PutFunc writes an object.
type PutFunc func(ctx context.Context, key string, data []byte) error

// PutInOrder writes each entry once the one before it is written.
func PutInOrder(ctx context.Context, put PutFunc, entries ...Entry) error {
	for _, entry := range entries {
		if err := put(ctx, entry.Key, entry.Data); err != nil {
			return err
		}
	}
	return nil
}

// IgnoreFull drops the error of a full store. A deletion must go ahead even if its mark cannot be
// written, since deleting is the only way to make room.
func IgnoreFull(err error) error {
	if fault.ReasonOf(err) == backend.Full {
		return nil
	}
	return err
}
