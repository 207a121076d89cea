package export

import (
	"context"
	"slices"
	"sync"

	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/waiting"
	"github.com/imagevault/imagevault/internal/work"
)

// waitLog tells the manager, from inside a Job, what each image waits for. Of several waits it names the oldest.
type waitLog struct {
	session *runner.Session

	mutex sync.Mutex
	// reasons has the current waits of each image of the order, oldest first.
	reasons [][]string
}

func newWaitLog(session *runner.Session, order Order) *waitLog {
	return &waitLog{session: session, reasons: make([][]string, len(order.Images))}
}

// ofImage returns a context whose waits are those of one image.
func (l *waitLog) ofImage(ctx context.Context, index int) context.Context {
	return l.observe(ctx, index, index+1)
}

// ofAll returns a context whose waits hold up every image.
func (l *waitLog) ofAll(ctx context.Context) context.Context {
	return l.observe(ctx, 0, len(l.reasons))
}

func (l *waitLog) observe(ctx context.Context, from, to int) context.Context {
	return waiting.WithObserver(ctx, func(reason string) func() {
		l.change(from, to, func(reasons []string) []string { return append(reasons, reason) })
		return func() {
			l.change(from, to, func(reasons []string) []string {
				i := slices.Index(reasons, reason)
				return slices.Delete(reasons, i, i+1)
			})
		}
	})
}

func (l *waitLog) change(from, to int, edit func(reasons []string) []string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for index := from; index < to; index++ {
		before := l.eventOf(index)
		l.reasons[index] = edit(l.reasons[index])
		if event := l.eventOf(index); event != before {
			l.session.Tell(event)
		}
	}
}

func (l *waitLog) eventOf(index int) work.Event {
	event := work.Event{Index: index}
	if reasons := l.reasons[index]; len(reasons) > 0 {
		event.Waiting = reasons[0]
	}
	return event
}
