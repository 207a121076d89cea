package coverage

import (
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/workload"
)

func TestAWaitForABackupRunsFromTheRecordOrElseTheOldestPod(t *testing.T) {
	const tag = "registry.test/app:1"
	someDigest := "sha256:" + strings.Repeat("a", 64)
	clock := clocktesting.NewFakeClock(time.Now())
	cluster := inventory.NewStatic(inventory.Installation{}, clock)
	cluster.Add(&v1alpha1.ImagePolicy{Spec: v1alpha1.ImagePolicySpec{Store: "default"}})
	aged := func(age time.Duration) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: age.String(), CreationTimestamp: metav1.NewTime(clock.Now().Add(-age))}
	}
	measure := func() [2]float64 {
		values := map[*prometheus.Desc]float64{}
		measurePods(cluster.Inventory, nil, func(gauge *prometheus.Desc, value float64, _ ...string) { values[gauge] = value })
		return [2]float64{values[runningAtRisk], values[longestWait]}
	}
	cluster.Add(&v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: "default"}})
	running := inventory.ContainerImage{Image: cluster.Inventory.Parse(tag), Started: true, Run: workload.Run{Digest: digest.Digest(someDigest)}}
	for _, age := range []time.Duration{10 * time.Second, 30 * time.Second, 20 * time.Second} {
		cluster.Add(&inventory.Pod{ObjectMeta: aged(age), Images: []inventory.ContainerImage{running}})
	}
	require.Equal(t, [2]float64{1, 30}, measure())

	cluster.Add(&v1alpha1.ClusterImage{ObjectMeta: aged(time.Hour), Spec: v1alpha1.ClusterImageSpec{Image: tag, Store: "default"}})
	require.Equal(t, [2]float64{1, 3600}, measure())

	cluster.Add(&v1alpha1.ClusterImage{
		ObjectMeta: aged(time.Minute), Spec: v1alpha1.ClusterImageSpec{Image: "registry.test/app@" + someDigest, Store: "default"},
		Status: v1alpha1.ClusterImageStatus{Phase: v1alpha1.PhaseExported, Digest: someDigest},
	})
	require.Equal(t, [2]float64{1, 3600}, measure(), "the digest alone cannot rescue a pod that names the tag")
}

func TestImageIsAtRiskWhileANodeRunsItsMissingPlatform(t *testing.T) {
	const tag = "registry.test/app:1"
	cluster := inventory.NewStatic(inventory.Installation{}, clocktesting.NewFakeClock(time.Now()))
	cluster.Add(&v1alpha1.ImagePolicy{Spec: v1alpha1.ImagePolicySpec{Store: "default"}})
	cluster.Add(&v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: "default"}})
	cluster.Add(&v1alpha1.ClusterImage{Spec: v1alpha1.ClusterImageSpec{Image: tag, Store: "default"}, Status: v1alpha1.ClusterImageStatus{
		Phase: v1alpha1.PhaseExported, Platforms: []string{"linux/amd64"}, Missing: &v1alpha1.Missing{Platforms: []string{"linux/arm64"}},
	}})
	runOn := func(node string) [2]float64 {
		cluster.Add(&inventory.Pod{ObjectMeta: metav1.ObjectMeta{Name: node}, Node: node, Images: []inventory.ContainerImage{{Image: cluster.Inventory.Parse(tag), Started: true}}})
		values := map[*prometheus.Desc]float64{}
		measurePods(cluster.Inventory, nodePlatforms{"amd": {Platform: "linux/amd64"}, "arm": {Platform: "linux/arm64"}}, func(gauge *prometheus.Desc, value float64, _ ...string) { values[gauge] = value })
		return [2]float64{values[runningImages], values[runningAtRisk]}
	}
	require.Equal(t, [2]float64{1, 0}, runOn("amd"))
	require.Equal(t, [2]float64{1, 1}, runOn("arm"))
}

func TestVerificationAgesEvenIfItNeverRan(t *testing.T) {
	const day = 24 * time.Hour
	clock := clocktesting.NewFakeClock(time.Now())
	for name, c := range map[string]struct {
		interval, age, maxAge time.Duration
		idleSince             *metav1.Time
	}{
		"verified weekly": {7 * day, 3 * day, 14 * day, &metav1.Time{Time: clock.Now().Add(-3 * day)}},
		"never ready":     {time.Hour, 40 * day, 25 * time.Hour, nil},
		"only on request": {0, 40 * day, 30 * day, nil},
	} {
		store := &v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: "default", CreationTimestamp: metav1.NewTime(clock.Now().Add(-40 * day))}}
		store.Spec.Verify.Interval = &metav1.Duration{Duration: c.interval}
		store.Status.Verify.IdleSince = c.idleSince
		cluster := inventory.NewStatic(inventory.Installation{}, clock)
		cluster.Add(store)
		values := map[*prometheus.Desc]float64{}
		measureVerification(cluster.Inventory, func(gauge *prometheus.Desc, value float64, _ ...string) { values[gauge] = value })
		require.Equal(t, [2]float64{c.age.Seconds(), c.maxAge.Seconds()}, [2]float64{values[verificationAge], values[verificationMaxAge]}, name)
	}
}
