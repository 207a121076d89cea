// Package capture turns the images that pods and templates ask for, and those that run, into ClusterImages.
//
// The [Recorder] has an input for each of the two, so that a request can never pass for a fact. It queues
// the images whose ClusterImage would change, and writes them in the background.
package capture

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
)

const (
	// maxPendingUses limits how many uses wait to be written, and maxPendingUsesPerNamespace how many of them
	// are one namespace's. A use that is dropped comes again, from the pod watch or the pod's next attempt.
	// The use of a container that has started is never dropped.
	maxPendingUses             = 10_000
	maxPendingUsesPerNamespace = 250

	workers = 4
)

// Setup starts a recorder on every replica, and feeds it from the inventory's watch.
func Setup(mgr ctrl.Manager, watch *inventory.Watch) (*Recorder, error) {
	r := newRecorder(watch.Inventory, kube.Images{Client: mgr.GetClient(), Live: mgr.GetAPIReader()}, mgr.GetLogger().WithName("capture"))
	return r, errors.Join(
		setupWatcher(mgr, watch, r),
		mgr.Add(kube.OnEveryReplica(func(ctx context.Context) error {
			context.AfterFunc(ctx, r.queue.ShutDown)
			if watch.WaitUntilReady(ctx) {
				r.run(ctx)
			}
			return nil
		})),
	)
}

// Recorder keeps ClusterImages up to date with the uses that it is told of. Its inputs never block.
type Recorder struct {
	cluster *inventory.Inventory
	limit   *limit
	writer  writer
	log     logr.Logger
	// queue holds the normalised names of images.
	queue   workqueue.TypedRateLimitingInterface[string]
	pending pendingUses
}

func newRecorder(cluster *inventory.Inventory, images kube.Images, log logr.Logger) *Recorder {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](20*time.Millisecond, 30*time.Second)
	limit := &limit{cluster: cluster, reached: sets.New[string]()}
	return &Recorder{
		cluster: cluster,
		limit:   limit,
		writer:  writer{cluster: cluster, limit: limit, images: images, log: log},
		log:     log,
		queue:   workqueue.NewTypedRateLimitingQueue(backoff),
		pending: pendingUses{byImage: map[string][]use{}, byNamespace: map[string]int{}},
	}
}

// Requested records that a pod's spec asks for an image. The pod may never exist, so this cannot say
// that anything runs.
func (r *Recorder) Requested(image *inventory.Image, store string, request imagestate.Request) {
	r.enqueue(image, use{store: store, Use: imagestate.Use{Request: request}})
}

// Record is Requested for a caller that can wait. It returns once the inventory has the ClusterImage, so that a series of
// calls keeps exactly to the namespace's limit.
func (r *Recorder) Record(ctx context.Context, image *inventory.Image, store string, request imagestate.Request) error {
	u := use{store: store, Use: imagestate.Use{Request: request}}
	if !r.isNews(image, u) {
		return nil
	}
	if err := r.writer.write(ctx, image, []use{u}); err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, 10*time.Second, true, func(context.Context) (bool, error) {
		return r.cluster.ClusterImageFor(store, image) != nil || r.cluster.AtLimit(request.Namespace), nil
	})
}

// Observed records what the pod watch has seen of a container, even if the pod is gone before its turn comes.
func (r *Recorder) Observed(pod *inventory.Pod, image inventory.ContainerImage) {
	for _, store := range r.cluster.StoresFor(pod, image.Ref) {
		r.enqueue(image.Image, use{store: store, Use: observedUse(pod, image)})
	}
}

// declared queues the images of a template that exists. The writer finds their uses in the inventory.
func (r *Recorder) declared(template *inventory.Template) {
	for _, image := range template.Images {
		for _, u := range templateUses(r.cluster, template, image) {
			if r.isNews(image.Image, u) {
				r.queue.Add(image.Name)
			}
		}
	}
}

