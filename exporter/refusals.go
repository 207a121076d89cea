package exporter

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const (
	// refusalDelay is how long a store starts no Job after the API server failed to create one.
	refusalDelay = 2 * time.Second
	// refusalPatience is how long that may go on before the store counts as not ready.
	refusalPatience = 30 * time.Second
)

// refusals remembers, for each store, an unbroken series of failures to create a Job.
type refusals struct {
	mutex   sync.Mutex
	byStore map[types.UID]refusal
}

type refusal struct{ first, last time.Time }

// add counts a failure, and returns how long the series has lasted.
func (r *refusals) add(store types.UID, now time.Time) time.Duration {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	series := r.byStore[store]
	if now.Sub(series.last) > refusalPatience {
		series.first = now
	}
	series.last = now
	if r.byStore == nil {
		r.byStore = map[types.UID]refusal{}
	}
	r.byStore[store] = series
	return now.Sub(series.first)
}

func (r *refusals) forget(store types.UID) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	delete(r.byStore, store)
}

// last is the time of the store's last failure, or zero if a Job has been created since.
func (r *refusals) last(store types.UID) time.Time {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.byStore[store].last
}
