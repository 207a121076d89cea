package exporter

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/wire"
)

func capturedIn(namespace string, n int) *v1alpha1.ClusterImage {
	name := fmt.Sprint(namespace, n)
	return &v1alpha1.ClusterImage{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.LabelFirstSeenIn: namespace}},
		Spec:       v1alpha1.ClusterImageSpec{Image: name + ".test/app:1"},
	}
}

func TestOneNamespacesBacklogLeavesASlotForAnother(t *testing.T) {
	f := newReadyFixture(t, limit(2))
	capture := func(image *v1alpha1.ClusterImage) {
		f.Add(t, image)
		kubetest.EditStatus(t, f, image, func(image *v1alpha1.ClusterImage) { image.Status.LastUsedAt = new(metav1.Now()) })
	}
	capture(capturedIn("flood", 0))
	f.nextJob(wire.Export) // which never ends
	for n := range 5 {
		capture(capturedIn("flood", n+1))
	}
	quiet := capturedIn("quiet", 0)
	capture(quiet)
	f.awaitImage(quiet, imagestate.ReasonExporting)
}

func TestRetriesThatPodsWaitForDoNotStarveAnotherNamespace(t *testing.T) {
	f := newReadyFixture(t, limit(5))
	f.stop()
	failedBefore := func(image *v1alpha1.ClusterImage, awaitedAt *metav1.Time) *v1alpha1.ClusterImage {
		f.Add(t, image)
		kubetest.EditStatus(t, f, image, func(image *v1alpha1.ClusterImage) {
			image.Status.LastUsedAt, image.Status.Attempts, image.Status.AwaitedAt = new(metav1.Now()), 1, awaitedAt
		})
		return image
	}
	for n := range 8 {
		failedBefore(capturedIn("flood", n), new(metav1.Now()))
	}
	quiet := []*v1alpha1.ClusterImage{failedBefore(capturedIn("quiet", 0), nil), failedBefore(capturedIn("quiet", 1), nil)}
	f.start()
	for _, image := range quiet { // half of the four slots that retries may have
		f.awaitImage(image, imagestate.ReasonExporting)
	}
}
