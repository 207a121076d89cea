package prune_test

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/store"
)

// memory is a bucket whose clock is far from its clients'.
type memory struct {
	mutex   sync.Mutex
	objects map[string]memoryObject
}

type memoryObject struct {
	data     []byte
	modified time.Time
}

const clockOffset = -3 * time.Hour

func newMemory() *memory { return &memory{objects: map[string]memoryObject{}} }

// client is a Backend on a memory. Each request goes through send, which decides when and whether it
// takes effect.
type client struct {
	backend.Backend // small blobs need no more than the methods below
	bucket          *memory
	send            func(ctx context.Context, request string, effect func()) error
}

func (m *memory) direct() *client {
	return &client{bucket: m, send: func(_ context.Context, _ string, effect func()) error { effect(); return nil }}
}

func (m *memory) clone() *memory {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return &memory{objects: maps.Clone(m.objects)}
}

func (c *client) call(ctx context.Context, request string, effect func(map[string]memoryObject)) error {
	return c.send(ctx, request, func() {
		c.bucket.mutex.Lock()
		defer c.bucket.mutex.Unlock()
		effect(c.bucket.objects)
	})
}

func (c *client) object(ctx context.Context, key string) (memoryObject, error) {
	var object memoryObject
	var found bool
	if err := c.call(ctx, "get "+key, func(objects map[string]memoryObject) { object, found = objects[key] }); err != nil {
		return memoryObject{}, err
	} else if !found {
		return memoryObject{}, store.ErrNotFound
	}
	return object, nil
}

func (c *client) String() string { return "memory" }

func (c *client) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	object, err := c.object(ctx, key)
	return io.NopCloser(bytes.NewReader(object.data)), err
}

func (c *client) Size(ctx context.Context, key string) (int64, error) {
	object, err := c.object(ctx, key)
	return int64(len(object.data)), err
}

func (c *client) Modified(ctx context.Context, key string) (time.Time, error) {
	object, err := c.object(ctx, key)
	return object.modified, err
}

func (c *client) Put(ctx context.Context, key string, data []byte) error {
	data = slices.Clone(data)
	return c.call(ctx, "put "+key, func(objects map[string]memoryObject) {
		objects[key] = memoryObject{data, time.Now().Add(clockOffset).Truncate(time.Second)}
	})
}

func (c *client) Delete(ctx context.Context, key string) error {
	return c.call(ctx, "delete "+key, func(objects map[string]memoryObject) { delete(objects, key) })
}

func (c *client) Scan(ctx context.Context, prefix string) iter.Seq2[backend.Object, error] {
	return func(yield func(backend.Object, error) bool) {
		var found []backend.Object
		err := c.call(ctx, "list "+prefix, func(objects map[string]memoryObject) {
			for key, object := range objects {
				if strings.HasPrefix(key, prefix) {
					found = append(found, backend.Object{Key: key, Size: int64(len(object.data)), Modified: object.modified, Version: fmt.Sprint(crc32.ChecksumIEEE(object.data))})
				}
			}
		})
		if err != nil {
			yield(backend.Object{}, err)
			return
		}
		slices.SortFunc(found, func(a, b backend.Object) int { return strings.Compare(a.Key, b.Key) })
		for _, object := range found {
			if !yield(object, nil) {
				return
			}
		}
	}
}

func (c *client) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return backend.KeysOf(c.Scan(ctx, prefix))
}

func (c *client) Unfinished(context.Context) iter.Seq2[backend.Unfinished, error] {
	return func(func(backend.Unfinished, error) bool) {}
}
