package imagestate

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

// Unused adds elapsed to the time for which nothing has referred to the image, and marks the image expired once
// that reaches lifetime. To limit status writes it skips small steps: it returns the time that it did not record,
// for the caller to add to the next call.
func Unused(image *v1alpha1.ClusterImage, elapsed, lifetime time.Duration, now time.Time) (unrecorded time.Duration) {
	total := elapsed
	previous := image.Status.Disuse
	if previous != nil {
		total += time.Duration(previous.Seconds) * time.Second
	}
	if expired := total >= lifetime; previous == nil || previous.Expired || expired || elapsed >= min(lifetime/8, 24*time.Hour) {
		image.Status.Disuse = &v1alpha1.Disuse{Seconds: int64(total / time.Second), CheckedAt: metav1.NewTime(now), Expired: expired}
		return total % time.Second
	}
	return elapsed
}

// Retained clears the unused time of an image that is in use, or that cannot expire.
func Retained(image *v1alpha1.ClusterImage) { image.Status.Disuse = nil }

// Expired reports whether an image with stored data has been unused for longer than its store's retention.
func Expired(image *v1alpha1.ClusterImage) bool {
	return image.Status.Disuse != nil && image.Status.Disuse.Expired && image.Status.Digest != "" && !image.Spec.Keep
}

// OutOfUse reports whether retries and source checks skip the image.
func OutOfUse(image *v1alpha1.ClusterImage, now time.Time) bool {
	return LongUnused(image, now) || RetriesEnded(image, now)
}

// LongUnused reports whether the image has been unused for so long that no change of Secrets or settings has it tried again.
func LongUnused(image *v1alpha1.ClusterImage, now time.Time) bool {
	lastUsed := image.Status.LastUsedAt
	return !image.Spec.Keep && lastUsed != nil && now.Sub(lastUsed.Time) > 2*v1alpha1.UsageInterval
}

// Releasing assigns an expired image to the Job that releases its holds. The image stops being Exported now,
// before any data goes.
func Releasing(image *v1alpha1.ClusterImage, job string, unusedFor time.Duration, now time.Time) {
	resetResult(image)
	clearLastCopy(image)
	setJob(image, job)
	setPhase(image, v1alpha1.PhasePending, ReasonReleasing, fmt.Sprintf("Nothing has used the image for %s, so Job %s releases it.", unusedFor, job), now)
}
