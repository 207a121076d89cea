package distribution

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/imagevault/imagevault/internal/waiting"
)

const (
	// maxPause caps Retry-After, so that a wrong value cannot stop a registry's backups for days.
	maxPause = 6 * time.Hour
	// pauseAfterGivingUp is for a registry that goes on refusing, and does not say until when.
	pauseAfterGivingUp = time.Minute
	// minLimitedAttempts keeps a request from failing by bad luck, while others of its kind get through.
	minLimitedAttempts = 8
)

// rateLimiter delays requests after a 429. All requests to one registry with one credential share one.
type rateLimiter struct {
	host    string
	next    http.RoundTripper
	maxWait time.Duration
	quota   *Quota
	pacers  sync.Map // kind of request → *pacer

	mutex    sync.Mutex
	resumeAt time.Time
}

func newRateLimiter(host string, next http.RoundTripper, maxWait time.Duration) *rateLimiter {
	return &rateLimiter{host: host, next: next, maxWait: maxWait, quota: newQuota(host)}
}

// pausedError is a rate-limit error that says when to try again.
type pausedError struct {
	error
	until time.Time
}

func (p pausedError) Unwrap() error { return p.error }

// PausedUntil reports whether the error comes from a rate limit and, if so, when to try the registry again.
func PausedUntil(err error) (time.Time, bool) {
	found, ok := errors.AsType[pausedError](err)
	return found.until, ok
}

// RoundTrip implements http.RoundTripper.
func (l *rateLimiter) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	pace := l.pacerFor(request)
	endWait := func() {}
	defer func() { endWait() }()
	for attempt, start := 1, time.Now(); ; attempt++ {
		if err := l.wait(ctx, pace); err != nil {
			closeBody(request)
			return nil, err
		}
		sent := time.Now()
		response, err := l.next.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		l.quota.observe(response.Header)
		if response.StatusCode != http.StatusTooManyRequests {
			pace.passed()
			return response, nil
		}
		discard(response)
		if attempt == 1 {
			endWait = l.beginWait(ctx)
		}
		limitedFor := pace.limited(sent)
		delay, given := retryAfter(response.Header)
		if err := l.quota.usedUp(); err != nil && !given {
			return nil, err
		}
		if delay <= l.maxWait && (limitedFor >= l.maxWait || attempt >= minLimitedAttempts && time.Since(start) >= l.maxWait) {
			return nil, l.rateLimitError(l.pauseFor(l.maxWait + pauseAfterGivingUp))
		}
		l.pauseFor(delay)
		if request, err = rewind(request); err != nil {
			return nil, err
		}
	}
}

var endpoint = regexp.MustCompile(`/(manifests|referrers|blobs/uploads|blobs)/[^/]*$`)

// pacerFor has one pacer for each method and endpoint, because registries limit them separately: mostly, only
// the downloads of manifests are scarce.
func (l *rateLimiter) pacerFor(request *http.Request) *pacer {
	kind := request.Method
	if found := endpoint.FindStringSubmatch(request.URL.Path); found != nil {
		kind += " " + found[1]
	}
	found, _ := l.pacers.LoadOrStore(kind, newPacer())
	return found.(*pacer)
}

func (l *rateLimiter) beginWait(ctx context.Context) (end func()) {
	return waiting.Begin(ctx, "the rate limit of %s (HTTP 429)", l.host)
}

// wait returns when the pause is over and it is the request's turn.
func (l *rateLimiter) wait(ctx context.Context, pace *pacer) error {
	defer l.beginWait(ctx)()
	return pace.await(ctx, func() error {
		for {
			until := l.pauseFor(0)
			delay := time.Until(until)
			if delay <= 0 {
				return nil
			} else if delay > l.maxWait {
				return l.rateLimitError(until)
			}
			// Another response may extend the pause meanwhile.
			if err := waiting.Sleep(ctx, delay); err != nil {
				return err
			}
		}
	})
}

// pauseFor extends the pause to at least length from now, and returns its end.
func (l *rateLimiter) pauseFor(length time.Duration) time.Time {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if end := time.Now().Add(length); end.After(l.resumeAt) {
		l.resumeAt = end
	}
	return l.resumeAt
}

func (l *rateLimiter) rateLimitError(until time.Time) error {
	return pausedError{RateLimited.Errorf("%s is limiting requests (HTTP 429) until %s: wait, or give credentials with a larger quota",
		l.host, until.UTC().Format(time.RFC3339)), until}
}

// retryAfter parses the Retry-After header, which is either seconds or a date.
func retryAfter(header http.Header) (delay time.Duration, given bool) {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxPause), true
	}
	if date, err := http.ParseTime(text); err == nil {
		return min(time.Until(date), maxPause), true
	}
	return 0, false
}
