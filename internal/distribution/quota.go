package distribution

import (
	"fmt"
	"net/http"
	"sync"
	"time"
)

// Quota follows Docker Hub's headers "RateLimit-Limit: 100;w=21600" and "RateLimit-Remaining: 76;w=21600". It
// does no counting of its own, because not every download of a manifest is a pull.
type Quota struct {
	// Discover guards the first HEAD request, which learns the quota without spending any.
	Discover sync.Once

	host      string
	imageLock sync.Mutex

	mutex            sync.Mutex
	answered         *sync.Cond
	limit, remaining int
	inFlight         int
	window           time.Duration
	observedAt       time.Time
}

func newQuota(host string) *Quota {
	q := &Quota{host: host}
	q.answered = sync.NewCond(&q.mutex)
	return q
}

func (q *Quota) observe(header http.Header) {
	var limit, remaining int
	var seconds uint32
	if n, _ := fmt.Sscanf(header.Get("RateLimit-Limit"), "%d;w=%d", &limit, &seconds); n == 0 {
		return
	}
	if _, err := fmt.Sscanf(header.Get("RateLimit-Remaining"), "%d", &remaining); err != nil {
		return
	}
	// Other registries use the same headers for short rate limits, which end sooner than a pause would.
	window := time.Duration(seconds) * time.Second
	if window < shortestQuotaWindow {
		return
	}
	q.mutex.Lock()
	defer q.mutex.Unlock()
	// Answers arrive out of order, so a header may raise the count only once a minute.
	if time.Since(q.observedAt) > time.Minute {
		q.remaining = remaining
		q.observedAt = time.Now()
	}
	q.limit = limit
	q.remaining = min(q.remaining, remaining)
	q.window = window
}

const shortestQuotaWindow = 10 * time.Minute

// Known reports whether the registry has said that there is a quota.
func (q *Quota) Known() bool {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	return q.limit > 0
}

// OneImageAtATime lets one image at a time fetch its manifests if there is a quota. Otherwise several might
// each get halfway and use it all up. Call done once they are fetched.
func (q *Quota) OneImageAtATime() (done func()) {
	if !q.Known() {
		return func() {}
	}
	q.imageLock.Lock()
	return q.imageLock.Unlock
}

// Take allows the download of a manifest, unless no more than 1/reserveDivisor of the limit is left. Near that
// point it waits for the downloads under way, whose answers tell what they cost. Call done after the answer.
func (q *Quota) Take(reserveDivisor int) (done func(), err error) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	for q.limit > 0 && q.remaining-q.inFlight <= q.limit/reserveDivisor {
		if q.inFlight == 0 {
			return nil, q.exhausted()
		}
		q.answered.Wait()
	}
	q.inFlight++
	return func() {
		q.mutex.Lock()
		defer q.mutex.Unlock()
		q.inFlight--
		q.answered.Broadcast()
	}, nil
}

// usedUp returns an error if the registry has said that nothing is left.
func (q *Quota) usedUp() error {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.limit > 0 && q.remaining <= 0 {
		return q.exhausted()
	}
	return nil
}

func (q *Quota) exhausted() error {
	until := time.Now().Add(min(q.window/6, maxPause))
	return pausedError{RateLimited.Errorf("%s allows only %d more of its %d pulls, which are left to the nodes: wait, or give credentials with a larger quota",
		q.host, max(q.remaining, 0), q.limit), until}
}
