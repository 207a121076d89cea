package export

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/internal/waiting"
	"github.com/imagevault/imagevault/internal/work"
)

// journal has the state of each image inside a Job, and logs every change of it for the manager.
type journal struct {
	session *runner.Session

	mutex   sync.Mutex
	entries []entry
}

type entry struct {
	// event is the last one that was logged.
	event work.Event
	// waits are the image's current waits, oldest first.
	waits     []string
	startedAt time.Time
	progress  transfer.Progress
}

func newJournal(session *runner.Session, order Order) *journal {
	j := &journal{session: session, entries: make([]entry, len(order.Images))}
	for index := range j.entries {
		j.entries[index].event.Index = index
	}
	return j
}

// change edits the entries in a range of indexes, but for those that the Job has finished with.
func (j *journal) change(from, to int, edit func(*entry)) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	for index := from; index < min(to, len(j.entries)); index++ {
		e := &j.entries[index]
		if before := e.event; !before.Final() {
			if edit(e); e.event != before {
				j.session.Tell(e.event)
			}
		}
	}
}

// start returns the context for an image's export, and false if the image has been returned.
func (j *journal) start(ctx context.Context, index int) (_ context.Context, started bool) {
	j.change(index, index+1, func(e *entry) {
		e.event.Started, e.startedAt, started = true, time.Now(), true
	})
	return transfer.WithProgress(j.observeWaits(ctx, index, index+1), &j.entries[index].progress), started
}

// observeWaits returns a context whose waits hold up a range of images. Of an image's waits, the oldest is logged.
func (j *journal) observeWaits(ctx context.Context, from, to int) context.Context {
	return waiting.WithObserver(ctx, func(reason string) func() {
		j.change(from, to, func(e *entry) {
			e.waits = append(e.waits, reason)
			e.event.Waiting = e.waits[0]
		})
		return func() {
			j.change(from, to, func(e *entry) {
				i := slices.Index(e.waits, reason)
				e.waits, e.event.Waiting = slices.Delete(e.waits, i, i+1), ""
				if len(e.waits) > 0 {
					e.event.Waiting = e.waits[0]
				}
			})
		}
	})
}

// logProgress leaves out the images that have only just started, most of which will be done at once.
func (j *journal) logProgress() {
	j.change(0, len(j.entries), func(e *entry) {
		if e.event.Started && time.Since(e.startedAt) >= waiting.Threshold {
			e.event.DoneBytes, e.event.TotalBytes = e.progress.Bytes()
		}
	})
}

// returnFrom gives up the images from an index on that have not started.
func (j *journal) returnFrom(index int) {
	j.change(index, len(j.entries), func(e *entry) { e.event.Returned = !e.event.Started })
}

func (j *journal) answer(answer work.Answer) {
	j.change(answer.Index, answer.Index+1, func(e *entry) { e.event = j.eventOf(answer) })
}

// failStarted answers for every image that is under way.
func (j *journal) failStarted(fault *work.Fault) {
	j.change(0, len(j.entries), func(e *entry) {
		if e.event.Started {
			e.event = j.eventOf(work.Answer{Index: e.event.Index, Fault: fault})
		}
	})
}

func (j *journal) eventOf(answer work.Answer) work.Event {
	return work.Event{Index: answer.Index, Answer: &answer, StoreID: j.session.StoreID}
}

// answers has the successes first, because a report that is too long loses its end.
func (j *journal) answers() []work.Answer {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	var succeeded, failed []work.Answer
	for index := range j.entries {
		switch answer := j.entries[index].event.Answer; {
		case answer == nil:
		case answer.Digest != "":
			succeeded = append(succeeded, *answer)
		default:
			failed = append(failed, *answer)
		}
	}
	return append(succeeded, failed...)
}
