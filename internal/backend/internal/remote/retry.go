// Package remote is what the back ends that speak HTTP share: repeating requests, resuming downloads, and
// refusing the answers of proxies.
package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/httpx"
	"github.com/imagevault/imagevault/internal/waiting"
)

// answerTimeouts limit the attempts at a small request. The first is short, since its connection may be
// dead, and the second allows for a slow server. A request that runs into both is given up.
var answerTimeouts = [...]time.Duration{10 * time.Second, 40 * time.Second}

const (
	// MaxSmallSize is the largest object whose upload takes seconds even on a slow link.
	MaxSmallSize = 64 << 10
	// keyInterval is how often Google Cloud Storage and R2 let one key be written.
	keyInterval = time.Second
	// confirmPatience is how long to try to find out whether a change has taken effect.
	confirmPatience = 2 * time.Second
	slowUpload      = 20 * time.Second
)

// Trouble classifies a failed attempt, which decides whether and for how long it is retried.
type Trouble int

// The kinds of Trouble.
const (
	Final       Trouble = iota // success, or an error that will not pass
	unreachable                // the request was not sent
	Throttled                  // it was refused for now
	Failed                     // the server failed, and is no longer working on it
	garbled                    // the answer is not the service's
	Lost                       // the answer is missing, so the server may still be at work
	silent                     // like lost, after a timeout
)

// TroubleOfStatus classifies a refusal by its HTTP status alone.
func TroubleOfStatus(status int) Trouble {
	switch {
	case status == http.StatusTooManyRequests:
		return Throttled
	case status == http.StatusBadGateway, status == http.StatusGatewayTimeout, status == 499, status >= 520: // those of nginx and Cloudflare
		return Lost
	case status == http.StatusInternalServerError, status == http.StatusServiceUnavailable, status == http.StatusRequestTimeout:
		return Failed
	}
	return Final
}

func (r *Retrier) troubleOf(err error) Trouble {
	if kind, refused := r.Refusal(err); refused {
		return kind
	}
	connection, _ := errors.AsType[*net.OpError](err)
	timeout, _ := errors.AsType[net.Error](err)
	switch {
	case err == nil, backend.Cause(err) != nil, httpx.Untrusted(err), errors.Is(err, http.ErrSchemeMismatch),
		errors.As(err, new(tls.RecordHeaderError)), fault.ReasonOf(err) == httpx.ForbiddenAddress:
		return Final
	case errors.As(err, new(Unusable)):
		return garbled
	case connection != nil && slices.Contains([]string{"dial", "proxyconnect", "remote error"}, connection.Op),
		strings.Contains(err.Error(), "TLS handshake timeout"): // net/http does not export this error
		return unreachable
	case timeout != nil && timeout.Timeout():
		return silent
	}
	return Lost
}

// Request is a request that is safe to repeat.
type Request struct {
	Send func(context.Context) error
	// Bulky is set if a healthy attempt may take minutes. It then has no time limit while bytes move.
	Bulky bool
	// TookEffect is set for a Put or Delete. It reports whether the store shows the change, as made since that
	// moment.
	TookEffect func(ctx context.Context, since time.Time) (bool, error)
}

// Retrier repeats the requests to one endpoint.
type Retrier struct {
	Host string
	// Refusal reports whether an error is the service's own answer, and of which kind.
	Refusal func(error) (kind Trouble, refused bool)
	// LearntFrom, if set, reports whether a refusal that would be final is worth one more attempt, because the client
	// has learnt a setting from it, such as the region.
	LearntFrom func(error) bool

	// reached is set once the endpoint has answered. Until then, a wrong address is likelier than an outage.
	reached atomic.Bool
	// gaveUp is when a request last ran out of patience, or nil if one has succeeded since. Requests that follow soon
	// fail fast, and do not each wait for the same outage.
	gaveUp atomic.Pointer[time.Time]
}

func (r *Retrier) patience(ctx context.Context) backend.Patience {
	patience := backend.PatienceOf(ctx)
	if last := r.gaveUp.Load(); last != nil && time.Since(*last) < patience.Failing {
		return backend.Patience{}
	}
	if !r.reached.Load() {
		patience.Unreachable = min(patience.Unreachable, backend.Brief.Unreachable)
	}
	return patience
}

