package lease

import (
	"context"
	"sync"
	"time"

	"github.com/imagevault/imagevault/internal/backend"
)

// joinWindow is how long after it was granted a lease accepts more writers. Later writers take a new
// lease and so look for a prune again. Otherwise a steady stream of them could starve it.
const joinWindow = 30 * time.Second

// Writers lets the concurrent writers of one process share a lease, since each lease costs three requests.
type Writers struct {
	backend backend.Backend

	mutex  sync.Mutex
	newest *sharedLease
}

type sharedLease struct {
	users  int // guarded by Writers.mutex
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
	if w.newest == nil || !w.newest.joinable() {
		// The lease must outlive the caller that started it, if others have joined.
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		shared := &sharedLease{cancel: cancel, ready: make(chan struct{})}
		w.newest = shared
		go func() {
			defer close(shared.ready)
			shared.lease, shared.err = forWriting(ctx, w.backend)
			shared.granted = time.Now()
		}()
	}
	w.newest.users++
	return w.newest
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
		return s.users > 0 && s.err == nil && time.Since(s.granted) < joinWindow
	default:
		return s.users > 0
	}
}
