package lease

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/waiting"
)

const (
	// patience is how long a prune keeps new writers out while it waits for the running ones.
	patience = 2 * time.Second
	// turnLength is how long a prune then goes on starting changes.
	turnLength = 1500 * time.Millisecond
	// restMargin lets a writer that has seen the end of a turn take its lease before the next.
	restMargin = 500 * time.Millisecond
	// guardInterval is how often a turn without a lease looks for writers. It is shorter than any export, which makes
	// several writes in sequence.
	guardInterval = 5 * time.Millisecond

	// A prune that has had no turn for starvedAfter, although starvedAttempts sets of writers have come and
	// gone, keeps new writers out until the running ones end. One long export never causes that.
	starvedAfter    = 10 * time.Minute
	starvedAttempts = 3
	// maxWaitForTurn is how long a prune waits for a turn before it gives up.
	maxWaitForTurn = 30 * time.Minute
)

// ErrTurnOver is the error of a request that was not sent, and belongs in the next turn.
var ErrTurnOver = errors.New("the prune's turn is over")

// Turn is a short period in which a prune has the store to itself.
type Turn struct {
	*Lease
	// Now is the store's time at the start of the turn, or a lower bound of it.
	Now time.Time
	// Full says that the store had no room for the lease, so Now may be far behind.
	Full bool
	// Length is how long the prune should go on starting changes.
	Length time.Duration
}

// Read calls read, and makes sure that no export runs meanwhile. A lease guarantees that. In a full store the turn
// has none, so it polls for exports during the read, and returns ErrTurnOver if it sees one.
func (t Turn) Read(ctx context.Context, read func(context.Context) error) error {
	if !t.Full {
		return read(ctx)
	}
	done := make(chan error, 1)
	go func() { done <- read(ctx) }()
	for {
		if err := t.guard(ctx); err != nil {
			return cmp.Or(<-done, err)
		}
		select {
		case err := <-done:
			return err
		case <-time.After(guardInterval):
		}
	}
}

// Turns gives one prune its turns, and leaves the store to the writers in between.
type Turns struct {
	backend backend.Backend
	// Prepare, if set, is called before each attempt at a turn, while writers are still let in.
	Prepare func(context.Context) error

	taken     bool
	restUntil time.Time

	mutex sync.Mutex
	// reading is the newest time that the store has shown, and readAt when it did.
	reading, readAt time.Time
}

// NewTurns returns the Turns of a new prune. It takes no lease yet.
func NewTurns(b backend.Backend) *Turns { return &Turns{backend: b, readAt: time.Now()} }

// Take calls work once no writer is left. The reason of the error is Busy if another prune has a lease at the
// first turn, or the writers take too long.
func (t *Turns) Take(ctx context.Context, work func(Turn) error) error {
	if err := waiting.Sleep(ctx, time.Until(t.restUntil)); err != nil {
		return err
	}
	start := time.Now()
	waitCtx, cancel := context.WithTimeout(ctx, maxWaitForTurn)
	defer cancel()
	endWait := sync.OnceFunc(waiting.Begin(ctx, "the exports to %s to end; the lease of one that was killed expires after %s", t.backend, lifetime))
	defer endWait()
	for attempts := 0; ; attempts++ {
		if t.Prepare != nil {
			if err := t.Prepare(ctx); err != nil {
				return err
			}
		}
		starved := attempts >= starvedAttempts && time.Since(start) >= starvedAfter
		began := time.Now()
		turn, running, err := t.attempt(waitCtx, starved)
		if err == nil && len(running) == 0 {
			endWait()
			t.taken = true
			err = work(turn)
			turn.End(ctx)
			t.restAfter(began)
			return err
		}
		if err == nil {
			t.restAfter(began)
			err = t.waitForEnd(waitCtx, running)
		}
		if err != nil && ctx.Err() == nil && waitCtx.Err() != nil {
			return backend.Errorf(Busy, "an export to %s is still running after %s: try again when it has ended", t.backend, maxWaitForTurn)
		} else if err != nil {
			return err
		}
	}
}

// restAfter lets writers in for as long as they were kept out. Those of earlier versions double their
// delay between looks, and could miss a shorter gap again and again.
func (t *Turns) restAfter(began time.Time) {
	t.restUntil = time.Now().Add(min(time.Since(began), maxPollInterval) + restMargin)
}

