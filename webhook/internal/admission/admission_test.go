package admission

import (
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"
)

func TestCountingAReviewAllocatesNothing(t *testing.T) {
	m := newMetrics(nil)
	require.Zero(t, testing.AllocsPerRun(100, func() { m.observe(decision{}.outcome(), time.Millisecond) }))
}

func TestEachDenialIsLoggedOnceUpToALimit(t *testing.T) {
	for _, c := range []struct {
		denied      bool
		pods, lines int
	}{{false, 1, 0}, {true, 1, 1}, {true, 1000, loggedAtOnce}} {
		lines := 0
		config := handlerKnowing(2).Config
		config.Inventory.Clock = clocktesting.NewFakeClock(time.Now())
		config.Log = funcr.New(func(_, _ string) { lines++ }, funcr.Options{})
		h := New(config)
		for range c.pods {
			asked := h.newRequest(h.Inventory.Policy("default"), reviewsUsing(2, c.denied)[0])
			h.mutate(asked)
			h.record(asked)
			require.Equal(t, c.denied, h.validate(asked).denial != "", c)
		}
		assert.Equal(t, c.lines, lines, c)
	}
}
