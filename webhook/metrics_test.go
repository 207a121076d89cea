package webhook

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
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
