package imagestate

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// maxRefreshAttempts limits the retries, over some hours, of an image that is already stored. Each one spends pull
// quota on an image that is safe.
const maxRefreshAttempts = 12

// accessFailures are about reaching a registry, and say nothing about the digest that was asked for.
var accessFailures = []string{"Unreachable", "Untrusted", "Unauthorized", "RateLimited"}

// Claimed assigns the image to an export Job. The fingerprint is a hash of the Job's Secrets and settings.
func Claimed(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore, job, fingerprint string, now time.Time) {
	resetStaleResult(image, store, now)
	if image.Requested() {
		forgetResults(image.Status.Lost, isNotSaved)
	}
	beginMove(image, now)
	status := &image.Status
	setJob(image, job)
	status.TriedWith = fingerprint
	status.ChosenPlatforms = store.Spec.Platforms
	status.HandledRequest = image.Annotations[v1alpha1.AnnotationRequestedAt]
	if HasResult(image) {
		status.NextAttemptAt = at(now) // keeps the image queued if this Job ends without a result
	}
	JobSeen(image, nil, now)
}

// JobSeen sets the phase to Exporting, with the fault that keeps the image's Job from starting, if there is one.
// An image that is Exported or Failed stays so.
func JobSeen(image *v1alpha1.ClusterImage, fault *work.Fault, now time.Time) {
	if fault == nil {
		fault = &work.Fault{Reason: ReasonExporting, Message: fmt.Sprintf("Job %s is exporting the image.", image.Status.Job)}
	}
	// Compare reasons only: the message of one cause often changes, which is not worth a status write.
	if !HasResult(image) && (image.Status.Phase != v1alpha1.PhaseExporting || kube.Ready(image.Status.Conditions).Reason != fault.Reason) {
		setPhase(image, v1alpha1.PhaseExporting, fault.Reason, fault.Message, now)
	}
}

// JobWaits sets the Waiting condition from what a Job has logged, or removes it if the reason is empty. It does nothing
// once that Job no longer has the image.
func JobWaits(image *v1alpha1.ClusterImage, job, reason string, now time.Time) {
	switch {
	case image.Status.Job != job:
	case reason == "":
		meta.RemoveStatusCondition(&image.Status.Conditions, v1alpha1.ConditionWaiting)
	default:
		meta.SetStatusCondition(&image.Status.Conditions, metav1.Condition{
			Type: v1alpha1.ConditionWaiting, Status: metav1.ConditionTrue, Reason: "JobWaits", LastTransitionTime: metav1.NewTime(now),
			Message: kube.Sentence(fmt.Sprintf("Job %s is waiting for %.400s", job, reason)),
		})
	}
}

// JobProgressed shows how many of the image's bytes a Job has dealt with. It does nothing once that Job no longer has the image.
func JobProgressed(image *v1alpha1.ClusterImage, job string, done, total int64) {
	if image.Status.Job == job && total > 0 {
		image.Status.Progress = fmt.Sprintf("%d%% of %s", int(100*float64(done)/float64(total)), humanize.IBytes(uint64(total)))
	}
}

// setJob gives the image to another Job or to none, which ends the wait and the progress of the last one.
func setJob(image *v1alpha1.ClusterImage, job string) {
	image.Status.Job = job
	image.Status.Progress = ""
	if image.Status.Lost != nil {
		image.Status.Lost.Trying = ""
	}
	meta.RemoveStatusCondition(&image.Status.Conditions, v1alpha1.ConditionWaiting)
}

// Unanswered requeues an image whose Job ended without a result for it. It does not count as an attempt.
func Unanswered(image *v1alpha1.ClusterImage, now time.Time) {
	setJob(image, "")
	setPending(image, now)
}

// SharedJobDied requeues an image whose Job died while exporting several. Any of them may have been the cause, so
// each gets a Job of its own next.
func SharedJobDied(image *v1alpha1.ClusterImage, now time.Time) {
	image.Status.Isolated = true
	Unanswered(image, now)
}

// Answered applies an export Job's result for the image. storeID identifies the store that the Job wrote to.
func Answered(image *v1alpha1.ClusterImage, answer work.Answer, storeID string, now time.Time) {
	if OnNode(image) {
		answeredOnNode(image, answer, storeID, now)
		return
	}
	applyResult(image, answer, storeID, now)
	applyForeignVerdict(image, answer, now)
}

func applyResult(image *v1alpha1.ClusterImage, answer work.Answer, storeID string, now time.Time) {
	if answer.Digest == "" && answer.Fault != nil {
		if answer.Absent && image.Status.Phase == v1alpha1.PhaseExported {
			Damaged(image, "an export found parts of it missing", now)
		}
		countFailure(image, *answer.Fault, storeID, now)
		return
	}
	updateLastCopyFromExport(image, answer, now)
	status := &image.Status
	// The nodes still matter only if the registry has failed again, and the copy from them has been kept.
	if answer.Fault == nil || answer.Fault.Reason == work.AttachmentFailed || len(status.FromNodes) == 0 || status.Digest != answer.Digest {
		status.Lost = nil
		status.FromNodes = nil
	}
	recordStored(image, answer, storeID, now)
	if answer.Fault != nil {
		refreshFailed(image, *answer.Fault, now)
		return
	}
	status.Attempts = 0
	status.NextAttemptAt = nil
	status.Move = ""
	setPhase(image, v1alpha1.PhaseExported, ReasonExported, describeHeld(status)+".", now)
}

