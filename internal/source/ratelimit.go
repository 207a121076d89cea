package source

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"time"
)

const (
	// maxRateLimitedAttempts is how many 429 responses one request may get before it fails.
	maxRateLimitedAttempts = 4
	// maxPause caps Retry-After, so that a wrong value cannot stop a registry's backups for days.
	maxPause = 6 * time.Hour
)

// rateLimiter delays requests after a 429, and tracks the pull quota. All requests to one registry with one
// credential share one.
type rateLimiter struct {
	host    string
	next    http.RoundTripper
	maxWait time.Duration
	quota   quota

	mutex    sync.Mutex
	resumeAt time.Time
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
	for attempt := 1; ; attempt++ {
		if err := l.wait(request.Context()); err != nil {
			return nil, err
		}
		response, err := l.next.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		l.quota.observe(response.Header)
		if response.StatusCode != http.StatusTooManyRequests {
			return response, nil
		}
		_ = response.Body.Close()
		until := l.pauseFor(retryAfter(response.Header, time.Second<<(attempt-1)))
		if attempt == maxRateLimitedAttempts || request.Body != nil {
			return nil, l.rateLimitError(until)
		}
	}
}

func (l *rateLimiter) wait(ctx context.Context) error {
	until := l.pauseFor(0)
	switch delay := time.Until(until); {
	case delay <= 0:
		return nil
	case delay > l.maxWait:
		return l.rateLimitError(until)
	default:
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delay):
			return l.wait(ctx) // another response may have extended the pause
		}
	}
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
	return pausedError{RateLimited.Errorf("%s is limiting requests (HTTP 429) until %s: wait, or give a login with a larger quota",
		l.host, until.UTC().Format(time.RFC3339)), until}
}

// retryAfter parses the Retry-After header, which is either seconds or a date.
func retryAfter(header http.Header, fallback time.Duration) time.Duration {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxPause)
	}
	if date, err := http.ParseTime(text); err == nil {
		return min(time.Until(date), maxPause)
	}
	return fallback
}
