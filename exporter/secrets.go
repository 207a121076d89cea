package exporter

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/credentials"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/task"
)

const secretCopyWorkers = 4

// secretCopier has the credentials of an image copied as soon as it waits for an export, and dropped when it no longer does.
// It runs on every replica, so that the copies outlast a change of leader.
type secretCopier struct {
	*task.Cluster
	// queue holds the names of ClusterImages.
	queue workqueue.TypedRateLimitingInterface[string]
	log   logr.Logger
}

func setupSecretCopier(ctx context.Context, mgr ctrl.Manager, cluster *task.Cluster) error {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](100*time.Millisecond, 30*time.Second)
	c := &secretCopier{Cluster: cluster, queue: workqueue.NewTypedRateLimitingQueue(backoff), log: mgr.GetLogger().WithName("pull-secrets")}
	images, err := mgr.GetCache().GetInformer(ctx, &v1alpha1.ClusterImage{})
	if err != nil {
		return err
	}
	_, err = images.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(image any) { c.changed(&v1alpha1.ClusterImage{}, image.(*v1alpha1.ClusterImage)) },
		UpdateFunc: func(old, image any) { c.changed(old.(*v1alpha1.ClusterImage), image.(*v1alpha1.ClusterImage)) },
		DeleteFunc: func(image any) {
			if name, err := cache.DeletionHandlingMetaNamespaceKeyFunc(image); err == nil {
				c.Credentials.Forget(name)
			}
		},
	})
	if err == nil && cluster.Metrics != nil {
		err = cluster.Metrics.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "imagevault_kept_pull_secrets", Help: "Copies of pull secrets that this replica keeps for images that wait for an export.",
		}, func() float64 { return float64(c.Credentials.Kept()) }))
	}
	return errors.Join(err, mgr.Add(kube.OnEveryReplica(c.run)))
}

func (c *secretCopier) changed(old, image *v1alpha1.ClusterImage) {
	was, is := &old.Status, &image.Status
	if !imagestate.ExportAhead(image, c.Clock.Now()) {
		c.Credentials.Forget(image.Name)
		return
	}
	if len(is.ImagePullSecrets) == 0 {
		return
	}
	c.Credentials.Expect(image)
	// Only a new pod or a new attempt is a reason to read the Secrets again.
	if !imagestate.ExportAhead(old, c.Clock.Now()) || !slices.Equal(was.ImagePullSecrets, is.ImagePullSecrets) || !was.LastUsedAt.Equal(is.LastUsedAt) ||
		is.Job == "" && !was.NextAttemptAt.Equal(is.NextAttemptAt) || image.Outrun() && !equality.Semantic.DeepEqual(was.Running, is.Running) {
		c.queue.Add(image.Name)
	}
}

func (c *secretCopier) run(ctx context.Context) error {
	var workers sync.WaitGroup
	for range secretCopyWorkers {
		workers.Go(func() {
			for name, stop := c.queue.Get(); !stop; name, stop = c.queue.Get() {
				c.copy(ctx, name)
			}
		})
	}
	wait.Until(c.Credentials.DropExpired, time.Minute, ctx.Done())
	c.queue.ShutDown()
	workers.Wait()
	return nil
}

func (c *secretCopier) copy(ctx context.Context, name string) {
	defer c.queue.Done(name)
	switch err := c.Credentials.Keep(ctx, name); {
	case errors.Is(err, credentials.ErrNoRoom):
		c.log.Error(err, "Cannot copy an image's pull secrets; its export needs them to stay", "clusterImage", name)
	case err != nil && ctx.Err() == nil:
		c.log.Error(err, "Cannot copy an image's pull secrets; will try again", "clusterImage", name)
		c.queue.AddRateLimited(name)
		return
	}
	c.queue.Forget(name)
}
