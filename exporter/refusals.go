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
	// quotaLag is how long a quota may go on counting a Job that was deleted.
	quotaLag = 10 * time.Second
)

// refusals remembers, for each store, when the API server refused to create a Job.
type refusals struct {
	mutex   sync.Mutex
	byStore map[types.UID]refusal
}

type refusal struct {
	// first is the start of an unbroken series of refusals, or zero if there is none.
	first, last time.Time
	jobEnded    time.Time
}

func (r *refusals) change(store types.UID, change func(*refusal)) refusal {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.byStore == nil {
		r.byStore = map[types.UID]refusal{}
	}
	series := r.byStore[store]
	change(&series)
	r.byStore[store] = series
	return series
}

// add counts a refusal, and returns how long the series has lasted.
func (r *refusals) add(store types.UID, now time.Time) time.Duration {
	return now.Sub(r.change(store, func(series *refusal) {
		if series.first.IsZero() || now.Sub(series.last) > refusalPatience {
			series.first = now
		}
		series.last = now
	}).first)
}

func (r *refusals) endSeries(store types.UID) {
	r.change(store, func(series *refusal) { series.first = time.Time{} })
}

func (r *refusals) jobEnded(store types.UID, now time.Time) {
	r.change(store, func(series *refusal) { series.jobEnded = now })
}

func (r *refusals) of(store types.UID) refusal {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.byStore[store]
}
