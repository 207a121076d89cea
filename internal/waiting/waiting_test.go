package waiting_test

import (
	"context"
	"errors"
	"log"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/imagevault/imagevault/internal/waiting"
)

func TestOnlyLongWaitsAreLoggedAndEachReasonOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines strings.Builder
		ctx := waiting.WithObserver(t.Context(), waiting.Log(log.New(&lines, "", 0)))
		for _, wait := range []struct {
			reason string
			length time.Duration
		}{{"a moment", time.Second}, {"a prune", 4 * time.Second}, {"a prune", 4 * time.Second}} {
			end := waiting.Begin(ctx, "%s", wait.reason)
			time.Sleep(wait.length)
			end()
		}
		assert.Equal(t, "waiting for a prune\n", lines.String())
	})
}

func TestRetry(t *testing.T) {
	failure := errors.New("out of order")
	for name, c := range map[string]struct {
		outage, timeout time.Duration
		again           bool
		want            error
		took            time.Duration
	}{
		"outlasts a short outage":  {20 * time.Second, time.Hour, true, nil, 20 * time.Second},
		"gives up on a long one":   {time.Hour, time.Hour, true, failure, time.Minute},
		"stops at a lasting error": {time.Hour, time.Hour, false, failure, 0},
		"ends with its context":    {time.Hour, 10 * time.Second, true, context.DeadlineExceeded, 10 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
			defer cancel()
			start := time.Now()
			err := waiting.Retry(ctx, "the peer", time.Minute, func() (bool, error) {
				if time.Since(start) < c.outage {
					return c.again, failure
				}
				return false, nil
			})
			assert.Equal(t, c.want, err, name)
			assert.WithinRange(t, time.Now(), start.Add(c.took), start.Add(c.took+5*time.Second), name)
		})
	}
}
