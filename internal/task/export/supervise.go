package export

import (
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/imagevault/imagevault/internal/queue"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	progressInterval = time.Second
	// returnAfter is when a large Job returns the images that it has not started. So it keeps its slot
	// from other namespaces for little longer than a small one would.
	returnAfter = 30 * time.Second
	// stopTimeout is how long a Job that has given up waits for its exports to end their leases.
	stopTimeout = 20 * time.Second
)

// supervise logs the Job's progress until done is closed. If there is none for as long as the deadline, it fails the
// images that are under way and calls stop.
func (e *exportJob) supervise(done <-chan struct{}, stop func()) {
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	deadline := time.Duration(e.order.DeadlineSeconds) * time.Second
	started := time.Now()
	progressAt, moved, answered := started, int64(0), 0
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
		}
		e.journal.logProgress()
		if time.Since(started) >= returnAfter {
			e.journal.returnFrom(queue.SmallBatch)
		}
		movedNow, answeredNow := e.exporter.Traffic.Moved(), len(e.journal.answers())
		if deadline == 0 || answeredNow > answered || movedNow-moved >= e.order.DeadlineSeconds*work.MinBytesPerSecond {
			progressAt, moved, answered = time.Now(), movedNow, answeredNow
		} else if time.Since(progressAt) >= deadline {
			break
		}
	}
	fault := &work.Fault{Reason: batchv1.JobReasonDeadlineExceeded, Message: fmt.Sprintf(
		"For %s, the Job finished no image and downloaded less than 1 KiB a second; check the registry and the store, "+
			"or raise spec.job.activeDeadlineSeconds on the ImageStore", deadline)}
	e.session.Log.Print(fault.Message)
	e.journal.failStarted(fault)
	stop()
	select {
	case <-done:
	case <-time.After(stopTimeout):
	}
}
