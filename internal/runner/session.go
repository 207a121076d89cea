package runner

import (
	"cmp"
	"context"
	"crypto/x509"
	"log"
	"net/http"
	"sync"
	"time"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backends"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/work"
)

// probeInterval is how often some services let one key be written.
const probeInterval = time.Second

// Session is one run of a Job.
type Session struct {
	work.Order
	Backend backend.Backend
	Log     *log.Logger

	events         *log.Logger
	encodedOrder   []byte
	roots          *x509.CertPool
	cloudTransport http.RoundTripper

	mutex      sync.Mutex
	storeFault error

	probing  sync.Mutex
	probedAt time.Time
	probeErr error
}

// Open opens the store that the last probe found, and no other.
func (s *Session) Open(ctx context.Context) (*store.Store, error) {
	return openProbed(ctx, s.Backend, s.StoreID)
}

// OpenFrom is Open for the store that the Job copies from.
func (s *Session) OpenFrom(ctx context.Context) (*store.Store, error) {
	from, err := backends.Open(s.From, s.roots)
	if err != nil {
		return nil, err
	}
	return openProbed(backend.WithPatience(ctx, backend.Brief), from, s.FromID)
}

func openProbed(ctx context.Context, b backend.Backend, id string) (*store.Store, error) {
	opened, err := store.Open(ctx, b)
	if fault.ReasonOf(err) == store.NotAStore || err == nil && opened.ID() != id {
		return nil, storeChanged.Errorf("the store at %s was emptied or replaced since it was probed", b)
	}
	return opened, err
}

// StoreWorks probes the store again. Call it after an error, to tell a broken store, for which no image is
// to blame, from one that fails only some image.
func (s *Session) StoreWorks(ctx context.Context) bool {
	ctx = backend.WithPatience(ctx, backend.Brief)
	opened, err := s.Open(ctx)
	if err == nil {
		err = s.probe(ctx, opened)
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.storeFault = cmp.Or(s.storeFault, err)
	return err == nil
}

// probe writes to the store, unless it has just done so. Images tend to fail together, and then share a verdict.
func (s *Session) probe(ctx context.Context, opened *store.Store) error {
	s.probing.Lock()
	defer s.probing.Unlock()
	if time.Since(s.probedAt) >= probeInterval {
		s.probeErr = opened.QuickProbe(ctx)
		s.probedAt = time.Now()
	}
	return s.probeErr
}

// StoreFault is the first error that StoreWorks met, or nil.
func (s *Session) StoreFault() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.storeFault
}
