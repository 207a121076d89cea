// Package lost tells each ClusterImage that is lost at its registry, or was side-loaded, which nodes run it.
package lost

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/webhook/internal/leader"
)

const interval = 2 * time.Second

type watcher struct {
	cluster *inventory.Inventory
	client  client.Client
	// nodesRead is false until the inventory has all nodes.
	nodesRead func() bool

	mutex sync.Mutex
	// lost has the lost ClusterImages by name.
	lost map[string]*v1alpha1.ClusterImage
	// sideLoaded has the images that pods have run without a pull, by name.
	sideLoaded map[string]*inventory.Image
}

// Setup adds the watcher to the manager.
func Setup(mgr ctrl.Manager, watch *inventory.Watch) error {
	w := &watcher{
		cluster: watch.Inventory, client: mgr.GetClient(), nodesRead: watch.NodesRead,
		lost: map[string]*v1alpha1.ClusterImage{}, sideLoaded: map[string]*inventory.Image{},
	}
	return errors.Join(watch.OnClusterImage(w.clusterImageChanged), watch.OnPod(w.podChanged), mgr.Add(leader.Repeat(watch, nil, interval, func(ctx context.Context) {
		if err := w.updateAll(ctx); err != nil && ctx.Err() == nil {
			mgr.GetLogger().WithName("lost").Error(err, "Cannot record which nodes run a lost image; will try again")
		}
	})))
}

func (w *watcher) clusterImageChanged(old, current *v1alpha1.ClusterImage) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if current != nil && current.Status.Lost != nil && current.Status.Job == "" {
		w.lost[current.Name] = current
	} else {
		delete(w.lost, cmp.Or(current, old).Name)
	}
}

func (w *watcher) podChanged(old, current *inventory.Pod) {
	for _, image := range cmp.Or(current, old).Images {
		if !image.SideLoaded {
			continue
		}
		w.mutex.Lock()
		if current != nil || len(w.cluster.PodsUsing(image.Name)) > 0 {
			w.sideLoaded[image.Name] = image.Image
		} else {
			delete(w.sideLoaded, image.Name)
		}
		w.mutex.Unlock()
	}
}

// watched returns the ClusterImages to update, by name.
func (w *watcher) watched() map[string]*v1alpha1.ClusterImage {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	watched := maps.Clone(w.lost)
	for _, store := range w.cluster.Stores() {
		for _, image := range w.sideLoaded {
			if clusterImage := w.cluster.ClusterImageFor(store.Name, image); clusterImage != nil && clusterImage.Status.Job == "" {
				watched[clusterImage.Name] = clusterImage
			}
		}
	}
	return watched
}

func (w *watcher) updateAll(ctx context.Context) (err error) {
	watched := w.watched()
	if len(watched) == 0 || !w.nodesRead() {
		return nil
	}
	nodes := w.cluster.Nodes()
	// It is empty for a node that is gone or down, or on which imagevault's image does not run.
	platformOf := func(name string) string {
		if node := nodes[name]; node != nil && !node.Down && node.Linux() {
			return node.Platform
		}
		return ""
	}
	for _, clusterImage := range watched {
		changed := clusterImage.DeepCopy()
		imagestate.SeenOnNodes(changed, w.sightings(clusterImage), platformOf, w.cluster.Clock.Now())
		err = cmp.Or(err, kube.IgnoreStale(kube.PatchStatus(ctx, w.client, clusterImage, changed)))
	}
	return err
}

// sightings are the containers that run the image under its own name or, for a digest, under a tag.
func (w *watcher) sightings(clusterImage *v1alpha1.ClusterImage) (found []imagestate.Sighting) {
	own := w.cluster.Parse(clusterImage.Spec.Image)
	for _, reference := range append([]string{clusterImage.Spec.Image}, clusterImage.Status.RanAs...) {
		name := w.cluster.Parse(reference).Name
		for _, pod := range w.cluster.PodsUsing(name) {
			for _, image := range pod.Images {
				if d := image.DigestOnNode(); image.Name == name && d != "" && (own.Ref.Digest == "" || d == own.Ref.Digest) {
					found = append(found, imagestate.Sighting{Node: pod.Node, Digest: d, SideLoaded: image.SideLoaded, Since: pod.CreationTimestamp.Time})
				}
			}
		}
	}
	return found
}
