package webhook

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// signal asks for a task to be run. Requests that come while it runs are merged into one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// repeatWhileLeading runs a task on each signal and at least once an interval, from when memory is full.
func (m *memory) repeatWhileLeading(wake signal, interval time.Duration, task func(context.Context)) manager.RunnableFunc {
	return func(ctx context.Context) error {
		for ready := m.waitUntilReady(ctx); ready && ctx.Err() == nil; {
			started := time.Now()
			task(ctx)
			// A storm of requests must not take a whole core.
			pause(ctx, nil, min(9*time.Since(started), time.Second))
			pause(ctx, wake, interval)
		}
		return nil
	}
}

func pause(ctx context.Context, interrupt signal, longest time.Duration) {
	select {
	case <-ctx.Done():
	case <-interrupt:
	case <-time.After(longest):
	}
}