// attempt takes a lease. If others stay in force, it ends its own and returns their keys.
func (t *Turns) attempt(ctx context.Context, starved bool) (turn Turn, running []string, err error) {
	l, err := announce(ctx, t.backend, layout.PruneLeasesPrefix, func() bool { return true })
	if fault.ReasonOf(err) == backend.Full {
		return t.attemptWithoutRoom(ctx)
	} else if err != nil {
		return Turn{}, nil, err
	}
	turn = Turn{Lease: l, Length: turnLength}
	start := time.Now()
	err = poll(ctx, func() (_ bool, err error) {
		if turn.Now, err = l.storeTime(ctx); err != nil {
			return false, err
		}
		t.mutex.Lock()
		t.reading, t.readAt = turn.Now, time.Now()
		t.mutex.Unlock()
		if running, err = t.inForce(ctx, l.key, turn.Now); err != nil {
			return false, err
		}
		pruning := slices.ContainsFunc(running, func(key string) bool { return strings.HasPrefix(key, layout.PruneLeasesPrefix) })
		if pruning && !t.taken {
			return false, backend.Errorf(Busy, "another prune is at work in %s: try again when it has ended, or %s after it died", t.backend, lifetime)
		}
		return len(running) == 0 || pruning || !starved && time.Since(start) >= patience, nil
	})
	if err != nil || len(running) > 0 {
		l.End(ctx)
		return Turn{}, running, err
	}
	if starved { // the next turn may be as hard to get
		turn.Length = max(turnLength, time.Since(start))
	}
	return turn, nil, nil
}

// attemptWithoutRoom gives a turn in a store that refuses a lease because it is full. Such a store refuses
// the writers' leases too, so before each request the turn checks that it still does, and that no writer has one.
func (t *Turns) attemptWithoutRoom(ctx context.Context) (Turn, []string, error) {
	l := &Lease{
		backend: t.backend, key: layout.PruneLeasesPrefix + rand.Text(), renewed: time.Now(),
		stopRenewing: func() {}, mayDelete: func() bool { return true },
	}
	l.guard = func(ctx context.Context) error {
		if _, err := uncancelled(ctx, func(ctx context.Context) error { return t.backend.Put(ctx, l.key, []byte(held)) }); err == nil {
			return ErrTurnOver
		} else if fault.ReasonOf(err) != backend.Full {
			return err
		}
		writing, err := anyInForce(ctx, t.backend, layout.WriteLeasesPrefix, "", t.estimate())
		if writing {
			return ErrTurnOver
		}
		return err
	}
	running, err := t.inForce(ctx, "", t.estimate())
	return Turn{Lease: l, Now: t.estimate(), Full: true, Length: turnLength}, running, err
}

// waitForEnd waits, with no lease, until none of the given ones is in force and the writers have had their time.
func (t *Turns) waitForEnd(ctx context.Context, keys []string) error {
	err := poll(ctx, func() (bool, error) {
		running, err := t.inForce(ctx, "", t.estimate())
		return !slices.ContainsFunc(running, func(key string) bool { return slices.Contains(keys, key) }), err
	})
	if err != nil {
		return err
	}
	return waiting.Sleep(ctx, time.Until(t.restUntil))
}

// inForce returns the keys of the leases in force at the store's time now, except own.
func (t *Turns) inForce(ctx context.Context, own string, now time.Time) ([]string, error) {
	var keys []string
	for _, prefix := range []string{layout.PruneLeasesPrefix, layout.WriteLeasesPrefix} {
		for object, err := range t.backend.Scan(ctx, prefix) {
			if err != nil {
				return nil, err
			}
			if object.Key != own && layout.IsLease(object.Key) && InForce(object, now) {
				t.observe(object.Modified)
				keys = append(keys, object.Key)
			}
		}
	}
	return keys, nil
}

// observe advances the estimate of the store's clock to a time that an object shows, if that is later.
func (t *Turns) observe(reached time.Time) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if reached.After(t.reading.Add(time.Since(t.readAt))) {
		t.reading, t.readAt = reached, time.Now()
	}
}

// estimate returns the earliest that the store's time can be, for when there is no lease to read it from.
func (t *Turns) estimate() time.Time {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return t.reading.Add(time.Since(t.readAt))
}
