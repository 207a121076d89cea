package distribution

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagevault/imagevault/internal/waiting"
)

// longestOutage is how long errors are retried. A longer outage is left to whoever schedules the next attempt.
const longestOutage = time.Minute

// Retry calls attempt until it succeeds, fails for good, or the registry has failed for too long.
func (r *Repository) Retry(ctx context.Context, attempt func() error) error {
	h := &r.registry.health
	if err := h.silence.Load(); err != nil {
		return *err
	}
	return waiting.Retry(ctx, r.Host, min(r.registry.maxWait, longestOutage)-h.outage(), func() (bool, error) {
		start := time.Now()
		err := attempt()
		if ctx.Err() != nil {
			return false, err
		}
		if isTransient(err) && !h.answered.Load() && time.Since(start) > pingTimeout {
			h.silence.Store(&err)
			return false, err
		}
		h.record(isTransient(err))
		return isTransient(err), err
	})
}

// health is shared by a registry's requests, so that they do not each wait for the same outage.
type health struct {
	answered atomic.Bool
	// silence is the error of a registry that accepts connections but has never answered.
	silence atomic.Pointer[error]

	mutex        sync.Mutex
	failingSince time.Time
}

func (h *health) record(failed bool) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if !failed {
		h.failingSince = time.Time{}
	} else if h.failingSince.IsZero() {
		h.failingSince = time.Now()
	}
}

// outage is for how long every request has failed.
func (h *health) outage() time.Duration {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.failingSince.IsZero() {
		return 0
	}
	return time.Since(h.failingSince)
}
