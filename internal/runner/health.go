package runner

import (
	"cmp"
	"context"
	"log"
	"sync"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/work"
)

// health tells a broken store, for which no image is to blame, from one that fails only some image.
type health struct {
	backend backend.Backend
	id      string

	mutex sync.Mutex
	// fault is the first that a check met.
	fault error
}

// check reports whether the store is still the same one, and works.
func (h *health) check(ctx context.Context) bool {
	s, err := openKnown(ctx, h.backend, h.id)
	if err == nil {
		err = s.Probe(ctx)
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.fault = cmp.Or(h.fault, err)
	return err == nil
}

// maintain runs a task that has no answers, and tells its own failure from the store's.
func maintain(ctx context.Context, order work.Order, backend backend.Backend, logger *log.Logger, task func(*store.Store, *work.Report) error) (work.Report, error) {
	s, err := openKnown(ctx, backend, order.StoreID)
	if err != nil && ctx.Err() == nil {
		return work.Report{}, err
	}
	report := work.Report{StoreID: order.StoreID}
	if err == nil {
		err = task(s, &report)
	}
	if err == nil {
		return report, nil
	}
	// An interruption is a failure too, since an empty report would say that all was done.
	if health := (&health{backend: backend, id: order.StoreID}); ctx.Err() == nil && !health.check(ctx) && ctx.Err() == nil {
		return report, health.fault
	}
	logger.Print(err)
	report.Failure = publish(err)
	return report, nil
}
