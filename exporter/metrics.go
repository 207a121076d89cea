package exporter

import (
	"cmp"
	"context"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/task"
)

var (
	byStore = []string{"store"}

	imagesByPhase  = prometheus.NewDesc("imagevault_images", "ClusterImages.", []string{"store", "phase"}, nil)
	exportedBytes  = prometheus.NewDesc("imagevault_exported_image_bytes", "The sizes of exported images. A shared layer counts in each.", byStore, nil)
	damagedImages  = prometheus.NewDesc("imagevault_damaged_images", "Images whose stored copy awaits repair.", byStore, nil)
	lastCopyImages = prometheus.NewDesc("imagevault_last_copy_images", "Exported images that their registry has lost.", byStore, nil)
	replicaLag     = prometheus.NewDesc("imagevault_replica_lag_seconds", "The time since a replica last had all that its source held, or since it was created.", byStore, nil)
	storeCondition = prometheus.NewDesc("imagevault_store_condition", "1 if a condition of an ImageStore is true, or else 0.", []string{"store", "condition"}, nil)
)

func setupGauges(mgr ctrl.Manager, cluster *task.Cluster) error {
	if cluster.Metrics == nil {
		return nil
	}
	return cluster.Metrics.Register(&kube.ClusterGauges{
		Elected: mgr.Elected(),
		Measure: func(ctx context.Context, set kube.SetGauge) error { return measureStores(ctx, cluster, set) },
		Gauges:  []*prometheus.Desc{imagesByPhase, exportedBytes, damagedImages, lastCopyImages, replicaLag, storeCondition},
	})
}

func measureStores(ctx context.Context, cluster *task.Cluster, set kube.SetGauge) error {
	var stores v1alpha1.ImageStoreList
	if err := cluster.Client.List(ctx, &stores, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for _, store := range stores.Items {
		for _, condition := range store.Status.Conditions {
			set(storeCondition, kube.OneIf(condition.Status == metav1.ConditionTrue), store.Name, condition.Type)
		}
		if store.Spec.ReplicaOf != "" {
			synced := cmp.Or(store.Status.Replication.LastSyncTime, &store.CreationTimestamp)
			set(replicaLag, cluster.Clock.Since(synced.Time).Seconds(), store.Name)
		}
		images, err := cluster.Images(ctx, task.AllImages, store.Name)
		if err != nil {
			return err
		}
		measureImages(store.Name, images, set)
	}
	return nil
}

func measureImages(store string, images []v1alpha1.ClusterImage, set kube.SetGauge) {
	phases := map[v1alpha1.Phase]float64{v1alpha1.PhasePending: 0, v1alpha1.PhaseExporting: 0, v1alpha1.PhaseExported: 0, v1alpha1.PhaseFailed: 0}
	var bytes, damaged, lastCopies float64
	for i := range images {
		status := &images[i].Status
		phases[status.Phase]++
		if status.Phase == v1alpha1.PhaseExported {
			bytes += float64(status.Size)
		}
		damaged += kube.OneIf(status.Damage != "")
		lastCopies += kube.OneIf(images[i].LastCopy())
	}
	for phase, count := range phases {
		set(imagesByPhase, count, store, string(phase))
	}
	set(exportedBytes, bytes, store)
	set(damagedImages, damaged, store)
	set(lastCopyImages, lastCopies, store)
}
