package backend

import "context"

// Outcome says whether a Put or Delete that has returned can still change the store.
type Outcome int

const (
	// Unreported is the outcome on a back end that makes one attempt, whose error says it all.
	Unreported Outcome = iota
	// Settled means that every attempt has taken effect or never will.
	Settled
	// InDoubt means that an attempt may still take effect, even if a later one has succeeded.
	InDoubt
)

// Change follows one Put or Delete through its attempts, for a caller that must know when it is over.
type Change struct {
	// Unwanted is closed once no further attempt should start. Unlike the end of a context, that
	// lets the attempt in flight get its answer.
	Unwanted <-chan struct{}
	// Outcome is set by the back end.
	Outcome Outcome
}

type changeKey struct{}

// WithChange returns the context for the one request that change follows.
func WithChange(ctx context.Context, change *Change) context.Context {
	return context.WithValue(ctx, changeKey{}, change)
}

// ChangeOf returns the Change of a context, or a new one if nobody follows the request.
func ChangeOf(ctx context.Context) *Change {
	if change, followed := ctx.Value(changeKey{}).(*Change); followed {
		return change
	}
	return new(Change)
}
