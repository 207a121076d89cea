package imagestate

import (
	"fmt"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

// movedWith reports whether the image was exported to the store's previous location, and copied from there in time.
func movedWith(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore) bool {
	return image.Status.Phase == v1alpha1.PhaseExported && store.Inherited(image.Status.StoreID, image.Status.ExportedAt)
}

// notePreviousLocation remembers where an image stayed behind when its store was pointed elsewhere. Call it before the
// result is reset.
func notePreviousLocation(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore) {
	status := &image.Status
	if previous := store.Status.Previous; previous != nil && previous.ID == status.StoreID && status.Phase == v1alpha1.PhaseExported {
		status.PreviousLocation = previous.Location
	}
	if status.PreviousLocation == store.Status.Location { // the store was emptied, or is back there
		status.PreviousLocation = ""
	}
}

// describePreviousLocation starts the message of a failed export. It is empty unless the image stayed behind.
func describePreviousLocation(image *v1alpha1.ClusterImage) string {
	if image.Status.PreviousLocation == "" {
		return ""
	}
	return fmt.Sprintf("Its backup is in the store's previous location, %s. Keep that: create an ImageStore for it, and name that in spec.replicaOf of ImageStore %s. Exporting it again failed: ",
		image.Status.PreviousLocation, image.Spec.Store)
}
