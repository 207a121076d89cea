package exporter

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/work"
)

func capturedIn(namespace string, n int) *v1alpha1.ClusterImage {
	name := fmt.Sprint(namespace, n)
	return &v1alpha1.ClusterImage{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.LabelFirstSeenIn: namespace}},
		Spec:       v1alpha1.ClusterImageSpec{Image: name + ".test/app:1"},
	}
}

func TestNamespacesTakeTurns(t *testing.T) {
	items := []item{{image: capturedIn("a", 1)}, {image: capturedIn("a", 2)}, {image: capturedIn("b", 1)}, {image: capturedIn("c", 1), class: plainRetry}}
	takeTurns(items)
	require.Equal(t, []string{"a1", "b1", "a2", "c1"}, namesOf(items))
}

func namesOf(items []item) (names []string) {
	for _, it := range items {
		names = append(names, it.image.Name)
	}
	return names
}

func TestOneNamespacesBacklogLeavesASlotForAnother(t *testing.T) {
	f := newReadyFixture(t, limit(2))
	capture := func(image *v1alpha1.ClusterImage) {
		f.Add(t, image)
		kubetest.EditStatus(t, f, image, func(image *v1alpha1.ClusterImage) { image.Status.LastUsedAt = new(metav1.Now()) })
	}
	capture(capturedIn("flood", 0))
	f.nextJob(work.Export) // which never ends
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

func TestOnlySlotGoesToTheNamespaceThatHasWaitedLongest(t *testing.T) {
	p := &pass{now: time.Now()}
	due := func(namespace string, n int, c class, ago time.Duration) item {
		image := capturedIn(namespace, n)
		image.Status.NextAttemptAt = &metav1.Time{Time: p.now.Add(-ago)}
		return item{image: image, class: c}
	}
	items := []item{due("flood", 0, awaitedRetry, time.Second), due("quiet", 0, firstTry, time.Minute), due("flood", 1, plainRetry, time.Hour)}
	p.lead(items, shares{})
	require.Equal(t, []string{"quiet0", "flood0", "flood1"}, namesOf(items))

	items = append([]item{due("flood", 2, awaited, 0)}, items...)
	p.lead(items, shares{})
	require.Equal(t, "flood2", items[0].image.Name, "a pod waits for it, and it has not been tried")
}
