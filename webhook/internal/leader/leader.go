// Package leader runs work on the leading replica only, from the moment that the inventory is complete.
// Work that started sooner would take a half-read cluster for the whole.
package leader

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/imagevault/imagevault/internal/inventory"
)

// podWorkers is how many pods one controller patches at a time.
const podWorkers = 8

// PodQueue is the work queue of a controller that is keyed by pod.
type PodQueue struct {
	// queue is nil until the controller may run.
	queue atomic.Pointer[workqueue.TypedRateLimitingInterface[reconcile.Request]]
}

// NewPodController adds a controller to the manager and returns its queue. When the controller starts,
// the queue is filled with the pods that backlog returns.
func NewPodController(mgr ctrl.Manager, watch *inventory.Watch, name string, r reconcile.Reconciler, backlog func() []*inventory.Pod) (*PodQueue, error) {
	logger := mgr.GetLogger().WithValues("controller", name)
	c, err := controller.New(name, mgr, controller.Options{
		Reconciler:              r,
		MaxConcurrentReconciles: podWorkers,
		LogConstructor: func(request *reconcile.Request) logr.Logger {
			if request == nil {
				return logger
			}
			return logger.WithValues("namespace", request.Namespace, "pod", request.Name)
		},
	})
	if err != nil {
		return nil, err
	}
	q := &PodQueue{}
	return q, c.Watch(source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		// A source that blocks for two minutes stops the manager, and a large cluster may take longer to read.
		go func() {
			if watch.WaitUntilReady(ctx) {
				q.queue.Store(&queue) // first, so that no pod falls between the backlog and later events
				q.Add(backlog()...)
			}
		}()
		return nil
	}))
}

// Add queues pods. It does nothing until the controller has started.
func (q *PodQueue) Add(pods ...*inventory.Pod) {
	if queue := q.queue.Load(); queue != nil {
		for _, pod := range pods {
			(*queue).Add(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(pod)})
		}
	}
}

// Trigger asks for an early run of a repeated task. Requests that come during a run are merged into one.
type Trigger chan struct{}

// NewTrigger returns a trigger that has not fired.
func NewTrigger() Trigger { return make(Trigger, 1) }

// Fire never blocks.
func (t Trigger) Fire() {
	select {
	case t <- struct{}{}:
	default:
	}
}

// Repeat runs a task that concerns the whole cluster: once each interval, and whenever the trigger fires.
// The trigger may be nil.
func Repeat(watch *inventory.Watch, trigger Trigger, interval time.Duration, task func(context.Context)) manager.RunnableFunc {
	clock := watch.Inventory.Clock
	return func(ctx context.Context) error {
		sleep := func(duration time.Duration, interrupt Trigger) {
			select {
			case <-ctx.Done():
			case <-interrupt:
			case <-clock.After(duration):
			}
		}
		if !watch.WaitUntilReady(ctx) {
			return nil
		}
		for ctx.Err() == nil {
			started := clock.Now()
			task(ctx)
			// Rest for nine times as long as the task took, so that a storm of triggers cannot take a whole core.
			sleep(min(9*clock.Since(started), time.Second), nil)
			sleep(interval, trigger)
		}
		return nil
	}
}
