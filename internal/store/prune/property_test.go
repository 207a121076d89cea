package prune_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend/backendtest"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/prune"
	"github.com/imagevault/imagevault/internal/store/verify"
)

var errNoAnswer = errors.New("no answer")

// process is one run of the program, which suffers one failure at a chosen call.
type process struct {
	world   *world
	failure failure
	at      int

	mutex  sync.Mutex
	random *rand.Rand
	calls  int
	dead   bool
	thaw   time.Time
}

type failure int

const (
	noFailure   failure = iota
	crashBefore         // the call has no effect, and nor has any later one
	crashAfter
	stall    // after the call, the whole process stands still for longer than a lease lasts
	lateCall // the call fails, and takes effect a minute later
	failureKinds
)

func (p *process) send(ctx context.Context, request string, effect func()) error {
	if request == "list imagevault/damage/" { // made under a mutex, where the fake clock cannot advance
		effect()
		return nil
	}
	p.mutex.Lock()
	p.calls++
	strikes, thaw := p.calls == p.at, p.thaw
	delay := time.Duration(p.random.Int64N(int64(2 * time.Second)))
	p.dead = p.dead || strikes && p.failure == crashBefore
	dead := p.dead
	p.dead = p.dead || strikes && p.failure == crashAfter
	if strikes && p.failure == stall {
		p.thaw = time.Now().Add(5*time.Minute + 100*delay)
	}
	p.mutex.Unlock()

	time.Sleep(max(delay, time.Until(thaw)))
	if dead || ctx.Err() != nil {
		return errNoAnswer
	}
	if strikes && p.failure == lateCall {
		if strings.Contains(request, " imagevault/released/") {
			p.world.markWasLate.Store(true)
		}
		p.world.running.Go(func() { time.Sleep(time.Minute); p.world.apply(request, effect) })
		return errNoAnswer
	}
	p.world.apply(request, effect)
	p.mutex.Lock()
	thaw = p.thaw
	p.mutex.Unlock()
	time.Sleep(time.Until(thaw))
	return nil
}

// world is one store and all that runs on it.
type world struct {
	t       *testing.T
	bucket  *memory
	running sync.WaitGroup
	// markWasLate is set if a change of a release mark arrives late. That can undo the mark of a later release,
	// which takes no lease, so the image counts as lost until a prune is forced.
	markWasLate atomic.Bool
}

// apply checks the holds after every request that could harm one.
func (w *world) apply(request string, effect func()) {
	effect()
	if strings.HasPrefix(request, "delete docker/") || strings.HasPrefix(request, "put imagevault/holds/") || strings.HasSuffix(request, "/current/link") && strings.HasPrefix(request, "put") {
		w.verify(request)
	}
}

func (w *world) verify(after string) {
	if w.t.Failed() {
		return
	}
	ctx := w.t.Context()
	s, _ := store.Open(ctx, w.bucket.clone().direct())
	holds, err := s.Holds(ctx)
	assert.NoError(w.t, err)
	assert.Zero(w.t, verify.New(s, verify.Presence).Verify(ctx, holds...), "after %s", after)
	for _, hold := range holds {
		if tagged, err := s.Tagged(ctx, hold.Reference); assert.NoError(w.t, err) {
			_, err = s.Manifest(ctx, hold.Reference, tagged)
			assert.NoError(w.t, err, "the tag dangles after %s", after)
		}
	}
}

// run starts a process and ignores its error, since only harm to a held image fails the test.
func (w *world) run(random *rand.Rand, failure failure, at int, work func(context.Context, *store.Store) error) (calls int) {
	p := &process{world: w, failure: failure, at: at, random: rand.New(rand.NewPCG(random.Uint64(), 0))}
	if s, err := store.Open(w.t.Context(), &client{bucket: w.bucket, send: p.send}); err == nil {
		_ = work(w.t.Context(), s)
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.calls
}

func exporting(holder string, n int) func(context.Context, *store.Store) error {
	return func(ctx context.Context, s *store.Store) error {
		_, err := exportLayers(ctx, s, holder, fmt.Sprintf("a.test/app%d:v1", n/2), fmt.Sprint("layer ", n%2))
		return err
	}
}

func pruning(ctx context.Context, s *store.Store) error {
	_, err := prune.Run(ctx, s)
	return err
}

// inWorld starts with an image that is released but still stored, and ends by checking that a prune
// gets its turn and leaves nothing behind.
func inWorld(t *testing.T, name string, play func(*world)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, func(t *testing.T) {
			w := &world{t: t, bucket: newMemory()}
			s := create(t, w.bucket.direct())
			require.NoError(t, errors.Join(exporting("a", 0)(t.Context(), s), s.ReleaseHolder(t.Context(), "a")))
			play(w)
			w.running.Wait()
			time.Sleep(6 * time.Minute)
			w.verify("everything")
			require.NoError(t, errors.Join(s.ReleaseHolder(t.Context(), "a"), s.ReleaseHolder(t.Context(), "b")))
			if w.markWasLate.Load() {
				_, err := prune.Force(t.Context(), s)
				require.NoError(t, err)
			} else {
				mustPrune(t, s)
			}
			assert.Empty(t, content(t, w.bucket.direct()))
			assert.Empty(t, backendtest.List(t, w.bucket.direct(), "imagevault/released/"))
		})
	})
}

// An export revives an image that a prune wants to delete, and either has each failure at each call.
func TestHeldImagesSurviveAFailureAtEveryCall(t *testing.T) {
	const lastCall = 80
	for _, works := range [][2]func(context.Context, *store.Store) error{{pruning, exporting("b", 0)}, {exporting("b", 0), pruning}} {
		for failure := crashBefore; failure < failureKinds; failure++ {
			for at := 1; at <= lastCall; at++ {
				inWorld(t, fmt.Sprintf("failure %d at %d", failure, at), func(w *world) {
					w.running.Go(func() {
						time.Sleep(time.Duration(at) * time.Second)
						w.run(rand.New(rand.NewPCG(uint64(at), 1)), noFailure, 0, works[1])
					})
					w.run(rand.New(rand.NewPCG(uint64(at), 2)), failure, at, works[0])
				})
			}
		}
		inWorld(t, "every call is covered", func(w *world) {
			calls := w.run(rand.New(rand.NewPCG(0, 0)), noFailure, 0, func(ctx context.Context, s *store.Store) error {
				assert.NoError(w.t, works[0](ctx, s))
				return nil
			})
			assert.LessOrEqual(w.t, calls, lastCall)
		})
	}
}

func TestHeldImagesSurviveAnyInterleaving(t *testing.T) {
	for seed := range uint64(40) {
		inWorld(t, fmt.Sprint("seed ", seed), func(w *world) {
			for actor, holder := range []string{"a", "b", "a", "b"} {
				random := rand.New(rand.NewPCG(seed, uint64(actor)))
				releasing := func(ctx context.Context, s *store.Store) error { return s.ReleaseHolder(ctx, holder) }
				w.running.Go(func() {
					for range 6 {
						time.Sleep(time.Duration(random.Int64N(int64(time.Minute))))
						works := []func(context.Context, *store.Store) error{exporting(holder, random.IntN(4)), releasing, pruning}
						w.run(random, failure(random.IntN(int(failureKinds))), 1+random.IntN(60), works[random.IntN(len(works))])
					}
				})
			}
		})
	}
}
