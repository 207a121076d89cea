package registry

import (
	"sync"
	"time"
)

const (
	cacheTTL = time.Minute
	// cacheDigests bounds a cache at some megabytes.
	cacheDigests = 50_000
)

// cache keeps values for about as long as a pull takes. When it is full, it drops everything.
type cache[K comparable, V any] struct {
	mutex   sync.Mutex
	entries map[K]cached[V]
	digests int
}

type cached[V any] struct {
	value   V
	expires time.Time
}

func (c *cache[K, V]) get(key K) (value V, known bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if entry := c.entries[key]; time.Now().Before(entry.expires) {
		return entry.value, true
	}
	return value, false
}

// put adds a value. digests is the number of digests in it, which counts against the limit.
func (c *cache[K, V]) put(key K, value V, digests int) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.digests += digests; c.entries == nil || c.digests > cacheDigests {
		c.entries = map[K]cached[V]{}
		c.digests = digests
	}
	c.entries[key] = cached[V]{value, time.Now().Add(cacheTTL)}
}
