package registry

import (
	"context"
	"time"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/waiting"
)

const (
	checkInterval = 10 * time.Second
	// recheckInterval follows a check that failed.
	recheckInterval = time.Second
	checkTimeout    = 5 * time.Second
	// toleratedFailures is how many checks may fail in a row while the registry stays ready.
	toleratedFailures = 2
)

// WatchStore reads the store until the context ends, and has /readyz say whether that works.
func (g *Registry) WatchStore(ctx context.Context) { g.watchStore(ctx, checkInterval, recheckInterval) }

func (g *Registry) watchStore(ctx context.Context, interval, recheck time.Duration) {
	for failures := 0; ; {
		delay := interval
		if err := g.checkStore(ctx); err == nil {
			failures = 0
			g.ready.Store(true)
		} else if failures++; ctx.Err() == nil {
			delay = min(recheck*time.Duration(1+failures/10), interval)
			if failures == toleratedFailures+1 {
				g.ready.Store(false)
				g.config.Log.Error("not ready until the store can be read", "reason", fault.ReasonOf(err), "error", err)
			}
		}
		if waiting.Sleep(ctx, delay) != nil {
			return
		}
	}
}

func (g *Registry) checkStore(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(backend.WithPatience(ctx, backend.Brief), checkTimeout)
	defer cancel()
	_, err := store.OpenForReading(ctx, g.config.Backend)
	return err
}
