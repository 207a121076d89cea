package distribution

import (
	"context"
	"sync"
	"time"

	"github.com/imagevault/imagevault/internal/waiting"
)

const (
	firstInterval   = 100 * time.Millisecond
	longestInterval = 5 * time.Second
	// Below shortestInterval, requests are no longer spaced.
	shortestInterval = 5 * time.Millisecond
	// pauseAfter429 is a second, since most limits count requests by the second.
	pauseAfter429 = time.Second
)

// pacer spaces requests of one kind after a 429. Each 429 doubles the interval and each success shortens it, so
// it settles near the registry's limit.
type pacer struct {
	// turn queues the requests. Only the first is timed, so a new interval applies to all of them at once.
	turn chan struct{}

	mutex    sync.Mutex
	interval time.Duration
	next     time.Time
	slowedAt time.Time
	// limitedSince is the start of an unbroken series of 429s, or zero.
	limitedSince time.Time
}

func newPacer() *pacer { return &pacer{turn: make(chan struct{}, 1)} }

// await returns when a request may be sent. It calls hold, which waits out any pause, only at the head of the queue,
// so that requests do not all start together when a pause ends.
func (p *pacer) await(ctx context.Context, hold func() error) error {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		if err := hold(); err != nil {
			return err
		}
		delay := p.take()
		if delay <= 0 {
			return nil
		}
		if err := waiting.Sleep(ctx, delay); err != nil {
			return err
		}
	}
}

// take returns the time until the next request is due. If that is now, it counts the request.
func (p *pacer) take() time.Duration {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	delay := time.Until(p.next)
	if delay <= 0 {
		p.next = time.Now().Add(p.interval)
	}
	return delay
}

func (p *pacer) passed() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.limitedSince = time.Time{}
	switch {
	case p.interval > pauseAfter429: // more likely left by an outage than by a limit
		p.interval -= p.interval / 3
	case p.interval > shortestInterval:
		p.interval -= p.interval / 25
	default:
		p.interval = 0
	}
}

// limited records a 429, and returns for how long no request has passed.
func (p *pacer) limited(sent time.Time) time.Duration {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	now := time.Now()
	// Requests that were under way together count as one.
	if !sent.Before(p.slowedAt) {
		p.slowedAt = now
		p.interval = min(max(2*p.interval, firstInterval), longestInterval)
		p.next = now.Add(max(p.interval, pauseAfter429))
	}
	if p.limitedSince.IsZero() {
		p.limitedSince = now
	}
	return now.Sub(p.limitedSince)
}
