package backend

import (
	"context"
	"time"
)

// Patience is how long a back end repeats a request that fails for a reason that may pass.
type Patience struct {
	// Failing applies to throttling, server errors, and answers that are lost or cut.
	Failing time.Duration
	// Unreachable applies while no connection can be made.
	Unreachable time.Duration
}

var (
	// Patient outlasts a restart of the storage. It is the default, because nothing retries a failed command.
	Patient = Patience{Failing: time.Minute, Unreachable: time.Minute}
	// Supervised is for Jobs. The manager retries them, and should learn at once that the storage is down.
	Supervised = Patience{Failing: time.Minute, Unreachable: time.Second}
	// Brief is for checks of the storage's health, and for tidying up after an interruption.
	Brief = Patience{Failing: 5 * time.Second, Unreachable: time.Second}
)

type patienceKey struct{}

// WithPatience returns a context whose requests are repeated for that long.
func WithPatience(ctx context.Context, patience Patience) context.Context {
	return context.WithValue(ctx, patienceKey{}, patience)
}

// PatienceOf returns the patience of a context.
func PatienceOf(ctx context.Context) Patience {
	if patience, set := ctx.Value(patienceKey{}).(Patience); set {
		return patience
	}
	return Patient
}
