// Package imagestate makes every change to the status of a ClusterImage, for both the webhook and the exporter.
//
// Each exported function that is named after an event changes the given object in memory, using nothing but its
// arguments. The caller writes the status. docs/architecture.md draws the states.
package imagestate

import (
	"fmt"
	"time"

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
	ReasonNodeJobFailed   = "NodeJobFailed"
)

// Exported reports whether the store has the image. Use it in place of the phase, which may be about a store that
// has been replaced, or come from a cluster backup. The store may be nil.
func Exported(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore) bool {
	return store != nil && image.Status.Phase == v1alpha1.PhaseExported && (image.Status.StoreID == store.Status.ID || movedWith(image, store)) && !Restored(image)
}

// Restored reports whether the status says Exported but was restored from a cluster backup, and so was written for
// an earlier object.
func Restored(image *v1alpha1.ClusterImage) bool {
	status := &image.Status
	switch {
	case status.Phase != v1alpha1.PhaseExported:
		return false
	case status.ExportedUID != "":
		return status.ExportedUID != image.UID
	}
	// Earlier versions wrote no UID. Their status was restored if the export is older than the object.
	return status.ExportedAt.Before(&image.CreationTimestamp)
}

// digestUnconfirmed reports whether the digest comes from a restored status that no Job has confirmed yet. Only
// such a status has ExportedAt without the phase Exported.
func digestUnconfirmed(image *v1alpha1.ClusterImage) bool {
	return image.Status.Phase != v1alpha1.PhaseExported && image.Status.ExportedAt != nil
}

// OfEarlierStore reports whether the image was last tried on a store that has since been replaced, and did not move with it.
func OfEarlierStore(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore) bool {
	return image.Status.StoreID != "" && store.Status.ID != "" && image.Status.StoreID != store.Status.ID && !movedWith(image, store)
}

// HasResult reports whether the phase is Exported or Failed, which stay while the image is tried again.
func HasResult(image *v1alpha1.ClusterImage) bool {
	return image.Status.Phase == v1alpha1.PhaseExported || image.Status.Phase == v1alpha1.PhaseFailed
}

// Queued reports whether the image is assigned to a Job or needs one, now or later.
func Queued(image *v1alpha1.ClusterImage) bool {
	return image.Status.Job != "" || !HasResult(image) || image.Status.NextAttemptAt != nil || image.Requested() || image.Outrun() || len(nodesToTry(image)) > 0
}

func setPhase(image *v1alpha1.ClusterImage, phase v1alpha1.Phase, reason, message string, now time.Time) {
	image.Status.Phase = phase
	kube.SetReady(&image.Status.Conditions, image.Generation, kube.ReadyIn(phase), reason, message, now)
}

// setPending sets the phase to Pending, with the reason why the image waits for a Job. An image that is Exported
// or Failed stays so.
func setPending(image *v1alpha1.ClusterImage, now time.Time) {
	switch damage := image.Status.Damage; {
	case HasResult(image):
	case damage != "":
		setPhase(image, v1alpha1.PhasePending, ReasonDamaged, fmt.Sprintf("The stored copy is damaged: %s. Waiting for a Job to repair it.", damage), now)
	case digestUnconfirmed(image):
		setPhase(image, v1alpha1.PhasePending, ReasonRestored, "This status was restored from a backup. Waiting for a Job to check that the store still has the image.", now)
	default:
		setPhase(image, v1alpha1.PhasePending, ReasonPending, "Waiting for an export Job.", now)
	}
}

// resetResult returns the image to Pending, and clears the record of its export, verification and failures. The
// digest stays, so that the next export can ask for the same content.
func resetResult(image *v1alpha1.ClusterImage) {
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
