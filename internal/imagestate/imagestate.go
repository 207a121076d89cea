// Package imagestate makes every change to the status of a ClusterImage, for both sides of the manager.
//
// Each exported function that takes an event changes the given object in memory, from nothing but
// its arguments. The caller writes the status. docs/architecture.md draws the states.
package imagestate

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
)

// Reasons of the Ready condition, beside those that Jobs and stores give.
const (
	ReasonPending         = "Pending"
	ReasonExporting       = "Exporting"
	ReasonExported        = "Exported"
	ReasonRestored        = "Restored"
	ReasonReleasing       = "Releasing"
	ReasonRefreshFailed   = "RefreshFailed"
	ReasonDamaged         = "Damaged"
	ReasonRepairFailed    = "RepairFailed"
	ReasonOnlyCopyDamaged = "OnlyCopyDamaged"
)

// Exported reports whether the store has the image. Decide by this and not by the phase, which may
// be that of an earlier store or come from a backup. The store may be nil.
func Exported(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore) bool {
	return store != nil && image.Status.Phase == v1alpha1.PhaseExported && image.Status.StoreID == store.Status.ID && !Restored(image)
}

// Restored reports whether the status says Exported, but was written for an earlier object.
func Restored(image *v1alpha1.ClusterImage) bool {
	status := &image.Status
	switch {
	case status.Phase != v1alpha1.PhaseExported:
		return false
	case status.ExportedUID != "":
		return status.ExportedUID != image.UID
	}
	// A status from a release that wrote no UID gives itself away by being older than its object.
	return status.ExportedAt.Before(&image.CreationTimestamp)
}

// unchecked reports whether the digest comes from a restored status that no Job has confirmed yet.
func unchecked(image *v1alpha1.ClusterImage) bool {
	return image.Status.Phase != v1alpha1.PhaseExported && image.Status.ExportedAt != nil
}

// OfEarlierStore reports whether the image was last tried on a store that has since been replaced.
func OfEarlierStore(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore) bool {
	return image.Status.StoreID != "" && store.Status.ID != "" && image.Status.StoreID != store.Status.ID
}

// HasResult reports whether the phase is Exported or Failed, which stay while the image is tried again.
func HasResult(image *v1alpha1.ClusterImage) bool {
	return image.Status.Phase == v1alpha1.PhaseExported || image.Status.Phase == v1alpha1.PhaseFailed
}

// Queued reports whether a Job has the image or should get it, now or later.
func Queued(image *v1alpha1.ClusterImage) bool {
	return image.Status.Job != "" || !HasResult(image) || image.Status.NextAttemptAt != nil || image.Requested() || image.Outrun()
}

func setPhase(image *v1alpha1.ClusterImage, phase v1alpha1.Phase, reason, message string, now time.Time) {
	ready := metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, Reason: reason, Message: message,
		ObservedGeneration: image.Generation, LastTransitionTime: metav1.NewTime(now),
	}
	if phase == v1alpha1.PhaseExported {
		ready.Status = metav1.ConditionTrue
	}
	image.Status.Phase = phase
	kube.DropDefaultReady(&image.Status.Conditions)
	meta.SetStatusCondition(&image.Status.Conditions, ready)
}

// setPending says why an image without a result waits for a Job.
func setPending(image *v1alpha1.ClusterImage, now time.Time) {
	switch damage := image.Status.Damage; {
	case HasResult(image):
	case damage != "":
		setPhase(image, v1alpha1.PhasePending, ReasonDamaged, fmt.Sprintf("The stored copy is damaged: %s. Waiting for a Job to repair it.", damage), now)
	case unchecked(image):
		setPhase(image, v1alpha1.PhasePending, ReasonRestored, "This status was restored from a backup. Waiting for a Job to check that the store still has the image.", now)
	default:
		setPhase(image, v1alpha1.PhasePending, ReasonPending, "Waiting for an export Job.", now)
	}
}

// withdraw takes back the result, and with it all that was known about the stored copy but its digest.
func withdraw(image *v1alpha1.ClusterImage) {
	status := &image.Status
	status.Phase = v1alpha1.PhasePending
	status.ExportedAt = nil
	status.ExportedUID = ""
	status.VerifiedAt = nil
	status.Damage = ""
	status.Attempts = 0
	status.NextAttemptAt = nil
}

func at(t time.Time) *metav1.Time { return &metav1.Time{Time: t} }