// recordStored describes the copy that a Job has stored, and ends that Job's claim.
func recordStored(image *v1alpha1.ClusterImage, answer work.Answer, storeID string, now time.Time) {
	status := &image.Status
	if status.Digest != answer.Digest || status.Size != answer.Size {
		status.VerifiedAt = nil
	}
	// A Job reports "not public" whenever it cannot tell, so an earlier true stands for the same digest.
	status.Public = answer.Public || status.Public && status.Digest == answer.Digest
	status.Digest = answer.Digest
	status.Size = answer.Size
	setDisplaySize(status)
	status.Platforms = answer.Platforms
	if status.SideLoaded != nil {
		status.SideLoaded.StoredIDs = answer.IDs
	}
	status.Missing = (*v1alpha1.Missing)(answer.Missing)
	status.StoreID = storeID
	status.PreviousLocation = ""
	status.ExportedUID = image.UID
	status.ExportedAt = at(now)
	if now.Before(image.CreationTimestamp.Time) { // a slow clock must not make the status look restored
		status.ExportedAt = at(image.CreationTimestamp.Time)
	}
	setJob(image, "")
	status.Damage = ""
	status.Isolated = false
	status.AwaitedAt = nil
}

// setDisplaySize must only accompany another change. A CRD from before the field drops it, so a write of its own
// would be repeated for ever.
func setDisplaySize(status *v1alpha1.ClusterImageStatus) {
	status.DisplaySize = ""
	if status.Size > 0 {
		status.DisplaySize = humanize.IBytes(uint64(status.Size))
	}
}

// Failed counts a failed attempt. An image that this store already holds stays Exported.
func Failed(image *v1alpha1.ClusterImage, fault work.Fault, storeID string, now time.Time) {
	Answered(image, work.Answer{Fault: &fault}, storeID, now)
}

func countFailure(image *v1alpha1.ClusterImage, fault work.Fault, storeID string, now time.Time) {
	status := &image.Status
	setJob(image, "")
	if status.Phase == v1alpha1.PhaseExported && status.StoreID == storeID && !Restored(image) {
		refreshFailed(image, fault, now)
		return
	}
	noAccess := slices.Contains(accessFailures, fault.Reason)
	fault.Message = describePreviousLocation(image) + fault.Message
	registryFailed(image, fault)
	if status.Damage != "" {
		fault = repairFault(image, fault)
	}
	if status.Move == v1alpha1.MoveRunning && !noAccess {
		status.Move = "" // the digest has a ClusterImage of its own, and must not block the export of the tag
	}
	status.StoreID = storeID
	countAttempt(image, fault.Final, now)
	shortenRetryIfAwaited(image, now)
	setPhase(image, v1alpha1.PhaseFailed, fault.Reason, kube.Sentence(fault.Message), now)
	showLost(image, now)
}

// refreshFailed counts a failed export of an image that is already stored, and so stays Exported.
func refreshFailed(image *v1alpha1.ClusterImage, fault work.Fault, now time.Time) {
	status := &image.Status
	givenUp := fault.Final || fault.Reason == work.NotFound || status.Attempts+1 >= maxRefreshAttempts
	countAttempt(image, givenUp, now)
	if givenUp || fault.Reason == work.AttachmentFailed {
		status.Move = ""
	}
	if fault.Reason == work.AttachmentFailed {
		setPhase(image, v1alpha1.PhaseExported, fault.Reason, kube.Sentence(fault.Message), now)
		return
	}
	setPhase(image, v1alpha1.PhaseExported, ReasonRefreshFailed,
		fmt.Sprintf("%s, but exporting it again failed: %s", describeHeld(status), kube.Sentence(fault.Message)), now)
}

// repairFault returns the fault to publish when an export fails to repair a damaged image. If the export was also
// to move the tag and the tag is gone, it cancels the move.
func repairFault(image *v1alpha1.ClusterImage, cause work.Fault) work.Fault {
	status := &image.Status
	if cause.Reason == work.NotFound && status.Move != "" {
		status.Move = "" // it is the tag that is gone, and the next attempt asks for the digest
	} else if cause.Reason == work.NotFound {
		return work.Fault{Reason: ReasonOnlyCopyDamaged, Message: fmt.Sprintf(
			"THE ONLY COPY IS DAMAGED: %s. Its registry no longer has %s. Push it there again, from a node or another store: %s",
			status.Damage, status.Digest, cause.Message)}
	}
	return work.Fault{Reason: ReasonRepairFailed, Final: cause.Final, Message: fmt.Sprintf(
		"The stored copy is damaged, and may be the only one: %s. Repairing it failed: %s", status.Damage, cause.Message)}
}

func countAttempt(image *v1alpha1.ClusterImage, last bool, now time.Time) {
	status := &image.Status
	status.Attempts++
	status.NextAttemptAt = nil
	if !last {
		status.NextAttemptAt = at(now.Add(RetryDelay(status.Attempts)))
	}
}

// RetryDelay is the wait after that many failed attempts. It doubles from ten seconds up to an hour.
func RetryDelay(attempts int32) time.Duration {
	return min(10*time.Second<<min(max(attempts-1, 0), 10), time.Hour)
}
