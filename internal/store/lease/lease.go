// Package lease keeps writers and prunes from working on a store at the same time, without conditional
// writes. Each side first writes a lease and then lists the other side's, so at least one sees the
// other. docs/store-format.md has the protocol and its assumptions.
package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
	"github.com/imagevault/imagevault/internal/waiting"
)

// Reasons for which work under a lease fails.
const (
	Lapsed fault.Reason = "LeaseLapsed"
	Busy   fault.Reason = "StoreBusy"
)

const (
	// lifetime is how long others respect a lease after its last renewal, by the store's clock.
	lifetime = 5 * time.Minute
	// usableFor is how long the owner relies on a lease after its last renewal. The rest of the lifetime
	// is a margin for requests in flight.
	usableFor     = 2 * time.Minute
	renewInterval = 30 * time.Second
	// requestTimeout covers all attempts at a request, so the last starts well within that margin.
	requestTimeout = time.Minute

	minPollInterval = 100 * time.Millisecond
	maxPollInterval = 5 * time.Second

	// held is the content of a lease that has not ended.
	held = "held\n"
)

// Lease is one lease object, which is renewed in the background until End. Once it has lapsed or ended,
// it never becomes valid again.
type Lease struct {
	backend      backend.Backend
	key          string
	stopRenewing func()
	// mayDelete reports whether the store is known to let this process delete leases and commit notices.
	mayDelete func() bool
	// guard is set if the store had no room for the lease. It must pass before each request.
	guard func(context.Context) error

	mutex   sync.Mutex
	renewed time.Time // when the last successful renewal was sent
	lapsed  bool
	// inDoubt is set once an attempt at a request has gone without a clear answer, and may still take effect.
	inDoubt bool
}

// forWriting takes a writer's lease. Prunes have priority: if one has announced itself, the writer ends
// its own lease, waits for the prune, and starts again.
func forWriting(ctx context.Context, b backend.Backend, mayDelete func() bool) (*Lease, error) {
	for {
		l, err := announce(ctx, b, layout.WriteLeasesPrefix, mayDelete)
		if err != nil {
			return nil, err
		}
		now, pruning, err := l.seesPrune(ctx)
		if err == nil && !pruning {
			return l, nil
		}
		l.End(ctx)
		if err != nil {
			return nil, err
		}
		if err := waitForPrune(ctx, b, now); err != nil {
			return nil, err
		}
	}
}

// seesPrune reports whether another's prune lease is in force. Only if there is one that has not been ended
// does it read and return the store's time, which costs two more requests.
func (l *Lease) seesPrune(ctx context.Context) (now time.Time, pruning bool, err error) {
	// At the zero time, no lease counts as expired.
	if pruning, err = anyInForce(ctx, l.backend, layout.PruneLeasesPrefix, l.key, now); err != nil || !pruning {
		return now, false, err
	}
	// List again afterwards, or a lease that was renewed in between could look expired.
	if now, err = l.storeTime(ctx); err != nil {
		return now, false, err
	}
	pruning, err = anyInForce(ctx, l.backend, layout.PruneLeasesPrefix, l.key, now)
	return now, pruning, err
}

// waitForPrune writes nothing, and so has to estimate the store's time from an earlier reading. That is
// safe because the writer looks again under its next lease.
func waitForPrune(ctx context.Context, b backend.Backend, reading time.Time) error {
	defer waiting.Begin(ctx, "a prune of %s to end; the lease of one that was killed expires after %s", b, lifetime)()
	start := time.Now()
	return poll(ctx, func() (bool, error) {
		pruning, err := anyInForce(ctx, b, layout.PruneLeasesPrefix, "", reading.Add(time.Since(start)))
		return !pruning, err
	})
}

// announce writes a new lease below prefix and starts renewing it.
func announce(ctx context.Context, b backend.Backend, prefix string, mayDelete func() bool) (*Lease, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	l := &Lease{backend: b, key: prefix + rand.Text(), mayDelete: mayDelete, renewed: time.Now()}
	if err := l.renew(ctx); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewals sync.WaitGroup
	l.stopRenewing = func() {
		stop()
		renewals.Wait()
	}
	renewals.Go(func() {
		for delay := renewInterval; waiting.Sleep(ctx, delay) == nil; {
			if delay = renewInterval; l.renew(ctx) != nil { // if renewals keep failing, check reports the lapse
				delay = maxPollInterval
			}
		}
	})
	return l, nil
}

func (l *Lease) renew(ctx context.Context) error {
	sent := time.Now()
	if err := l.check(); err != nil {
		return err
	}
	if _, err := uncancelled(ctx, func(ctx context.Context) error { return l.backend.Put(ctx, l.key, []byte(held)) }); err != nil {
		return err
	}
	if err := l.check(); err != nil { // if the request was slow, others may have seen the lease expire
		return err
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.renewed = sent
	return nil
}

// check returns an error if the lease has lapsed or ended.
func (l *Lease) check() error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	// Ask both clocks: the monotonic one stops while a machine sleeps, and the wall clock can be set back.
	l.lapsed = l.lapsed || max(time.Since(l.renewed), time.Since(l.renewed.Round(0))) > usableFor
	if l.lapsed {
		return backend.Errorf(Lapsed, "this process stalled or lost touch with %s for over %s, so its lease lapsed: try again", l.backend, usableFor)
	}
	return nil
}

