// Package exporter is the store side of the manager. It turns ImageStores and ClusterImages into
// Jobs, and what the Jobs answer into status.
package exporter

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
)

// Options describe the installation that Jobs run in.
type Options struct {
	// Namespace is where Jobs run, and where Secrets and claims without a namespace are.
	Namespace string
	// Holder names this cluster in the store.
	Holder string
	// TrustedCA is PEM that Jobs trust beside the system's roots.
	TrustedCA string
	// Image is the image of the Jobs, with how to pull it.
	Image            string
	ImagePullPolicy  corev1.PullPolicy
	ImagePullSecrets []string
	// Metrics may be nil. It is no setting, so it stays out of fingerprints.
	Metrics prometheus.Registerer `json:"-"`
}

// env is what every reconciler of this package works with.
type env struct {
	Options
	client client.Client
	// live reads from the API server, for decisions that a stale cache would get wrong.
	live   client.Reader
	events events.EventRecorder
	// secrets holds a pullSecret by its key. They may be in any namespace, so they cannot be watched.
	secrets *cache.Expiring
	meters  meters
	// refusals has the stores whose Jobs the API server has just failed to create.
	refusals refusals
}

func (e *env) writer() kube.Images { return kube.Images{Client: e.client, Live: e.live} }

// Indexes of ClusterImages by the name of their store.
const (
	indexStore   = "exporter.store"
	indexQueued  = "exporter.queued"
	indexExpired = "exporter.expired"
)

// Setup adds the reconcilers to the manager.
func Setup(ctx context.Context, mgr ctrl.Manager, options Options) error {
	e := &env{
		Options: options, client: mgr.GetClient(), live: mgr.GetAPIReader(), events: mgr.GetEventRecorder(kube.Name),
		secrets: cache.NewExpiring(), meters: newMeters(options.Metrics),
	}
	return errors.Join(
		indexImages(ctx, mgr, indexStore, func(*v1alpha1.ClusterImage) bool { return true }),
		indexImages(ctx, mgr, indexQueued, imagestate.Queued),
		indexImages(ctx, mgr, indexExpired, imagestate.Expired),
		mgr.GetFieldIndexer().IndexField(ctx, &v1alpha1.ClusterImage{}, indexDigest, digestKeys),
		setupGauges(mgr, e),
		setupStores(mgr, e),
		setupImages(mgr, e),
		setupSnapshots(mgr, e),
	)
}

func indexImages(ctx context.Context, mgr ctrl.Manager, name string, include func(*v1alpha1.ClusterImage) bool) error {
	return mgr.GetFieldIndexer().IndexField(ctx, &v1alpha1.ClusterImage{}, name, func(object client.Object) []string {
		if image := object.(*v1alpha1.ClusterImage); include(image) {
			return []string{image.Spec.Store}
		}
		return nil
	})
}

// images lists the images under a key of an index. They belong to the cache: copy one before changing it.
func (e *env) images(ctx context.Context, index, key string) ([]v1alpha1.ClusterImage, error) {
	var list v1alpha1.ClusterImageList
	err := e.client.List(ctx, &list, client.MatchingFields{index: key}, client.UnsafeDisableDeepCopy)
	return list.Items, err
}
