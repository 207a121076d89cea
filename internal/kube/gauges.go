package kube

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	ctrl "sigs.k8s.io/controller-runtime"
)

// SetGauge reports one value of a gauge.
type SetGauge func(gauge *prometheus.Desc, value float64, labels ...string)

// Measuring takes time in proportion to the cluster, and anyone may scrape. Values are therefore used
// again for reuseFactor times as long as they took, which leaves the CPU to admission.
const (
	reuseFactor  = 100
	longestReuse = time.Minute
)

// ClusterGauges describe the cluster. They are measured from the caches when scraped, so they are
// right after a restart or a deletion, and only by the leader, so that replicas do not add up.
type ClusterGauges struct {
	Elected <-chan struct{}
	Gauges  []*prometheus.Desc
	Measure func(context.Context, SetGauge) error

	mutex     sync.Mutex
	values    []prometheus.Metric
	goodUntil time.Time
}

// Describe implements prometheus.Collector.
func (c *ClusterGauges) Describe(descriptions chan<- *prometheus.Desc) {
	for _, gauge := range c.Gauges {
		descriptions <- gauge
	}
}

// Collect implements prometheus.Collector.
func (c *ClusterGauges) Collect(metrics chan<- prometheus.Metric) {
	select {
	case <-c.Elected:
	default:
		return
	}
	values, err := c.current()
	if err != nil {
		ctrl.Log.Info("Left gauges out of a scrape", "reason", err.Error())
	}
	for _, value := range values {
		metrics <- value
	}
}

func (c *ClusterGauges) current() (values []prometheus.Metric, _ error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	began := time.Now()
	if began.Before(c.goodUntil) {
		return c.values, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second) // a cache that is filling blocks
	defer cancel()
	err := c.Measure(ctx, func(gauge *prometheus.Desc, value float64, labels ...string) {
		values = append(values, prometheus.MustNewConstMetric(gauge, prometheus.GaugeValue, value, labels...))
	})
	if err != nil {
		return nil, err
	}
	c.values, c.goodUntil = values, time.Now().Add(min(reuseFactor*time.Since(began), longestReuse))
	return values, nil
}

// OneIf is a truth as a gauge has it.
func OneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
