package imagestate

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// Verified records that every byte of the image's copy in the store matched its digest.
func Verified(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore, now time.Time) {
	// After a move the status may still name the previous store, and StoreSeen would then discard this time.
	image.Status.StoreID = store.Status.ID
	image.Status.VerifiedAt = at(now)
	setDisplaySize(&image.Status)
}

// Damaged queues an image for repair. It unassigns any Job that is exporting the image, because that Job may
// already have skipped the damaged part as present.
func Damaged(image *v1alpha1.ClusterImage, damage string, now time.Time) {
	resetResult(image)
	image.Status.Damage = damage
	Unanswered(image, now)
}

// missesBeforeLastCopy is how many source checks in a row must go unanswered before LastCopy is set.
const missesBeforeLastCopy = 3

// lastCopyFaults maps each verdict that sets LastCopy to the condition's reason, and to a message for when the
// report had no room for the Job's own.
var lastCopyFaults = map[work.Verdict]work.Fault{
	work.SourceLacks:    {Reason: work.NotFound, Message: "its registry no longer has it"},
	work.SourceLacksTag: {Reason: "TagDeleted", Message: "its registry has the digest but no longer the tag, so new pods cannot pull it"},
	work.SourceRefuses:  {Reason: "Unauthorized", Message: "its registry refuses all the credentials that imagevault has for it"},
	work.SourceSilent:   {Reason: "Unreachable", Message: "its registry does not answer"},
}

// SourceChecked sets or clears the LastCopy condition from a source check's verdict. The fault may be nil.
func SourceChecked(image *v1alpha1.ClusterImage, verdict work.Verdict, fault *work.Fault, job string, now time.Time) {
	cause, lost := lastCopyFaults[verdict]
	if !lost {
		clearLastCopy(image)
		return
	}
	if verdict == work.SourceSilent && (image.LastCopy() || countMiss(image, job) < missesBeforeLastCopy) {
		return
	}
	if fault != nil {
		cause.Message = fault.Message
	}
	setLastCopy(image, cause, now)
}

// countMiss adds an unanswered source check and returns the total. Each Job counts once, however often its report
// is read.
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

func updateLastCopyFromExport(image *v1alpha1.ClusterImage, answer work.Answer, now time.Time) {
	switch {
	case answer.Fault != nil && answer.Fault.Reason == work.NotFound:
		setLastCopy(image, *answer.Fault, now)
	case answer.Fault == nil, answer.Digest != image.Status.Digest:
		clearLastCopy(image)
	}
}

// setLastCopy sets the condition. While the reason stays the same it keeps the first message, so that repeated
// checks cause no status write.
func setLastCopy(image *v1alpha1.ClusterImage, cause work.Fault, now time.Time) {
	image.Status.SourceMisses = nil
	if was := meta.FindStatusCondition(image.Status.Conditions, v1alpha1.ConditionLastCopy); was == nil || was.Reason != cause.Reason {
		meta.SetStatusCondition(&image.Status.Conditions, metav1.Condition{
			Type: v1alpha1.ConditionLastCopy, Status: metav1.ConditionTrue, Reason: cause.Reason, LastTransitionTime: metav1.NewTime(now),
			Message: "The store may have the last copy, which imagevault restore brings back: " + kube.Sentence(cause.Message),
		})
	}
}

func clearLastCopy(image *v1alpha1.ClusterImage) {
	image.Status.SourceMisses = nil
	meta.RemoveStatusCondition(&image.Status.Conditions, v1alpha1.ConditionLastCopy)
}
