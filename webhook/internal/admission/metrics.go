package admission

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// outcome is how a call from the API server ended.
type outcome int

const (
	outcomeError outcome = iota
	outcomeAdmitted
	outcomeWarned
	outcomePatched
	outcomeDenied
)

var outcomeNames = [...]string{outcomeError: "error", outcomeAdmitted: "admitted", outcomeWarned: "warned", outcomePatched: "patched", outcomeDenied: "denied"}

func (d decision) outcome() outcome {
	switch {
	case d.denial != "":
		return outcomeDenied
	case len(d.patch) > 0:
		return outcomePatched
	case len(d.warnings) > 0:
		return outcomeWarned
	}
	return outcomeAdmitted
}

// metrics count this replica's calls. Their labels are resolved beforehand, to keep admission fast.
type metrics struct {
	reviews  [len(outcomeNames)]prometheus.Counter
	duration prometheus.Histogram
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	with := promauto.With(registerer)
	reviews := with.NewCounterVec(prometheus.CounterOpts{
		Name: "imagevault_admission_reviews_total", Help: "Calls from the API server, of which a pod may cause several.",
	}, []string{"decision"})
	m := &metrics{
		duration: with.NewHistogram(prometheus.HistogramOpts{
			Name: "imagevault_admission_duration_seconds", Help: "From the start of a call to its answer.",
			Buckets: []float64{.0001, .00025, .0005, .001, .0025, .005, .025, .1, .5, 2},
		}),
	}
	for i, name := range outcomeNames {
		m.reviews[i] = reviews.WithLabelValues(name)
	}
	return m
}

func (m *metrics) observe(result outcome, took time.Duration) {
	m.reviews[result].Inc()
	m.duration.Observe(took.Seconds())
}
