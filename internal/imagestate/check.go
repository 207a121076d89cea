package imagestate

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// Verified notes that every byte of the stored copy matched its digest.
func Verified(image *v1alpha1.ClusterImage, now time.Time) { image.Status.VerifiedAt = at(now) }

// Damaged queues an image for repair. A Job that has it loses it, since it may have passed the damage by.
func Damaged(image *v1alpha1.ClusterImage, damage string, now time.Time) {
	withdraw(image)
	image.Status.Damage = damage
	Unanswered(image, now)
}

// missesForLoss is how many checks in a row a registry must leave unanswered.
const missesForLoss = 3

// losses has the reason for each verdict, and a message for when the report had no room for the Job's own.
var losses = map[work.Verdict]work.Fault{
	work.SourceLacks:   {Reason: work.NotFound, Message: "its registry no longer has it"},
	work.SourceRefuses: {Reason: "Unauthorized", Message: "its registry refuses every login that imagevault has for it"},
	work.SourceSilent:  {Reason: "Unreachable", Message: "its registry does not answer"},
}

// SourceChecked takes in a Job's verdict on the image's registry. The fault may be nil.
func SourceChecked(image *v1alpha1.ClusterImage, verdict work.Verdict, fault *work.Fault, job string, now time.Time) {
	loss, lost := losses[verdict]
	if !lost {
		clearLastCopy(image)
		return
	}
	if verdict == work.SourceSilent && (image.LastCopy() || countMiss(image, job) < missesForLoss) {
		return
	}
	if fault != nil {
		loss.Message = fault.Message
	}
	setLastCopy(image, loss, now)
}

// countMiss counts each Job once, however often its answer is read.
func countMiss(image *v1alpha1.ClusterImage, job string) int32 {
	switch misses := image.Status.SourceMisses; {
	case misses == nil:
		image.Status.SourceMisses = &v1alpha1.SourceMisses{Count: 1, Job: job}
	case misses.Job != job:
		misses.Count++
		misses.Job = job
	}
	return image.Status.SourceMisses.Count
}

func sourceSeenByExport(image *v1alpha1.ClusterImage, answer work.Answer, now time.Time) {
	switch {
	case answer.Fault != nil && answer.Fault.Reason == work.NotFound:
		setLastCopy(image, *answer.Fault, now)
	case answer.Fault == nil, answer.Digest != image.Status.Digest:
		clearLastCopy(image)
	}
}

// setLastCopy keeps the first message for a reason, so that the same result is not written again.
func setLastCopy(image *v1alpha1.ClusterImage, loss work.Fault, now time.Time) {
	image.Status.SourceMisses = nil
	if was := meta.FindStatusCondition(image.Status.Conditions, v1alpha1.ConditionLastCopy); was == nil || was.Reason != loss.Reason {
		meta.SetStatusCondition(&image.Status.Conditions, metav1.Condition{
			Type: v1alpha1.ConditionLastCopy, Status: metav1.ConditionTrue, Reason: loss.Reason, LastTransitionTime: metav1.NewTime(now),
			Message: "The store may have the last copy, which imagevault restore brings back: " + kube.Sentence(loss.Message),
		})
	}
}

func clearLastCopy(image *v1alpha1.ClusterImage) {
	image.Status.SourceMisses = nil
	meta.RemoveStatusCondition(&image.Status.Conditions, v1alpha1.ConditionLastCopy)
}
