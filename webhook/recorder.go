package webhook

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
)

const (
	// maxSightings bounds what can be queued, and maxSightingsEach one namespace's share. Past them,
	// the pod watch or the pod's next try brings the image again. What has started is never turned away.
	maxSightings     = 10_000
	maxSightingsEach = 250
	recorderWorkers  = 4
)

// recorder writes ClusterImages, off the path of admission. Its queue holds normalised names.
type recorder struct {
	*memory
	writer kube.Images
	queue  workqueue.TypedRateLimitingInterface[string]

	mutex sync.Mutex
	// sightings are the uses that are still to be recorded, by image name. Their pods may be gone, or never have existed.
	sightings     map[string][]use
	sightingCount int
	sightingsOf   map[string]int
}

// use is one pod's need for an image in a store.
type use struct {
	imagestate.Use
	store string
}

// useAt is what the watch knows of one place in a pod.
func useAt(p *pod, s slot, store string) use {
	return use{store: store, Use: imagestate.Use{
		Request:     p.request(false),
		Observation: imagestate.Observation{Since: p.CreationTimestamp.Time, Started: s.started, Digest: s.run.Digest, ReportedAs: s.run.ReportedAs},
	}}
}

func (p *pod) request(awaited bool) imagestate.Request {
	return imagestate.Request{Namespace: p.Namespace, PullSecrets: p.pullSecrets, Awaited: awaited}
}

func (u use) equal(other use) bool { return u.store == other.store && u.Equal(other.Use) }

func newRecorder(c client.Client, live client.Reader, m *memory) *recorder {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](20*time.Millisecond, 30*time.Second)
	return &recorder{
		memory: m, writer: kube.Images{Client: c, Live: live}, queue: workqueue.NewTypedRateLimitingQueue(backoff),
		sightings: map[string][]use{}, sightingsOf: map[string]int{},
	}
}

// requested records an image that a pod asks for. It is all that admission may call, so that a request
// can never pass for a fact.
func (r *recorder) requested(wanted *image, store string, request imagestate.Request) {
	r.sight(wanted, use{store: store, Use: imagestate.Use{Request: request}})
}

// observed records an image of a pod from the watch, even if the pod is gone before its turn comes.
func (r *recorder) observed(p *pod, s slot) {
	for _, store := range r.storesFor(p, s.ref) {
		r.sight(s.image, useAt(p, s, store))
	}
}

// sight queues an image if the use is news. It never blocks.
func (r *recorder) sight(wanted *image, u use) {
	// The watch has a pod that exists, so its image is queued even with no room for the use.
	if r.isNews(wanted, u) && (r.remember(wanted.name, u) || len(r.podsUsing(wanted.name)) > 0) {
		r.queue.Add(wanted.name)
	}
}

// isNews reports whether a use would change its ClusterImage.
func (r *recorder) isNews(wanted *image, u use) bool {
	record := r.recordOf(u.store, wanted)
	if record == nil {
		return r.mayRecord(u.Use)
	}
	if imagestate.IsNews(record, u.Use, time.Now()) {
		return true
	}
	if !needsOwnRecord(record, wanted, u.Use) {
		return false
	}
	own := r.recordOf(u.store, r.parse(wanted.ref.At(u.Digest).String()))
	return own == nil || own.Status.Disuse != nil || u.Started && !slices.Contains(own.Status.RanAs, wanted.name)
}

// remember reports whether there was room for the use.
func (r *recorder) remember(name string, u use) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if slices.ContainsFunc(r.sightings[name], u.equal) {
		return true
	}
	if !u.Started && u.Digest == "" && (r.sightingCount >= maxSightings || r.sightingsOf[u.Namespace] >= maxSightingsEach) {
		return false
	}
	r.sightings[name] = append(r.sightings[name], u)
	r.sightingCount++
	r.sightingsOf[u.Namespace]++
	return true
}

func (r *recorder) take(name string) []use {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	uses := r.sightings[name]
	delete(r.sightings, name)
	r.sightingCount -= len(uses)
	for _, u := range uses {
		if r.sightingsOf[u.Namespace]--; r.sightingsOf[u.Namespace] == 0 {
			delete(r.sightingsOf, u.Namespace)
		}
	}
	return uses
}

func (r *recorder) run(ctx context.Context) error {
	context.AfterFunc(ctx, r.queue.ShutDown)
	if !r.waitUntilReady(ctx) {
		return nil
	}
	var workers sync.WaitGroup
	for range recorderWorkers {
		workers.Go(func() {
			for name, stop := r.queue.Get(); !stop; name, stop = r.queue.Get() {
				r.process(ctx, name)
			}
		})
	}
	workers.Wait()
	return nil
}

func (r *recorder) process(ctx context.Context, name string) {
	defer r.queue.Done(name)
	sighted := r.take(name)
	err := r.record(ctx, r.parse(name), sighted)
	if err == nil || ctx.Err() != nil {
		r.queue.Forget(name)
		return
	}
	ctrl.Log.Error(err, "Cannot record an image; will try again", "image", name)
	for _, u := range sighted {
		r.remember(name, u)
	}
	r.queue.AddRateLimited(name)
}
