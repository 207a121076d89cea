package exporter

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
)

var (
	byStore = []string{"store"}

	imagesByPhase  = prometheus.NewDesc("imagevault_images", "ClusterImages.", []string{"store", "phase"}, nil)
	exportedBytes  = prometheus.NewDesc("imagevault_exported_image_bytes", "The sizes of exported images. A shared layer counts in each.", byStore, nil)
	damagedImages  = prometheus.NewDesc("imagevault_damaged_images", "Images whose stored copy awaits repair.", byStore, nil)
	lastCopyImages = prometheus.NewDesc("imagevault_last_copy_images", "Exported images that their registry has lost.", byStore, nil)
	storeCondition = prometheus.NewDesc("imagevault_store_condition", "1 if a condition of an ImageStore is true, or else 0.", []string{"store", "condition"}, nil)
)

// meters count what the leader has seen happen.
type meters struct {
	delay        *prometheus.HistogramVec
	moved, saved *prometheus.CounterVec
}

func newMeters(metrics prometheus.Registerer) meters {
	with := promauto.With(metrics)
	return meters{
		delay: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "imagevault_time_to_export_seconds", Help: "From the first sight of an image to its first export.",
			Buckets: []float64{2, 5, 10, 30, 60, 120, 300, 900, 3600, 6 * 3600},
		}, byStore),
		moved: with.NewCounterVec(prometheus.CounterOpts{Name: "imagevault_moved_bytes_total", Help: "Bytes that exports downloaded."}, byStore),
		saved: with.NewCounterVec(prometheus.CounterOpts{Name: "imagevault_saved_bytes_total", Help: "Bytes that exports had no need to download."}, byStore),
	}
}

// countTraffic takes Jobs that are deleted, so that none counts twice.
func (p *pass) countTraffic(deleted []*run) {
	// Naming the series starts them at zero, without which a rate would miss the first export.
	p.meters.delay.WithLabelValues(p.store.Name)
	moved, saved := p.meters.moved.WithLabelValues(p.store.Name), p.meters.saved.WithLabelValues(p.store.Name)
	for _, r := range deleted {
		if end := r.ending(); end != nil && end.report != nil {
			moved.Add(float64(max(end.report.MovedBytes, 0)))
			saved.Add(float64(max(end.report.SavedBytes, 0)))
		}
	}
}

func (p *pass) timeFirstExport(before, image *v1alpha1.ClusterImage) {
	if before.Status.Digest == "" && image.Status.Phase == v1alpha1.PhaseExported {
		p.meters.delay.WithLabelValues(p.store.Name).Observe(p.now.Sub(image.CreationTimestamp.Time).Seconds())
	}
}

func setupGauges(mgr ctrl.Manager, e *env) error {
	if e.Metrics == nil {
		return nil
	}
	return e.Metrics.Register(&kube.ClusterGauges{
		Elected: mgr.Elected(), Measure: e.measureStores,
		Gauges: []*prometheus.Desc{imagesByPhase, exportedBytes, damagedImages, lastCopyImages, storeCondition},
	})
}

func (e *env) measureStores(ctx context.Context, set kube.SetGauge) error {
	var stores v1alpha1.ImageStoreList
	if err := e.client.List(ctx, &stores, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for _, store := range stores.Items {
		for _, condition := range store.Status.Conditions {
			set(storeCondition, kube.OneIf(condition.Status == metav1.ConditionTrue), store.Name, condition.Type)
		}
		images, err := e.images(ctx, indexStore, store.Name)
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
