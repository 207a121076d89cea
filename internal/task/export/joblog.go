package export

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/imagevault/imagevault/internal/queue"
	"github.com/imagevault/imagevault/internal/work"
)

// jobLog is what the manager has read of one Job's log. A log may be read several times over.
type jobLog struct {
	mutex sync.Mutex
	// events has the last event about each image, by index.
	events map[int]work.Event
	// recorded has the indexes whose final event is in their image's status.
	recorded sets.Set[int]
	// following is true while the log is open.
	following bool
	// progressAt is when the Job last made progress, and bytesSince what it has downloaded since then.
	progressAt time.Time
	bytesSince int64
}

func newJobLog() *jobLog { return &jobLog{events: map[int]work.Event{}, recorded: sets.New[int]()} }

func (l *jobLog) add(event work.Event, now time.Time) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	last := l.events[event.Index]
	if last.Final() || !event.Final() && event.DoneBytes < last.DoneBytes { // it has been read before
		return
	}
	l.events[event.Index] = event
	l.bytesSince += max(event.DoneBytes-last.DoneBytes, 0)
	if event.Answer != nil || l.bytesSince >= int64(queue.Turn.Seconds())*work.MinBytesPerSecond {
		l.progressAt, l.bytesSince = now, 0
	}
}

func (l *jobLog) setFollowing(following bool, now time.Time) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.following = following
	if following && l.progressAt.IsZero() {
		l.progressAt = now
	}
}

// stalled is false if the log cannot be read.
func (l *jobLog) stalled(now time.Time) bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.following && now.Sub(l.progressAt) >= queue.Turn
}

func (l *jobLog) markRecorded(index int) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.recorded.Insert(index)
}

func (l *jobLog) answered() (count int) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, event := range l.events {
		if event.Answer != nil {
			count++
		}
	}
	return count
}

// snapshot returns copies.
func (l *jobLog) snapshot() (events map[int]work.Event, recorded sets.Set[int]) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return maps.Clone(l.events), l.recorded.Clone()
}
