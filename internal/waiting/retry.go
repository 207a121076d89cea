package waiting

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	firstDelay   = 100 * time.Millisecond
	longestDelay = 5 * time.Second
	// minAttempts are made however short the patience is.
	minAttempts = 3
)

// Retry calls attempt until it succeeds or says that its error will not pass, with growing delays. It gives
// up with the last error once patience has run out, counted from the first failure. The peer names what is
// waited for, such as a host.
func Retry(ctx context.Context, peer string, patience time.Duration, attempt func() (again bool, err error)) error {
	again, err := attempt()
	if err == nil || !again {
		return err
	}
	defer Begin(ctx, "%s to recover from an error", peer)()
	deadline := time.Now().Add(patience)
	for attempts, delay := 1, firstDelay; attempts < minAttempts || time.Now().Before(deadline); attempts, delay = attempts+1, min(2*delay, longestDelay) {
		// The delay is random, so that requests which failed together do not return together.
		if err := Sleep(ctx, delay/2+rand.N(delay/2)); err != nil {
			return err
		}
		if again, err = attempt(); err == nil || !again {
			break
		}
	}
	return err
}
