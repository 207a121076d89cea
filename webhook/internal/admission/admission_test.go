package admission

import (
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCountingAReviewAllocatesNothing(t *testing.T) {
	m := newMetrics(nil)
	require.Zero(t, testing.AllocsPerRun(100, func() { m.observe(decision{}.outcome(), time.Millisecond) }))
}

func TestOnlyADenialIsLoggedAndOnlyAboveTheDefaultLevel(t *testing.T) {
	for _, c := range []struct {
		denied           bool
		verbosity, lines int
	}{{false, 0, 0}, {false, 1, 0}, {true, 0, 0}, {true, 1, 1}} {
		lines := 0
		config := handlerKnowing(2).Config
		config.Log = funcr.New(func(_, _ string) { lines++ }, funcr.Options{Verbosity: c.verbosity})
		h := New(config)
		asked := h.newRequest(h.Inventory.Policy("default"), reviewsUsing(2, c.denied)[0])
		h.mutate(asked)
		h.record(asked)
		assert.Equal(t, c.denied, h.validate(asked).denial != "", c)
		assert.Equal(t, c.lines, lines, c)
	}
}
