package imagestate

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// The attempts after which an unused image is no longer retried. A registry's refusal does not pass by itself, but an outage does, and
// the image may have run. Ten attempts take about an hour and a half.
const (
	attemptsIfRefused = 2
	attemptsOtherwise = 10
)

// FailedSinceLastUse reports whether an image was never stored, and has had an attempt for its last recorded use.
// It is false for an image that is wanted without a pod.
func FailedSinceLastUse(image *v1alpha1.ClusterImage, now time.Time) bool {
	status := &image.Status
	if status.Phase != v1alpha1.PhaseFailed || status.Digest != "" || status.Job != "" || status.NextAttemptAt == nil || status.LastUsedAt == nil {
		return false
	}
	failedAt := status.NextAttemptAt.Add(-RetryDelay(status.Attempts))
	return failedAt.After(status.LastUsedAt.Time) && !image.Spec.Keep && !image.Awaited(now) && !image.Requested() && !image.Outrun()
}

// NoPodLeft starts to count the image's unused time. Any use ends that again.
func NoPodLeft(image *v1alpha1.ClusterImage, now time.Time) {
	if image.Status.Disuse == nil {
		image.Status.Disuse = &v1alpha1.Disuse{CheckedAt: metav1.NewTime(now)}
	}
}

// RetriesEnded reports whether a failed image that nothing uses has had all its attempts.
func RetriesEnded(image *v1alpha1.ClusterImage, now time.Time) bool {
	status := &image.Status
	if status.Disuse == nil || !FailedSinceLastUse(image, now) {
		return false
	}
	refused := slices.Contains([]string{"Unauthorized", work.NotFound, work.NodeLocal}, kube.Ready(status.Conditions).Reason)
	return status.Attempts >= attemptsOtherwise || status.Attempts >= attemptsIfRefused && refused
}

// ExportAhead reports whether a Job is exporting the image, or will without anything else happening.
func ExportAhead(image *v1alpha1.ClusterImage, now time.Time) bool {
	givenUp := image.Status.Phase == v1alpha1.PhaseFailed && image.Status.Job == "" && OutOfUse(image, now)
	return image.Requested() || image.Outrun() || Queued(image) && !givenUp && !Expired(image)
}
