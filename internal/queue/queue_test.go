package queue

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
)

func capturedIn(namespace string, n int) *v1alpha1.ClusterImage {
	name := fmt.Sprint(namespace, n)
	return &v1alpha1.ClusterImage{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.LabelFirstSeenIn: namespace}},
		Spec:       v1alpha1.ClusterImageSpec{Image: name + ".test/app:1"},
	}
}

func TestNamespacesTakeTurns(t *testing.T) {
	items := []Item{{Image: capturedIn("a", 1)}, {Image: capturedIn("a", 2)}, {Image: capturedIn("b", 1)}, {Image: capturedIn("c", 1), class: plainRetry}}
	takeTurns(items)
	require.Equal(t, []string{"a1", "b1", "a2", "c1"}, namesOf(items))
}

func namesOf(items []Item) (names []string) {
	for _, it := range items {
		names = append(names, it.Image.Name)
	}
	return names
}

func TestOnlySlotGoesToTheNamespaceThatHasWaitedLongest(t *testing.T) {
	timer := &kube.Timer{Now: time.Now()}
	due := func(namespace string, n int, c class, ago time.Duration) Item {
		image := capturedIn(namespace, n)
		image.Status.NextAttemptAt = &metav1.Time{Time: timer.Now.Add(-ago)}
		return Item{Image: image, class: c}
	}
	items := []Item{due("flood", 0, awaitedRetry, time.Second), due("quiet", 0, firstTry, time.Minute), due("flood", 1, plainRetry, time.Hour)}
	moveNextToFront(items, NewShares(), timer.Now)
	require.Equal(t, []string{"quiet0", "flood0", "flood1"}, namesOf(items))

	items = append([]Item{due("flood", 2, awaited, 0)}, items...)
	moveNextToFront(items, NewShares(), timer.Now)
	require.Equal(t, "flood2", items[0].Image.Name, "a pod waits for it, and it has not been tried")
}

func TestFailedImageRestsOnceOutOfUse(t *testing.T) {
	timer := &kube.Timer{Now: time.Now()}
	longAgo := &metav1.Time{Time: timer.Now.Add(-3 * v1alpha1.UsageInterval)}
	image := &v1alpha1.ClusterImage{Status: v1alpha1.ClusterImageStatus{Phase: v1alpha1.PhaseFailed, NextAttemptAt: longAgo, LastUsedAt: longAgo}}
	require.False(t, isDue(image, timer))
	image.Spec.Keep = true
	require.True(t, isDue(image, timer))
}

func TestBatchesKeepTheReservedSlotForANewImageOfAnotherNamespace(t *testing.T) {
	images := func(namespace string, count int, c class) (items []Item) {
		for n := range count {
			items = append(items, Item{Image: capturedIn(namespace, n), Ref: imageref.Ref{Host: namespace}, class: c})
		}
		return items
	}
	for name, want := range map[string]struct {
		items          []Item
		free, reserved int
		sizes          []int
	}{
		"one image gets a Job at once":  {images("a", 1, firstTry), 3, 1, []int{1}},
		"one namespace's backlog":       {images("a", 40, firstTry), 3, 1, []int{14, 13}},
		"another namespace":             {slices.Concat(images("a", 40, awaited), images("b", 1, firstTry)), 3, 1, []int{14, 14, 1}},
		"images that were made by hand": {images("", 6, firstTry), 3, 1, []int{2, 2, 2}},
		"retries":                       {images("", 6, plainRetry), 3, 1, []int{3, 3}},
		"a store with one slot":         {images("a", 200, plainRetry), 1, 0, []int{MaxBatch}},
	} {
		var sizes []int
		for _, batch := range Batches(want.items, NewShares(), want.free, want.reserved, MaxBatch, time.Now()) {
			sizes = append(sizes, len(batch))
		}
		assert.Equal(t, want.sizes, sizes, name)
	}
}
