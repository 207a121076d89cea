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

// StoreSeen brings an image that no Job has into line with its store, which is nil if it does not exist.
func StoreSeen(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore, now time.Time) {
	ref, err := imageref.Parse(image.Spec.Image)
	if err != nil {
		setPhase(image, v1alpha1.PhaseFailed, "InvalidReference", err.Error(), now)
		return
	}
	doubtResult(image, store, now)
	ready := kube.Ready(image.Status.Conditions)
	switch blocked := Obstacle(store, ref.Host); {
	case HasResult(image):
		setPhase(image, image.Status.Phase, ready.Reason, ready.Message, now) // it holds for this generation too
	case blocked.Reason != "":
		setPhase(image, v1alpha1.PhasePending, blocked.Reason, fmt.Sprintf("ImageStore %s %s", image.Spec.Store, blocked.Message), now)
	case store.JobsStuck() != nil:
		setPhase(image, v1alpha1.PhasePending, store.JobsStuck().Reason, store.JobsStuck().Message, now)
	case ready.Reason != ReasonPending:
		setPending(image, now)
	}
	hurryIfAwaited(image, now)
	if store != nil && image.Status.Phase == v1alpha1.PhaseExported && widened(image.Status.ChosenPlatforms, store.Spec.Platforms) {
		RetryNow(image, now)
	}
}

// doubtResult withdraws a result that is not about this store, or not about this object.
func doubtResult(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore, now time.Time) {
	switch status := &image.Status; {
	case Restored(image):
		exportedAt := status.ExportedAt
		withdraw(image)
		status.ExportedAt = exportedAt // beside another phase than Exported, this marks the digest as unchecked
		// A move that was under way at the time of the backup may have been overtaken since.
		status.Move = ""
		status.HandledRequest = image.Annotations[v1alpha1.AnnotationRequestedAt]
		if status.Running != nil {
			status.Running.Tried = true
		}
	case store != nil && HasResult(image) && OfEarlierStore(image, store):
		withdraw(image)
	default:
		return
	}
	for i := range image.Status.ForeignDigests {
		image.Status.ForeignDigests[i].Verdict = ""
	}
	clearLastCopy(image)
	setPending(image, now)
}

// widened reports whether a choice of platforms has gained one. An empty choice is all of them.
func widened(was, is []v1alpha1.Platform) bool {
	return len(was) > 0 && (len(is) == 0 || slices.ContainsFunc(is, func(p v1alpha1.Platform) bool { return !slices.Contains(was, p) }))
}

// RetryNow makes an image due whose last attempt might end differently now.
func RetryNow(image *v1alpha1.ClusterImage, now time.Time) {
	if next := image.Status.NextAttemptAt; next == nil || next.After(now) {
		image.Status.NextAttemptAt = at(now.Truncate(time.Second)) // as it is saved
	}
}

// hurryIfAwaited keeps a pod from waiting out a long back-off after the fault is gone.
func hurryIfAwaited(image *v1alpha1.ClusterImage, now time.Time) {
	soon := now.Add(30 * time.Second)
	if next := image.Status.NextAttemptAt; next != nil && image.Awaited(now) && next.After(soon) {
		image.Status.NextAttemptAt = at(soon)
	}
}

// Obstacle says why a store, which may be nil, takes no export from a host now. The message continues
// "ImageStore NAME". With no obstacle it is the zero value.
func Obstacle(store *v1alpha1.ImageStore, host string) work.Fault {
	switch {
	case store == nil:
		return work.Fault{Reason: "StoreNotFound", Message: "does not exist. Create it."}
	case store.Spec.Suspend:
		return work.Fault{Reason: "StoreSuspended", Message: "is suspended. Set its spec.suspend to false."}
	case !store.Ready():
		return work.Fault{Reason: "StoreNotReady", Message: fmt.Sprintf("is not ready (%s). See: kubectl get imagestore %s",
			kube.Ready(store.Status.Conditions).Reason, store.Name)}
	case !PausedUntil(store, host).IsZero():
		return work.Fault{Reason: "RegistryPaused", Message: fmt.Sprintf("takes nothing from %s until %s, because of its rate limit.",
			host, PausedUntil(store, host).UTC().Format(time.RFC3339))}
	}
	return work.Fault{}
}

// PausedUntil is the zero time for a registry that is not paused.
func PausedUntil(store *v1alpha1.ImageStore, host string) time.Time {
	for _, paused := range store.Status.PausedRegistries {
		if paused.Host == host {
			return paused.Until.Time
		}
	}
	return time.Time{}
}
