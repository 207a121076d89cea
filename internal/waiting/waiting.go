// Package waiting retries work that fails for a while, and tells the user why a long wait lasts.
package waiting

import (
	"context"
	"fmt"
	"io"
	"time"
)

// Threshold is how long a wait lasts before it is reported.
const Threshold = 3 * time.Second

// Observer is told of each wait that reaches the Threshold. The reason completes "waiting for", and may be
// published. It returns the function to call when the wait ends.
type Observer func(reason string) (ended func())

type observerKey struct{}

// WithObserver returns a context whose waits are reported to the observer.
func WithObserver(ctx context.Context, observer Observer) context.Context {
	return context.WithValue(ctx, observerKey{}, observer)
}

// Begin marks the start of a wait. Call end once when it is over.
func Begin(ctx context.Context, format string, args ...any) (end func()) {
	observer, observed := ctx.Value(observerKey{}).(Observer)
	if !observed {
		return func() {}
	}
	ended := make(chan func(), 1)
	timer := time.AfterFunc(Threshold, func() { ended <- observer(fmt.Sprintf(format, args...)) })
	return func() {
		if !timer.Stop() {
			(<-ended)()
		}
	}
}

// Sleep returns after the delay, or with an error as soon as ctx ends.
func Sleep(ctx context.Context, delay time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(delay):
		return nil
	}
}

// Interruptible returns a stream whose reads fail once ctx has ended. Reads of a file would otherwise go on.
func Interruptible(ctx context.Context, stream io.ReadCloser) io.ReadCloser {
	return interruptible{ctx, stream}
}

type interruptible struct {
	ctx context.Context
	io.ReadCloser
}

func (i interruptible) Read(p []byte) (int, error) {
	if err := i.ctx.Err(); err != nil {
		return 0, err
	}
	return i.ReadCloser.Read(p)
}