// Do sends a request until it succeeds, fails for good, or has used up the context's patience.
func (r *Retrier) Do(ctx context.Context, req Request) error {
	c := &call{Retrier: r, Request: req, patience: r.patience(ctx), change: new(backend.Change)}
	if req.TookEffect != nil {
		c.change = backend.ChangeOf(ctx)
		c.change.Outcome = backend.Settled
	}
	again := false
	err := waiting.Retry(ctx, r.Host, c.patience.Failing, func() (_ bool, err error) {
		again, err = c.attempt(ctx)
		return again, err
	})
	switch {
	case r.troubleOf(err) == Final:
		r.gaveUp.Store(nil)
	case errors.Is(ctx.Err(), context.Canceled):
		return ctx.Err()
	case (again || c.exhausted) && time.Since(c.failingSince) > backend.Patient.Failing/2:
		r.gaveUp.Store(new(time.Now()))
	}
	if err != nil && ctx.Err() != nil && c.lastErr != nil {
		return c.lastErr // says more than that the deadline has passed
	}
	return err
}

// call is the state of one request across its attempts.
type call struct {
	*Retrier
	Request
	patience backend.Patience
	change   *backend.Change

	failures, timeouts int
	failingSince       time.Time
	lastErr            error
	exhausted          bool
}

func (c *call) attempt(ctx context.Context) (again bool, err error) {
	if c.failures > 0 && closed(c.change.Unwanted) {
		return false, context.Canceled
	}
	sent := time.Now()
	err = c.sendOnce(ctx)
	trouble := c.troubleOf(err)
	_, answered := c.Refusal(err)
	if err == nil || answered || errors.Is(err, ErrCut) {
		c.reached.Store(true)
	}
	if trouble == Final {
		c.failures++
		return c.failures == 1 && c.LearntFrom != nil && c.LearntFrom(err), err
	}
	if c.TookEffect != nil && c.confirm(ctx, trouble, sent) {
		return false, nil
	}
	if ctx.Err() != nil {
		return false, err
	}
	if c.failures++; c.failures == 1 {
		c.failingSince = sent
	}
	c.lastErr = err
	c.exhausted = c.outOfPatience(trouble)
	return !c.exhausted, err
}

// sendOnce makes one attempt, and tells the user if its answer is late.
func (c *call) sendOnce(ctx context.Context) error {
	if c.Bulky {
		defer c.reportIfSlow(ctx)()
		return c.Send(ctx)
	}
	defer waiting.Begin(ctx, "%s to answer", c.Host)()
	ctx, cancel := context.WithTimeout(ctx, answerTimeouts[c.timeouts])
	defer cancel()
	err := c.Send(ctx)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// reportIfSlow tells the user of a bulky attempt only once it has outlasted a slow link's usual time.
func (c *call) reportIfSlow(ctx context.Context) (end func()) {
	begun := make(chan func(), 1)
	timer := time.AfterFunc(slowUpload, func() { begun <- waiting.Begin(ctx, "%s to take an upload", c.Host) })
	return func() {
		if !timer.Stop() {
			(<-begun)()
		}
	}
}

// confirm checks whether a failed Put or Delete has taken effect after all. That happens if only its answer was lost,
// or if it was throttled because another writer was writing the same content to the key.
func (c *call) confirm(ctx context.Context, trouble Trouble, sent time.Time) bool {
	if trouble == unreachable || trouble == Failed {
		return false
	}
	if trouble == Throttled {
		sent = sent.Add(-keyInterval)
	}
	done := false
	ctx, cancel := context.WithTimeout(ctx, answerTimeouts[0])
	defer cancel()
	_ = waiting.Retry(ctx, c.Host, confirmPatience, func() (again bool, err error) {
		done, err = c.TookEffect(ctx, sent)
		return trouble != Throttled && c.troubleOf(err) != Final, err
	})
	switch {
	case done:
	case trouble == Throttled:
		_ = waiting.Sleep(ctx, keyInterval) // the caller looks at ctx
	default:
		c.change.Outcome = backend.InDoubt
	}
	return done
}

func (c *call) outOfPatience(trouble Trouble) bool {
	switch elapsed := time.Since(c.failingSince); trouble {
	case unreachable:
		return c.failures > 1 && elapsed >= c.patience.Unreachable
	case garbled:
		return c.failures > 2 && elapsed >= min(c.patience.Failing, backend.Brief.Unreachable)
	case silent:
		c.timeouts++
		return c.timeouts == len(answerTimeouts) || c.patience.Failing == 0
	default:
		// A forwarded port with nothing behind it closes each connection. Otherwise, waiting.Retry keeps the time.
		return !c.reached.Load() && elapsed >= backend.Brief.Failing
	}
}

func closed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
