package webhook

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/policy"
	"github.com/imagevault/imagevault/internal/workload"
)

func TestMetricsCountWhatRunsAndWhatWasDenied(t *testing.T) {
	f := newFixture(t)
	const app = "registry.test/app:1"
	pods := []*corev1.Pod{f.pod(app), f.pod(app), f.pod("registry.test/excluded:1")}
	for _, pod := range pods {
		f.Add(t, pod)
		f.markRunning(pod)
	}
	f.Add(t, f.pod("registry.test/never-started:1"))
	kubetest.AwaitMetrics(t, f.metrics, `imagevault_running_images{store="default"} 0`, `imagevault_admission_reviews_total{decision="denied"} 0`)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeEnforce, Excludes: []v1alpha1.Glob{"registry.test/excluded*"}})
	kubetest.AwaitMetrics(t, f.metrics, `imagevault_admission_reviews_total{decision="denied"} 1`,
		`imagevault_running_images{store="default"} 1`, `imagevault_running_images_without_backup{store="default"} 1`)

	f.export(app)
	kubetest.AwaitMetrics(t, f.metrics, `imagevault_running_images_without_backup{store="default"} 0`, `imagevault_longest_backup_wait_seconds{store="default"} 0`)

	kubetest.EditStatus(t, f, pods[0], func(pod *corev1.Pod) {
		status := &pod.Status.ContainerStatuses[0]
		status.Image, status.ImageID = app, "registry.test/app@sha256:"+strings.Repeat("b", 64) // the tag has moved
	})
	kubetest.AwaitMetrics(t, f.metrics, `imagevault_running_images{store="default"} 2`, `imagevault_running_images_without_backup{store="default"} 1`)
}

func TestAWaitForABackupRunsFromTheRecordOrElseTheOldestPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // its clock stands still
		const tag = "registry.test/app:1"
		m := newListedMemory(Options{})
		m.pods = cache.NewSharedIndexInformer(nil, &corev1.Pod{}, 0, nil)
		m.policies.Store(&map[string]*policy.Policy{"default": policy.Compile(&v1alpha1.ImagePolicy{Spec: v1alpha1.ImagePolicySpec{Store: "default"}})})
		aged := func(age time.Duration) metav1.ObjectMeta {
			return metav1.ObjectMeta{Name: age.String(), CreationTimestamp: metav1.NewTime(time.Now().Add(-age))}
		}
		measure := func() [2]float64 {
			values := map[*prometheus.Desc]float64{}
			m.measurePods(func(gauge *prometheus.Desc, value float64, _ ...string) { values[gauge] = value })
			return [2]float64{values[runningAtRisk], values[longestWait]}
		}
		keepIn(m.stores)(&v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: "default"}})
		for _, age := range []time.Duration{10 * time.Second, 30 * time.Second, 20 * time.Second} {
			keepIn(m.pods)(&pod{ObjectMeta: aged(age), slots: []slot{{image: m.parse(tag), started: true, run: workload.Run{Digest: digest.Digest(someDigest)}}}})
		}
		require.Equal(t, [2]float64{1, 30}, measure())

		keepIn(m.images)(&v1alpha1.ClusterImage{ObjectMeta: aged(time.Hour), Spec: v1alpha1.ClusterImageSpec{Image: tag, Store: "default"}})
		require.Equal(t, [2]float64{1, 3600}, measure())

		keepIn(m.images)(&v1alpha1.ClusterImage{
			ObjectMeta: aged(time.Minute), Spec: v1alpha1.ClusterImageSpec{Image: "registry.test/app@" + someDigest, Store: "default"},
			Status: v1alpha1.ClusterImageStatus{Phase: v1alpha1.PhaseExported, Digest: someDigest},
		})
		require.Equal(t, [2]float64{1, 3600}, measure(), "the digest alone cannot rescue a pod that names the tag")
	})
}

func TestCountingAReviewAllocatesNothing(t *testing.T) {
	m := newMeters(nil)
	require.Zero(t, testing.AllocsPerRun(100, func() { m.reviewed(decision{}.outcome(), time.Now()) }))
}
