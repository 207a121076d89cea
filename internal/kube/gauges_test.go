package kube

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
)

func TestOnlyTheLeaderDescribesTheCluster(t *testing.T) {
	elected, things := make(chan struct{}), prometheus.NewDesc("things", "Things.", nil, nil)
	gauges := &ClusterGauges{Elected: elected, Gauges: []*prometheus.Desc{things}, Measure: func(_ context.Context, set SetGauge) error {
		set(things, 3)
		return nil
	}}
	require.Zero(t, testutil.CollectAndCount(gauges))
	close(elected)
	require.EqualValues(t, 3, testutil.ToFloat64(gauges))
}

func TestScrapesReuseWhatWasSlowToMeasure(t *testing.T) {
	for cost, reuse := range map[time.Duration]time.Duration{time.Millisecond: 100 * time.Millisecond, 5 * time.Second: time.Minute} {
		synctest.Test(t, func(t *testing.T) { // its clock is simulated
			elected, count := make(chan struct{}), prometheus.NewDesc("measurements", "Measurements.", nil, nil)
			close(elected)
			measurements, failure := 0.0, errors.New("the cache is filling")
			gauges := &ClusterGauges{Elected: elected, Gauges: []*prometheus.Desc{count}, Measure: func(_ context.Context, set SetGauge) error {
				time.Sleep(cost)
				measurements++
				set(count, measurements)
				return failure
			}}
			require.Zero(t, testutil.CollectAndCount(gauges), "half a measurement is not reported")
			failure = nil
			require.EqualValues(t, 2, testutil.ToFloat64(gauges), "nor is it remembered")
			time.Sleep(reuse - time.Nanosecond)
			require.EqualValues(t, 2, testutil.ToFloat64(gauges))
			time.Sleep(time.Nanosecond)
			require.EqualValues(t, 3, testutil.ToFloat64(gauges))
		})
	}
}