func (r *Recorder) enqueue(image *inventory.Image, u use) {
	if !r.isNews(image, u) {
		return
	}
	// The writer finds existing pods in the inventory, so their images are queued even if the use is dropped.
	if r.pending.add(image.Name, u) || len(r.cluster.PodsUsing(image.Name)) > 0 {
		r.queue.Add(image.Name)
	}
}

// isNews reports whether a use would create or change a ClusterImage.
func (r *Recorder) isNews(image *inventory.Image, u use) bool {
	clusterImage := r.cluster.ClusterImageFor(u.store, image)
	if clusterImage == nil {
		return r.limit.allows(u.Use)
	}
	if imagestate.WouldChange(clusterImage, u.Use, r.cluster.Clock.Now()) {
		return true
	}
	if !runsOtherDigest(clusterImage, image, u.Use) {
		return false
	}
	ofDigest := r.cluster.ClusterImageFor(u.store, r.cluster.Parse(image.Ref.At(u.Digest).String()))
	return ofDigest == nil || ofDigest.Status.Disuse != nil || u.Started && !slices.Contains(ofDigest.Status.RanAs, image.Name)
}

// run returns once the queue is shut down.
func (r *Recorder) run(ctx context.Context) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for name, stop := r.queue.Get(); !stop; name, stop = r.queue.Get() {
				r.process(ctx, name)
			}
		})
	}
	running.Wait()
}

func (r *Recorder) process(ctx context.Context, name string) {
	defer r.queue.Done(name)
	uses := r.pending.take(name)
	err := r.writer.write(ctx, r.cluster.Parse(name), uses)
	if err == nil || ctx.Err() != nil {
		r.queue.Forget(name)
		return
	}
	r.log.Error(err, "Cannot record an image; will try again", "image", name)
	for _, u := range uses {
		r.pending.add(name, u)
	}
	r.queue.AddRateLimited(name)
}

// use is one pod's or template's need for an image in a store.
type use struct {
	imagestate.Use
	store string
}

func (u use) equal(other use) bool { return u.store == other.store && u.Equal(other.Use) }

func observedUse(pod *inventory.Pod, image inventory.ContainerImage) imagestate.Use {
	return imagestate.Use{
		Request: pod.Request(false),
		Observation: imagestate.Observation{
			Since: pod.CreationTimestamp.Time, Started: image.Started, Digest: image.Run.Digest, ReportedAs: image.Run.ReportedAs,
		},
	}
}

// templateUses returns a use for each store that wants the image. None is awaited, so the images that pods wait for go first.
func templateUses(cluster *inventory.Inventory, template *inventory.Template, image inventory.TemplateImage) (uses []use) {
	for _, store := range cluster.StoresForTemplate(template, image.Ref) {
		uses = append(uses, use{store: store, Use: imagestate.Use{Request: cluster.RequestOf(template, image)}})
	}
	return uses
}

// pendingUses holds uses until they are written, since their pods may be gone by then, or never have existed.
type pendingUses struct {
	mutex   sync.Mutex
	byImage map[string][]use
	// total and byNamespace count the uses.
	total       int
	byNamespace map[string]int
}

// add returns false if there is no room for the use.
func (p *pendingUses) add(name string, u use) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if slices.ContainsFunc(p.byImage[name], u.equal) {
		return true
	}
	full := p.total >= maxPendingUses || p.byNamespace[u.Namespace] >= maxPendingUsesPerNamespace
	if full && !u.Started && u.Digest == "" {
		return false
	}
	p.byImage[name] = append(p.byImage[name], u)
	p.total++
	p.byNamespace[u.Namespace]++
	return true
}

// take removes and returns the uses of an image.
func (p *pendingUses) take(name string) []use {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	uses := p.byImage[name]
	delete(p.byImage, name)
	p.total -= len(uses)
	for _, u := range uses {
		if p.byNamespace[u.Namespace]--; p.byNamespace[u.Namespace] == 0 {
			delete(p.byNamespace, u.Namespace)
		}
	}
	return uses
}
