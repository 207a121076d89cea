package backend

import "context"

// Outcome says whether a Put or Delete that has returned can still change the store.
type Outcome int

const (
	// Unreported is left by a back end that makes only one attempt, so that its error tells the outcome.
	Unreported Outcome = iota
	// Settled means that every attempt has taken effect or never will.
	Settled
	// InDoubt means that an attempt may still take effect, even if a later one has succeeded.
	InDoubt
)

// Change lets a caller stop the retries of one Put or Delete, and learn whether an attempt may still take effect. A
// lease needs that, since it must outlive such an attempt.
type Change struct {
	// Unwanted is closed once no further attempt should start. Unlike the end of a context, that
	// lets the attempt in flight get its answer.
	Unwanted <-chan struct{}
	// Outcome is set by the back end.
	Outcome Outcome
}

type changeKey struct{}

// WithChange attaches change to a context, which must be used for only one Put or Delete.
func WithChange(ctx context.Context, change *Change) context.Context {
	return context.WithValue(ctx, changeKey{}, change)
}

// ChangeOf returns the Change of a context, or a new one if it has none.
func ChangeOf(ctx context.Context) *Change {
	if change, followed := ctx.Value(changeKey{}).(*Change); followed {
		return change
	}
	return new(Change)
}