// Do sends a request that is safe only while the lease is valid. It fails if the lease has lapsed,
// either before the request or by the time of the answer.
func (l *Lease) Do(ctx context.Context, request func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := l.check(); err != nil {
		return err
	}
	if l.guard != nil {
		if err := l.guard(ctx); err != nil {
			return err
		}
	}
	inDoubt, err := uncancelled(ctx, request)
	l.mutex.Lock()
	l.inDoubt = l.inDoubt || inDoubt
	l.mutex.Unlock()
	if err != nil {
		return err
	}
	return l.check()
}

// Put writes an object through Do.
func (l *Lease) Put(ctx context.Context, key string, data []byte) error {
	return l.Do(ctx, func(ctx context.Context) error { return l.backend.Put(ctx, key, data) })
}

// Ensure writes, through Do, the entries that the store does not have yet. See objects.Ensure.
func (l *Lease) Ensure(ctx context.Context, entries ...objects.Entry) error {
	return objects.Ensure(ctx, l.backend, l.Put, entries...)
}

// Delete deletes an object through Do.
func (l *Lease) Delete(ctx context.Context, key string) error {
	return l.Do(ctx, func(ctx context.Context) error { return l.backend.Delete(ctx, key) })
}

// Clear ends a commit notice through Do. It deletes the object, or empties it if it may not.
func (l *Lease) Clear(ctx context.Context, key string) error {
	if l.mayDelete() {
		if err := l.Delete(ctx, key); err == nil {
			return nil
		}
	}
	return l.Put(ctx, key, nil)
}

// End ends the lease by deleting its object, or by emptying it if it may not. If that fails, or an earlier
// request may still take effect, the lease is left to expire.
func (l *Lease) End(ctx context.Context) {
	l.stopRenewing()
	l.mutex.Lock()
	inDoubt := l.inDoubt
	l.lapsed = true
	l.mutex.Unlock()
	if inDoubt {
		return
	}
	if ctx.Err() != nil {
		ctx = backend.WithPatience(context.WithoutCancel(ctx), backend.Brief)
	}
	if l.mayDelete() {
		if _, err := uncancelled(ctx, func(ctx context.Context) error { return l.backend.Delete(ctx, l.key) }); err == nil || fault.ReasonOf(err) == backend.Unreachable {
			return
		}
	}
	_, _ = uncancelled(ctx, func(ctx context.Context) error { return l.backend.Put(ctx, l.key, nil) })
}

// uncancelled waits for a request's answer even if ctx ends, because cancelling a request does not keep
// it from taking effect. The end of ctx only stops further attempts. It reports whether one of them may
// still take effect.
func uncancelled(ctx context.Context, request func(context.Context) error) (inDoubt bool, _ error) {
	change := &backend.Change{Unwanted: ctx.Done()}
	ctx, cancel := context.WithTimeout(backend.WithChange(context.WithoutCancel(ctx), change), requestTimeout)
	defer cancel()
	err := request(ctx)
	if change.Outcome != backend.Unreported {
		return change.Outcome == backend.InDoubt, err
	}
	return err != nil && !slices.Contains([]fault.Reason{backend.AccessDenied, backend.NotWritable, backend.Full}, fault.ReasonOf(err)), err
}

// InForce reports whether a listed lease has neither ended nor expired at the store's time now.
func InForce(lease backend.Object, now time.Time) bool {
	return lease.Size > 0 && now.Sub(lease.Modified) <= lifetime
}

// anyInForce reports whether a lease below prefix, other than the one with the key own, is in force.
func anyInForce(ctx context.Context, b backend.Backend, prefix, own string, now time.Time) (bool, error) {
	for object, err := range b.Scan(ctx, prefix) {
		if err != nil {
			return false, err
		}
		if object.Key != own && layout.IsLease(object.Key) && InForce(object, now) {
			return true, nil
		}
	}
	return false, nil
}

// poll calls done until it returns true or an error. The intervals grow with the wait, and add an eighth to it at most.
func poll(ctx context.Context, done func() (bool, error)) error {
	for start := time.Now(); ; {
		if done, err := done(); err != nil || done {
			return err
		}
		if err := waiting.Sleep(ctx, min(max(time.Since(start)/8, minPollInterval), maxPollInterval)); err != nil {
			return err
		}
	}
}

// storeTime reads the store's clock from the lease's own object, which no other process writes. The reading
// is behind by up to a renewInterval, which only makes other leases last longer.
func (l *Lease) storeTime(ctx context.Context) (time.Time, error) {
	now, err := l.backend.Modified(ctx, l.key)
	if lapsed := l.check(); lapsed != nil {
		return now, lapsed
	}
	if errors.Is(err, backend.ErrNotFound) {
		return now, backend.Errorf(backend.UnusableAnswer, "%s does not show a lease that was just written to it: check for a cache or proxy in between", l.backend)
	}
	return now, err
}
