package store

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/imagevault/imagevault/internal/fault"
)

// Writers and prunes keep apart by leases: each side announces itself and then looks for the other,
// so at least one sees the other. docs/store-format.md has the protocol and what it assumes.
const (
	leasesPrefix = "imagevault/leases/"
	writeLeases  = leasesPrefix + "write/"
	pruneLeases  = leasesPrefix + "prune/"

	// leaseLife is how long others respect a lease after its last renewal, by the store's clock.
	leaseLife = 5 * time.Minute
	// leaseTrust is how long its owner acts on it. The rest of its life is for requests under way.
	leaseTrust     = 2 * time.Minute
	leaseRenewal   = 30 * time.Second
	requestTimeout = time.Minute
	firstPause     = 100 * time.Millisecond
	longestPause   = 5 * time.Second
)

// lease is one announcement. Once it has lapsed or ended, it never counts again.
type lease struct {
	backend Backend
	key     string
	stop    func()

	mutex   sync.Mutex
	renewed time.Time // when the last renewal that succeeded was sent
	lapsed  bool
	// unsure says that a change got no answer, and so may still take effect.
	unsure bool
}

// announce writes a lease, and renews it until it is ended.
func (s *Store) announce(ctx context.Context, prefix string) (*lease, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	l := &lease{backend: s.backend, key: prefix + rand.Text(), renewed: time.Now()}
	if err := l.renew(ctx); err != nil {
		return nil, err
	}
	ended := make(chan struct{})
	var renewals sync.WaitGroup
	l.stop = func() { close(ended); renewals.Wait() }
	renewals.Go(func() {
		for {
			select {
			case <-ended:
				return
			case <-time.After(leaseRenewal):
				_ = l.renew(ctx) // check notices if too many fail
			}
		}
	})
	return l, nil
}

func (l *lease) renew(ctx context.Context) error {
	sent := time.Now()
	if err := l.check(); err != nil {
		return err
	}
	if err := finishRequest(ctx, func(ctx context.Context) error { return l.backend.Put(ctx, l.key, []byte("held\n")) }); err != nil {
		return err
	}
	if err := l.check(); err != nil { // others may have seen it expire meanwhile
		return err
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.renewed = sent
	return nil
}

func (l *lease) check() error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	// The monotonic clock stands still while a machine sleeps, and the wall clock can be set back.
	l.lapsed = l.lapsed || max(time.Since(l.renewed), time.Since(l.renewed.Round(0))) > leaseTrust
	if l.lapsed {
		return failure(LeaseLapsed, "this process stalled or lost touch with %s for over %s, so its lease lapsed: try again", l.backend, leaseTrust)
	}
	return nil
}

// change sends a request that is safe only while the lease lasts.
func (l *lease) change(ctx context.Context, request func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := l.check(); err != nil {
		return err
	}
	err := finishRequest(ctx, request)
	if err == nil {
		return l.check()
	}
	if !slices.Contains([]fault.Reason{AccessDenied, NotWritable, Full}, fault.ReasonOf(err)) {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		l.unsure = true
	}
	return err
}

// end empties the lease, which takes no right to delete. Failing that, it expires.
func (l *lease) end(ctx context.Context) {
	l.stop()
	l.mutex.Lock()
	unsure := l.unsure
	l.lapsed = true
	l.mutex.Unlock()
	if !unsure {
		_ = finishRequest(ctx, func(ctx context.Context) error { return l.backend.Put(ctx, l.key, nil) })
	}
}

// finishRequest waits for the answer even if ctx ends, since a request cannot be called back.
func finishRequest(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	return request(ctx)
}

// leased reports whether a lease other than own is in force at a time that the store has reached.
func (s *Store) leased(ctx context.Context, prefix, own string, now time.Time) (bool, error) {
	for object, err := range s.backend.Scan(ctx, prefix) {
		if err != nil {
			return false, err
		}
		if object.Key != own && leaseShape.MatchString(object.Key) && inForce(object, now) {
			return true, nil
		}
	}
	return false, nil
}

func inForce(lease Object, now time.Time) bool {
	return lease.Size > 0 && now.Sub(lease.Modified) <= leaseLife
}

// now reads the store's clock.
func (s *Store) now(ctx context.Context) (time.Time, error) {
	if err := s.backend.Put(ctx, probeKey, []byte(probeText)); err != nil {
		return time.Time{}, err
	}
	return s.backend.Modified(ctx, probeKey)
}

// awaitNone waits until no lease below the prefix is in force, and returns the store's time.
func (s *Store) awaitNone(ctx context.Context, prefix string) (time.Time, error) {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		now, err := s.now(ctx)
		if err != nil {
			return now, err
		}
		if leased, err := s.leased(ctx, prefix, "", now); err != nil || !leased {
			return now, err
		}
		select {
		case <-ctx.Done():
			return now, ctx.Err()
		case <-time.After(pause):
		}
	}
}
