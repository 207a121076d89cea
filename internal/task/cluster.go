package task

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/go-logr/logr"
	"github.com/opencontainers/go-digest"
	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/credentials"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
)

// Cluster is what Tasks and their reconcilers use to read and change the cluster.
type Cluster struct {
	jobs.Installation
	Client client.Client
	// Live reads from the API server, for decisions that a stale cache would get wrong.
	Live        client.Reader
	Events      events.EventRecorder
	Clock       clock.PassiveClock
	Credentials *credentials.Reader
	// CustomWorkloads and AdditionalImages refer to images beside Kubernetes' own kinds.
	CustomWorkloads  []schema.GroupResource
	AdditionalImages []string
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// Indexes of ClusterImages by the name of their store.
const (
	AllImages     = "exporter.store"
	QueuedImages  = "exporter.queued"
	ExpiredImages = "exporter.expired"
)

// indexDigest has each ClusterImage under a digestKey for every digest that it names, stores or runs.
const indexDigest = "exporter.digest"

// AddIndexes adds the indexes that Cluster reads.
func AddIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	byStore := func(name string, include func(*v1alpha1.ClusterImage) bool) error {
		return indexer.IndexField(ctx, &v1alpha1.ClusterImage{}, name, func(object client.Object) []string {
			if image := object.(*v1alpha1.ClusterImage); include(image) {
				return []string{image.Spec.Store}
			}
			return nil
		})
	}
	return errors.Join(
		byStore(AllImages, func(*v1alpha1.ClusterImage) bool { return true }),
		byStore(QueuedImages, imagestate.Queued),
		byStore(ExpiredImages, imagestate.Expired),
		indexer.IndexField(ctx, &v1alpha1.ClusterImage{}, indexDigest, digestKeys),
	)
}

func digestKey(store string, ref imageref.Ref, d digest.Digest) string {
	return store + " " + ref.At(d).String()
}

func digestKeys(object client.Object) (keys []string) {
	image := object.(*v1alpha1.ClusterImage)
	ref, err := imageref.Parse(image.Spec.Image)
	if err != nil {
		return nil
	}
	digests := []digest.Digest{ref.Digest, digest.Digest(image.Status.Digest)}
	if running := image.Status.Running; running != nil {
		digests = append(digests, digest.Digest(running.Digest))
	}
	for _, d := range digests {
		if d != "" {
			keys = append(keys, digestKey(image.Spec.Store, ref, d))
		}
	}
	return keys
}

// Images lists the images under a key of an index. They belong to the cache: copy one before changing it.
func (c *Cluster) Images(ctx context.Context, index, key string) ([]v1alpha1.ClusterImage, error) {
	var list v1alpha1.ClusterImageList
	err := c.Client.List(ctx, &list, client.MatchingFields{index: key}, client.UnsafeDisableDeepCopy)
	return list.Items, err
}

// ImagesWithDigest lists the images of a store and of ref's repository that name, store or run a digest.
func (c *Cluster) ImagesWithDigest(ctx context.Context, store string, ref imageref.Ref, d digest.Digest) ([]v1alpha1.ClusterImage, error) {
	return c.Images(ctx, indexDigest, digestKey(store, ref, d))
}

// OtherName returns another reference by which a node may have got the digest that it reports for a tag, or empty.
func (c *Cluster) OtherName(ctx context.Context, store string, tag imageref.Ref, reported digest.Digest) (string, error) {
	related, err := c.ImagesWithDigest(ctx, store, tag, reported)
	return imagestate.OtherName(tag, related), err
}

// AttemptFingerprint covers all that an export of the image would be given. It takes the versions of
// Secrets, so that no credential is hashed into status.
func (c *Cluster) AttemptFingerprint(ctx context.Context, image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore) (string, error) {
	spec := store.Spec
	settings, _ := json.Marshal([]any{spec.Registries, spec.CloudIdentity, spec.Platforms, spec.Job, c.Installation}) // plain data always encodes
	versions, err := c.Credentials.Versions(ctx, credentials.SecretsOf(image, store))
	return kube.Hash(append([]string{string(settings)}, versions...)...), err
}

