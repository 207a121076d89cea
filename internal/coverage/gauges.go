package coverage

import (
	"context"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
)

var (
	runningImages = prometheus.NewDesc("imagevault_running_images", "Images that pods run and that a policy sends to the store.", []string{"store"}, nil)
	runningAtRisk = prometheus.NewDesc("imagevault_running_images_without_backup", "Running images that are not exported.", []string{"store"}, nil)
	longestWait   = prometheus.NewDesc("imagevault_longest_backup_wait_seconds", "The age of the oldest running image that is not exported, or 0.", []string{"store"}, nil)
	rescuedNow    = prometheus.NewDesc("imagevault_rescued_containers", "Containers that use the stored copy of their image.", nil, nil)
	reachable     = prometheus.NewDesc("imagevault_webhook_reachable", "1 if the policies have the condition WebhookReachable, or else 0.", nil, nil)
	rescueProved  = prometheus.NewDesc("imagevault_rescue_ready", "1 if a policy that rescues has the condition RescueReady, or else 0.", []string{"policy"}, nil)

	verificationAge    = prometheus.NewDesc("imagevault_verification_age_seconds", "The time since the last verification that left no image unchecked or, before the first, since the store became ready.", []string{"store"}, nil)
	verificationMaxAge = prometheus.NewDesc("imagevault_verification_max_age_seconds", "The age at which a store's verification is overdue.", []string{"store"}, nil)
)

// SetupGauges registers the gauges that the leader measures on each scrape. It does nothing if registerer is nil.
func SetupGauges(mgr ctrl.Manager, watch *inventory.Watch, registerer prometheus.Registerer) error {
	if registerer == nil {
		return nil
	}
	return registerer.Register(&kube.ClusterGauges{
		Elected: mgr.Elected(),
		Gauges:  []*prometheus.Desc{runningImages, runningAtRisk, longestWait, rescuedNow, reachable, rescueProved, verificationAge, verificationMaxAge},
		Measure: func(ctx context.Context, set kube.SetGauge) error {
			if err := watch.Ready(); err != nil {
				return err
			}
			nodes, err := readNodePlatforms(ctx, mgr.GetAPIReader(), watch.Inventory)
			if err != nil {
				return err
			}
			measurePods(watch.Inventory, nodes, set)
			measureVerification(watch.Inventory, set)
			return measurePolicies(ctx, mgr.GetCache(), set)
		},
	})
}

// runningImage is counted once, however many pods run it. A tag counts for each digest that runs under it.
type runningImage struct {
	store, name string
	digest      digest.Digest
}

// oldestUse is an image in the oldest pod that runs it, and when that pod was created.
type oldestUse struct {
	image inventory.ContainerImage
	since time.Time
	// platforms are those of all the nodes that run it.
	platforms []string
}

func measurePods(cluster *inventory.Inventory, nodes nodePlatforms, set kube.SetGauge) {
	running := map[runningImage]oldestUse{}
	rescued := 0.0
	for _, pod := range cluster.Pods() {
		for _, image := range pod.Images {
			if image.Err != nil || !image.Started && !image.HasContainer() || !pod.EndedAt.IsZero() {
				continue
			}
			rescued += kube.OneIf(image.Ticket != "")
			for _, store := range cluster.StoresFor(pod, image.Ref) {
				key := runningImage{store, image.Name, runningDigest(image)}
				oldest, known := running[key]
				if !known || oldest.since.After(pod.CreationTimestamp.Time) {
					oldest = oldestUse{image, pod.CreationTimestamp.Time, oldest.platforms}
				}
				if platform := nodes[pod.Node].Platform; platform != "" && !slices.Contains(oldest.platforms, platform) {
					oldest.platforms = append(oldest.platforms, platform)
				}
				running[key] = oldest
			}
		}
	}
	set(rescuedNow, rescued)
	measureRunning(cluster, running, set)
}

func measureRunning(cluster *inventory.Inventory, running map[runningImage]oldestUse, set kube.SetGauge) {
	type totals struct{ images, atRisk, longestWait float64 }
	byStore := map[string]totals{}
	for _, store := range cluster.Stores() {
		byStore[store.Name] = totals{}
	}
	for key, use := range running {
		total := byStore[key.store]
		total.images++
		if missing, isMissing := missingFrom(cluster, key.store, use.image, use.platforms...); isMissing {
			// Pods come and go, so the wait is counted from the ClusterImage's creation if there is one.
			if clusterImage := missing.clusterImage(cluster); clusterImage != nil {
				use.since = clusterImage.CreationTimestamp.Time
			}
			total.atRisk++
			total.longestWait = max(total.longestWait, cluster.Clock.Since(use.since).Seconds())
		}
		byStore[key.store] = total
	}
	for store, total := range byStore {
		set(runningImages, total.images, store)
		set(runningAtRisk, total.atRisk, store)
		set(longestWait, total.longestWait, store)
	}
}

func measureVerification(cluster *inventory.Inventory, set kube.SetGauge) {
	for _, store := range cluster.Stores() {
		set(verificationAge, cluster.Clock.Since(store.UnverifiedSince()).Seconds(), store.Name)
		set(verificationMaxAge, store.MaxVerificationAge().Seconds(), store.Name)
	}
}

// measurePolicies reads the cache, because the inventory does not follow a policy's status.
func measurePolicies(ctx context.Context, cached client.Reader, set kube.SetGauge) error {
	var policies v1alpha1.ImagePolicyList
	err := cached.List(ctx, &policies, client.UnsafeDisableDeepCopy)
	if len(policies.Items) > 0 {
		set(reachable, kube.OneIf(slices.ContainsFunc(policies.Items, func(policy v1alpha1.ImagePolicy) bool {
			return meta.IsStatusConditionTrue(policy.Status.Conditions, v1alpha1.ConditionWebhookReachable)
		})))
	}
	for _, policy := range policies.Items {
		if policy.Spec.Rescue != v1alpha1.RescueNever {
			set(rescueProved, kube.OneIf(meta.IsStatusConditionTrue(policy.Status.Conditions, v1alpha1.ConditionRescueReady)), policy.Name)
		}
	}
	return err
}
