package export

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// meters count what the leader has seen happen.
type meters struct {
	delay        *prometheus.HistogramVec
	moved, saved *prometheus.CounterVec
}

func newMeters(metrics prometheus.Registerer) meters {
	byStore := []string{"store"}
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

// startAtZero creates a store's series, without which a rate would miss the first export.
func (m meters) startAtZero(store string) {
	m.delay.WithLabelValues(store)
	m.moved.WithLabelValues(store)
	m.saved.WithLabelValues(store)
}
