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

// Measuring takes time in proportion to the size of the cluster, and anyone may scrape. Values are therefore
// cached for cacheFactor times as long as they took to measure, which leaves the CPU to admission.
const (
	cacheFactor  = 100
	maxCacheTime = time.Minute
)

// ClusterGauges is a Prometheus collector for gauges that describe the whole cluster. They are computed from the
// informer caches at scrape time, so they are right after a restart or a deletion. Only the leader reports them,
// so that a sum over replicas counts nothing twice.
type ClusterGauges struct {
	Elected <-chan struct{}
	Gauges  []*prometheus.Desc
	Measure func(context.Context, SetGauge) error

	mutex       sync.Mutex
	values      []prometheus.Metric
	cachedUntil time.Time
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
	if began.Before(c.cachedUntil) {
		return c.values, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second) // reads block until the informer cache has synced
	defer cancel()
	err := c.Measure(ctx, func(gauge *prometheus.Desc, value float64, labels ...string) {
		values = append(values, prometheus.MustNewConstMetric(gauge, prometheus.GaugeValue, value, labels...))
	})
	if err != nil {
		return nil, err
	}
	c.values = values
	c.cachedUntil = time.Now().Add(min(cacheFactor*time.Since(began), maxCacheTime))
	return values, nil
}

// OneIf converts a boolean to a gauge value, 1 or 0.
func OneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
