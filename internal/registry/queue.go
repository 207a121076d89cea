package registry

import (
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// These limits keep the process within the chart's 256 MiB.
const (
	// maxDownloads run at once, each with a chunk and a connection to the store.
	maxDownloads = 128
	// maxWaitingBytes is for the requests that wait. Each counts as requestBytes, and its headers.
	maxWaitingBytes = 100 << 20
	requestBytes    = 32 << 10
	// headerBytes is about what one header takes beside its text.
	headerBytes = 64
	// stallTimeout is how long a client may take over one chunk while others wait for its place.
	stallTimeout = 10 * time.Second
)

// downloadQueue limits the downloads of blobs that run at once. The others wait in the order of their arrival. places
// counts the running downloads, and room the memory of the waiting ones.
type downloadQueue struct {
	places, room *semaphore.Weighted
	waiting      atomic.Int64
	stallTimeout time.Duration
}

func newDownloadQueue(places, waitingBytes int64, stallTimeout time.Duration) *downloadQueue {
	return &downloadQueue{places: semaphore.NewWeighted(places), room: semaphore.NewWeighted(waitingBytes), stallTimeout: stallTimeout}
}

// enter waits for a download's turn, and lets any other request pass. Call it before reading the store, since a
// connection to that takes memory too.
func (q *downloadQueue) enter(r *http.Request, req route) (leave func(), _ error) {
	if req.kind != blobRoute || r.Method != http.MethodGet {
		return func() {}, nil
	}
	leave = func() { q.places.Release(1) }
	if q.places.TryAcquire(1) {
		return leave, nil
	}
	size := sizeOf(r)
	if !q.room.TryAcquire(size) {
		return nil, errBusy
	}
	defer q.room.Release(size)
	q.waiting.Add(1)
	defer q.waiting.Add(-1)
	return leave, q.places.Acquire(r.Context(), 1)
}

func sizeOf(r *http.Request) int64 {
	size := requestBytes + len(r.RequestURI) + len(r.Host)
	for name, values := range r.Header {
		for _, value := range values {
			size += headerBytes + len(name) + len(value)
		}
	}
	return int64(size)
}

// send writes one chunk, and fails if the client stalls while other downloads wait.
func (q *downloadQueue) send(w http.ResponseWriter, chunk []byte) error {
	sent, watched := make(chan struct{}), make(chan struct{})
	stalled := time.AfterFunc(q.stallTimeout, func() {
		defer close(watched)
		for q.waiting.Load() == 0 {
			select {
			case <-sent:
				return
			case <-time.After(q.stallTimeout / 10):
			}
		}
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now()) // if this fails, so does the write
	})
	err := send(w, chunk)
	close(sent)
	if !stalled.Stop() {
		<-watched // w must not be used after the handler has returned
	}
	return err
}