// Installed is false once an uninstall has begun, which must leave no finalizer and delete no data.
func (c *Cluster) Installed(ctx context.Context) bool {
	return c.Client.Get(ctx, client.ObjectKey{Name: kube.Name}, &admissionv1.ValidatingWebhookConfiguration{}) == nil
}

// Peer returns how a Job of one store would reach another.
func (c *Cluster) Peer(ctx context.Context, other *v1alpha1.ImageStore) (*jobs.Peer, error) {
	access, err := (&jobs.Client{Installation: c.Installation, API: c.Client}).Access(ctx, other)
	return &jobs.Peer{ImageStore: other, Access: access}, err
}

// Writer creates and updates ClusterImages.
func (c *Cluster) Writer() kube.Images { return kube.Images{Client: c.Client, Live: c.Live} }

// UpdateImage changes the status of an image as the API server has it, and announces a new result. It does
// nothing if the image is gone.
func (c *Cluster) UpdateImage(ctx context.Context, name string, change func(*v1alpha1.ClusterImage) error) error {
	current := &v1alpha1.ClusterImage{}
	if err := c.Live.Get(ctx, client.ObjectKey{Name: name}, current); err != nil {
		return client.IgnoreNotFound(err)
	}
	return c.UpdateKnownImage(ctx, current, change)
}

// UpdateKnownImage is UpdateImage without the first read. The image may be stale, if change is sure to alter it.
func (c *Cluster) UpdateKnownImage(ctx context.Context, known *v1alpha1.ClusterImage, change func(*v1alpha1.ClusterImage) error) error {
	before, after, err := c.Writer().Update(ctx, known, change)
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("update ClusterImage %s: %w", known.Name, err)
	}
	was, is := kube.Ready(before.Status.Conditions), kube.Ready(after.Status.Conditions)
	switch {
	case was.Reason == is.Reason && before.Status.Digest == after.Status.Digest:
	case is.Reason == imagestate.ReasonExported:
		c.Announce(ctx, after, corev1.EventTypeNormal, is.Reason, is.Message)
	case is.Reason != imagestate.ReasonPending && is.Reason != imagestate.ReasonExporting:
		c.Announce(ctx, after, corev1.EventTypeWarning, is.Reason, is.Message)
	}
	if after.LastCopy() && !before.LastCopy() {
		lastCopy := meta.FindStatusCondition(after.Status.Conditions, v1alpha1.ConditionLastCopy)
		c.Announce(ctx, after, corev1.EventTypeWarning, v1alpha1.ConditionLastCopy, lastCopy.Message)
	}
	return nil
}

// Announce emits an event for a change of status that has been saved, and logs it.
func (c *Cluster) Announce(ctx context.Context, object client.Object, eventType, reason, message string) {
	about := reflect.TypeOf(object).Elem().Name() + "/" + object.GetName()
	ctrl.LoggerFrom(ctx).Info("Changed status", "about", about, "reason", reason, "message", message)
	kube.Event(c.Events, object, eventType, reason, message)
}

// RequestFor queues a cluster-scoped object.
func RequestFor(name string) []ctrl.Request {
	return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: name}}}
}

// ControllerOptions retry a failed reconcile within half a minute, and log the object's name under a key.
func ControllerOptions(mgr ctrl.Manager, logKey string, workers int) controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: workers,
		RateLimiter:             kube.CappedBackoff(30 * time.Second),
		LogConstructor: func(request *ctrl.Request) logr.Logger {
			if request == nil {
				return mgr.GetLogger().WithValues("controller", logKey)
			}
			return mgr.GetLogger().WithValues(logKey, request.Name)
		},
	}
}
