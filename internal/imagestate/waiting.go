package imagestate

import (
	"fmt"
	"slices"
	"time"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// StoreSeen updates an image that has no Job from the state of its store, which is nil if it does not exist.
// pausedUntil is zero unless the image's credentials wait out a rate limit.
func StoreSeen(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore, pausedUntil, now time.Time) {
	ref, err := imageref.Parse(image.Spec.Image)
	if err != nil {
		setPhase(image, v1alpha1.PhaseFailed, "InvalidReference", err.Error(), now)
		return
	}
	resetStaleResult(image, store, now)
	contentPathSeen(image, store, now)
	ready := kube.Ready(image.Status.Conditions)
	switch blocked := Obstacle(store); {
	case HasResult(image):
		setPhase(image, image.Status.Phase, ready.Reason, ready.Message, now) // updates observedGeneration
	case blocked.Reason != "":
		setPhase(image, v1alpha1.PhasePending, blocked.Reason, fmt.Sprintf("ImageStore %s %s", image.Spec.Store, blocked.Message), now)
	case !pausedUntil.IsZero():
		setPhase(image, v1alpha1.PhasePending, "RegistryPaused", fmt.Sprintf("ImageStore %s takes nothing from %s with this image's credentials until %s, because of its rate limit.",
			image.Spec.Store, ref.Host, pausedUntil.UTC().Format(time.RFC3339)), now)
	case store.JobsStuck() != nil:
		setPhase(image, v1alpha1.PhasePending, store.JobsStuck().Reason, store.JobsStuck().Message, now)
	case ready.Reason != ReasonPending:
		setPending(image, now)
	}
	shortenRetryIfAwaited(image, now)
	if store != nil && image.Status.Phase == v1alpha1.PhaseExported && addsPlatform(image.Status.ChosenPlatforms, store.Spec.Platforms) {
		RetryNow(image, now)
	}
}

// resetStaleResult returns the image to Pending if its status was restored from a cluster backup, or is about a
// store that has been replaced. An image that has moved with its store keeps its result.
func resetStaleResult(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore, now time.Time) {
	switch status := &image.Status; {
	case Restored(image):
		exportedAt := status.ExportedAt
		resetResult(image)
		status.ExportedAt = exportedAt // see digestUnconfirmed
		// A move that was under way at the time of the backup may have been overtaken since.
		status.Move = ""
		status.HandledRequest = image.Annotations[v1alpha1.AnnotationRequestedAt]
		if status.Running != nil {
			status.Running.Tried = true
		}
	case store != nil && movedWith(image, store):
		status.StoreID = store.Status.ID
		status.VerifiedAt = nil // that was another copy
		return
	case store != nil && HasResult(image) && OfEarlierStore(image, store):
		notePreviousLocation(image, store)
		resetResult(image)
	default:
		return
	}
	for i := range image.Status.ForeignDigests {
		image.Status.ForeignDigests[i].Verdict = ""
	}
	clearLastCopy(image)
	setPending(image, now)
}

// addsPlatform reports whether after selects a platform that before did not. An empty list selects all.
func addsPlatform(before, after []v1alpha1.Platform) bool {
	return len(before) > 0 && (len(after) == 0 || slices.ContainsFunc(after, func(p v1alpha1.Platform) bool { return !slices.Contains(before, p) }))
}

// RetryNow makes the next attempt due now. It is for when something has changed that may change the result.
func RetryNow(image *v1alpha1.ClusterImage, now time.Time) {
	if next := image.Status.NextAttemptAt; next == nil || next.After(now) {
		image.Status.NextAttemptAt = at(now.Truncate(time.Second)) // the API server keeps whole seconds
	}
}

// shortenRetryIfAwaited caps the retry delay while a pod waits for the image, so that the pod starts soon after
// the fault is fixed.
func shortenRetryIfAwaited(image *v1alpha1.ClusterImage, now time.Time) {
	soon := now.Add(30 * time.Second)
	if next := image.Status.NextAttemptAt; next != nil && image.Awaited(now) && next.After(soon) {
		image.Status.NextAttemptAt = at(soon)
	}
}

// Obstacle returns why images cannot be exported to the store now, or the zero value if they
// can. The store may be nil. The message completes a sentence that starts with "ImageStore NAME".
func Obstacle(store *v1alpha1.ImageStore) work.Fault {
	switch {
	case store == nil:
		return work.Fault{Reason: "StoreNotFound", Message: "does not exist. Create it."}
	case store.Spec.Suspend:
		return work.Fault{Reason: "StoreSuspended", Message: "is suspended. Set its spec.suspend to false."}
	case !store.Ready():
		return work.Fault{Reason: "StoreNotReady", Message: fmt.Sprintf("is not ready (%s). See: kubectl get imagestore %s",
			kube.Ready(store.Status.Conditions).Reason, store.Name)}
	}
	return work.Fault{}
}
