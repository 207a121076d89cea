// Package request has the images of ImageRequests exported, and says in their status when pods with those images will be
// admitted. A request can cause nothing that a denied pod in its namespace could not.
package request

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/webhook/internal/capture"
	"github.com/imagevault/imagevault/webhook/internal/registrar"
)

const (
	lifetime = 30 * time.Minute
	// maxOpen is how many of a namespace's requests are worked on, and so kept in memory, at a time. The oldest go first.
	maxOpen      = 20
	pollInterval = 500 * time.Millisecond
	// turn is how long one namespace may call the API server before it lets others have the worker.
	turn    = 2 * time.Second
	workers = 4
)

// reconciler is keyed by namespace, so that a namespace's requests take one worker and cannot race past its limit.
type reconciler struct {
	cluster  *inventory.Inventory
	requests *inventory.RequestWatch
	recorder *capture.Recorder
	api      kube.Images
	// confirm returns an error until every replica of the webhook knows these ClusterImages to be exported.
	confirm func(ctx context.Context, clusterImages []string) error
	// open has a map[types.UID]*progress for each namespace with requests that have no final status.
	open sync.Map
}

// Setup adds the controller, which runs on the leader.
func Setup(mgr ctrl.Manager, watch *inventory.Watch, recorder *capture.Recorder) error {
	requests, err := inventory.NewRequestWatch(mgr)
	if err != nil {
		return err
	}
	r := &reconciler{
		cluster: watch.Inventory, requests: requests, recorder: recorder, api: kube.Images{Client: mgr.GetClient(), Live: mgr.GetAPIReader()},
		confirm: func(ctx context.Context, clusterImages []string) error {
			return registrar.ConfirmExported(ctx, mgr, watch.Inventory.OwnNamespace, clusterImages)
		},
	}
	c, err := controller.New("request", mgr, controller.Options{Reconciler: r, MaxConcurrentReconciles: workers, RateLimiter: kube.CappedBackoff(5 * time.Second)})
	if err != nil {
		return err
	}
	return c.Watch(source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		go func() {
			if !watch.WaitUntilReady(ctx) {
				return
			}
			add := func(namespace string) {
				queue.Add(reconcile.Request{NamespacedName: types.NamespacedName{Name: namespace}})
			}
			if err := requests.Run(ctx, add); err != nil {
				mgr.GetLogger().Error(err, "Cannot watch ImageRequests")
			}
		}()
		return nil
	}))
}

// Reconcile implements reconcile.Reconciler.
func (r *reconciler) Reconcile(ctx context.Context, key ctrl.Request) (result ctrl.Result, failure error) {
	stored, _ := r.open.LoadAndDelete(key.Name)
	earlier, _ := stored.(map[types.UID]*progress)
	open := map[types.UID]*progress{}
	again := func(after time.Duration) { result.RequeueAfter = min(cmp.Or(result.RequeueAfter, after), after) }
	requests := r.requests.In(key.Name)
	slices.SortFunc(requests, func(a, b *inventory.Request) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	turnEnds := r.cluster.Clock.Now().Add(turn)
	for _, summary := range requests {
		left := lifetime - r.cluster.Clock.Since(summary.CreationTimestamp.Time)
		switch {
		case summary.DeletionTimestamp != nil:
		case left > 0 && summary.Answered:
			again(left)
		case r.cluster.Clock.Now().After(turnEnds) && earlier[summary.UID] == nil:
			again(pollInterval)
		case left <= 0:
			err := r.api.Client.Delete(ctx, &v1alpha1.ImageRequest{ObjectMeta: summary.ObjectMeta}, client.Preconditions{UID: &summary.UID})
			failure = errors.Join(failure, kube.IgnoreStale(err))
		case len(open) < maxOpen:
			p := cmp.Or(earlier[summary.UID], &progress{reconciler: r})
			open[summary.UID] = p
			failure = errors.Join(failure, kube.IgnoreStale(p.advance(ctx, summary, turnEnds)))
			again(pollInterval)
		}
	}
	if len(open) > 0 {
		r.open.Store(key.Name, open)
	}
	if failure != nil {
		return ctrl.Result{}, failure
	}
	return result, nil
}
