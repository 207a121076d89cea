package imagestate

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

// Unused adds time in which nothing referred to the image, whose lifetime is how long that may last.
// To spare writes it adds only large steps, and returns the time that it has not added.
func Unused(image *v1alpha1.ClusterImage, more, lifetime time.Duration, now time.Time) (unsaved time.Duration) {
	total := more
	was := image.Status.Disuse
	if was != nil {
		total += time.Duration(was.Seconds) * time.Second
	}
	if expired := total >= lifetime; was == nil || was.Expired || expired || more >= min(lifetime/8, 24*time.Hour) {
		image.Status.Disuse = &v1alpha1.Disuse{Seconds: int64(total / time.Second), CheckedAt: metav1.NewTime(now), Expired: expired}
		return total % time.Second
	}
	return more
}

// Retained stops the count of an image that is in use, or that cannot expire.
func Retained(image *v1alpha1.ClusterImage) { image.Status.Disuse = nil }

// Expired reports whether an image with stored data has been unused for longer than its store's retention.
func Expired(image *v1alpha1.ClusterImage) bool {
	return image.Status.Disuse != nil && image.Status.Disuse.Expired && image.Status.Digest != "" && !image.Spec.Keep
}

// OutOfUse reports whether no pod has used the image for so long that its registry need not be asked for it.
func OutOfUse(image *v1alpha1.ClusterImage, now time.Time) bool {
	lastUsed := image.Status.LastUsedAt
	return !image.Spec.Keep && lastUsed != nil && now.Sub(lastUsed.Time) > 2*v1alpha1.UsageInterval
}

// Releasing gives an expired image to the Job that releases its holds. It stops being Exported first.
func Releasing(image *v1alpha1.ClusterImage, job string, unusedFor time.Duration, now time.Time) {
	withdraw(image)
	clearLastCopy(image)
	image.Status.Job = job
	setPhase(image, v1alpha1.PhasePending, ReasonReleasing, fmt.Sprintf("Nothing has used the image for %s, so Job %s releases it.", unusedFor, job), now)
}
