package export

import (
	"bytes"
	"context"
	"log"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/queue"
	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/work"
)

func TestOnlyImagesThatHaveNotStartedAreReturned(t *testing.T) {
	order, err := work.Order{Kind: "test", Store: backend.Location{Directory: t.TempDir()}}.Encode()
	require.NoError(t, err)
	var output bytes.Buffer
	var started []bool
	runner.Run(t.Context(), map[string]runner.Func{"test": func(ctx context.Context, session *runner.Session) (work.Report, error) {
		j := newJournal(session, Order{Images: make([]work.Image, 3)})
		start := func(index int) {
			_, ok := j.start(ctx, index)
			started = append(started, ok)
		}
		start(1)
		j.returnFrom(1)
		start(0)
		start(2)
		return work.Report{}, nil
	}}, order, log.New(&output, "", 0))

	require.Equal(t, []bool{true, true, false}, started)
	var events []work.Event
	require.NoError(t, work.ReadEvents(&output, func(event work.Event) { events = append(events, event) }))
	require.Equal(t, []work.Event{{Index: 1, Started: true}, {Index: 2, Returned: true}, {Index: 0, Started: true}}, events)
}

func TestAnHourOfProgressTakesAboutOneWriteAMinute(t *testing.T) {
	var p pace
	writes := 0
	for elapsed := time.Duration(0); elapsed < time.Hour; elapsed += showInterval {
		if p.take(time.Unix(0, 0).Add(elapsed)) {
			writes++
		}
	}
	require.Equal(t, 63, writes)
}

func TestATrickleAndARereadLogAreNoProgress(t *testing.T) {
	l, start := newJobLog(), time.Now()
	later := start.Add(queue.Turn)
	require.False(t, l.stalled(later), "nothing is known of a log that cannot be read")
	l.setFollowing(true, start)
	l.add(work.Event{DoneBytes: 1 << 20}, start)
	for _, done := range []int64{0, 1 << 20, 1<<20 + 2} {
		l.add(work.Event{DoneBytes: done}, later)
	}
	require.True(t, l.stalled(later))
	l.add(work.Event{DoneBytes: 2 << 20}, later)
	require.False(t, l.stalled(later))
}
