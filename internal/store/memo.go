package store

import "sync"

// memo computes the value of each key once, however many goroutines ask for it. It does not remember a
// failure, so that one failed request does not fail the rest of a run.
type memo[V any] struct{ entries sync.Map }

type memoEntry[V any] struct {
	mutex sync.Mutex
	known bool
	value V
}

func (m *memo[V]) get(key string, compute func() (V, error)) (_ V, err error) {
	stored, found := m.entries.Load(key)
	if !found {
		stored, _ = m.entries.LoadOrStore(key, &memoEntry[V]{})
	}
	entry := stored.(*memoEntry[V])
	entry.mutex.Lock()
	defer entry.mutex.Unlock()
	if !entry.known {
		entry.value, err = compute()
		entry.known = err == nil
	}
	return entry.value, err
}
