package lease

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/layout"
)

const (
	// joinWindow is how long after it was granted a lease accepts more writers.
	joinWindow = 30 * time.Second
	// lookInterval is how often writers that join a lease look for a prune. Once there is one, later writers take a
	// new lease and so wait for it. Otherwise a steady stream of writers would keep the shared lease alive, and the
	// prune would not get its turn.
	lookInterval = 500 * time.Millisecond
	// maxWaitForRight limits how long the end of a lease waits to learn whether it may delete.
	maxWaitForRight = time.Second
)

// Writers lets the concurrent writers of one process share a lease, since each lease costs three requests.
type Writers struct {
	backend backend.Backend

	mutex  sync.Mutex
	newest *sharedLease
	// mayDelete is nil until the first lease.
	mayDelete func() bool
}

type sharedLease struct {
	// These are guarded by Writers.mutex.
	users             int
	looked            time.Time
	looking, sawPrune bool

	cancel context.CancelFunc
	ready  chan struct{}
	// These are set before ready is closed.
	lease   *Lease
	granted time.Time
	err     error
}

// NewWriters returns the Writers of a store. It takes no lease yet.
func NewWriters(b backend.Backend) *Writers { return &Writers{backend: b} }

// Run calls work with a writer's lease, after waiting for any prune that has announced itself. The last
// call that uses the lease ends it.
func (w *Writers) Run(ctx context.Context, work func(*Lease) error) error {
	shared := w.join(ctx)
	defer w.leave(ctx, shared)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-shared.ready:
	}
	if shared.err != nil {
		return shared.err
	}
	return work(shared.lease)
}

func (w *Writers) join(ctx context.Context) *sharedLease {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.mayDelete == nil {
		w.mayDelete = tryDeleting(ctx, w.backend)
	}
	if w.newest == nil || !w.newest.joinable() {
		// The lease must outlive the caller that started it, if others have joined.
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		shared := &sharedLease{cancel: cancel, ready: make(chan struct{})}
		w.newest = shared
		go func() {
			defer close(shared.ready)
			shared.lease, shared.err = forWriting(ctx, w.backend, w.mayDelete)
			shared.granted = time.Now()
		}()
	} else if w.newest.dueToLook() {
		w.newest.looking = true
		go w.lookForPrune(context.WithoutCancel(ctx), w.newest)
	}
	w.newest.users++
	return w.newest
}

// lookForPrune runs in the background, since the lease protects its writers whatever the answer is.
func (w *Writers) lookForPrune(ctx context.Context, shared *sharedLease) {
	_, pruning, err := shared.lease.seesPrune(backend.WithPatience(ctx, backend.Brief))
	w.mutex.Lock()
	defer w.mutex.Unlock()
	shared.looked, shared.looking, shared.sawPrune = time.Now(), false, err == nil && pruning
}

// tryDeleting finds out in the background whether the credentials may delete, by deleting a lease that does not
// exist. It returns a function that gives the answer. A writer without that right then wastes no round trip on a
// refused deletion.
func tryDeleting(ctx context.Context, b backend.Backend) (allowed func() bool) {
	var deleted atomic.Bool
	known := make(chan struct{})
	go func() {
		defer close(known)
		deleted.Store(b.Delete(backend.WithPatience(context.WithoutCancel(ctx), backend.Brief), layout.WriteLeasesPrefix+rand.Text()) == nil)
	}()
	deadline := time.Now().Add(maxWaitForRight)
	return func() bool {
		select {
		case <-known:
		case <-time.After(time.Until(deadline)):
		}
		return deleted.Load()
	}
}

func (w *Writers) leave(ctx context.Context, shared *sharedLease) {
	w.mutex.Lock()
	shared.users--
	last := shared.users == 0
	w.mutex.Unlock()
	if !last {
		return
	}
	shared.cancel()
	<-shared.ready
	if shared.err == nil {
		shared.lease.End(ctx)
	}
}

func (s *sharedLease) joinable() bool {
	select {
	case <-s.ready:
		return s.users > 0 && s.err == nil && !s.sawPrune && time.Since(s.granted) < joinWindow
	default:
		return s.users > 0
	}
}

func (s *sharedLease) dueToLook() bool {
	select {
	case <-s.ready:
		return s.err == nil && !s.looking && min(time.Since(s.granted), time.Since(s.looked)) >= lookInterval
	default:
		return false
	}
}
