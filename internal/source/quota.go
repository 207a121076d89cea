package source

import (
	"cmp"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// Docker Hub counts manifest downloads, and exports share that quota with the nodes. To leave the nodes some, an
// image is begun only while more than a fifth of the quota is left, and may continue down to a tenth.
const (
	beginReserveDivisor  = 5
	finishReserveDivisor = 10
)

// quota follows the headers "RateLimit-Limit: 100;w=21600" and "RateLimit-Remaining: 76;w=21600".
type quota struct {
	// discover guards the first HEAD request, which learns the quota without spending any.
	discover sync.Once
	// imageLock is held while one image's child manifests are fetched.
	imageLock sync.Mutex

	mutex            sync.Mutex
	limit, remaining int
	window           time.Duration
	observedAt       time.Time
}

func (q *quota) observe(header http.Header) {
	var limit, remaining int
	var seconds uint32
	if n, _ := fmt.Sscanf(header.Get("RateLimit-Limit"), "%d;w=%d", &limit, &seconds); n == 0 {
		return
	}
	if _, err := fmt.Sscanf(header.Get("RateLimit-Remaining"), "%d", &remaining); err != nil {
		return
	}
	q.mutex.Lock()
	defer q.mutex.Unlock()
	// The header does not count downloads still in flight, so it may raise our own count only once a minute.
	if time.Since(q.observedAt) > time.Minute {
		q.remaining = remaining
		q.observedAt = time.Now()
	}
	q.limit = limit
	q.remaining = min(q.remaining, remaining)
	q.window = time.Duration(seconds) * time.Second
}

// AwaitQuota lets one image at a time fetch its child manifests, and only if the quota has room for them.
// Otherwise several images might each get halfway, use it all up, and have to start again. Call done once the
// manifests are fetched.
func (i *Image) AwaitQuota() (done func(), err error) {
	q := &i.limiter.quota
	q.mutex.Lock()
	metered := q.limit > 0
	q.mutex.Unlock()
	if !metered || len(i.Root.Children) == 0 {
		return func() {}, nil
	}
	q.imageLock.Lock()
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.remaining-min(len(i.Root.Children), q.limit/2) < q.limit/finishReserveDivisor {
		q.imageLock.Unlock()
		return nil, q.exhausted(i.registry.host)
	}
	return q.imageLock.Unlock, nil
}

// take counts one download. It fails if no more than 1/reserveDivisor of the limit is left.
func (q *quota) take(host string, reserveDivisor int) error {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.limit > 0 && q.remaining <= q.limit/reserveDivisor {
		return q.exhausted(host)
	}
	q.remaining--
	return nil
}

func (q *quota) exhausted(host string) error {
	until := time.Now().Add(min(cmp.Or(q.window/6, time.Minute), maxPause))
	return pausedError{RateLimited.Errorf("%s allows only %d more of its %d pulls, which are left to the nodes: wait, or give a login with a larger quota",
		host, max(q.remaining, 0), q.limit), until}
}
