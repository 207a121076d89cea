package imagestate

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

// Among many images, a round of verification can reach one before its status has caught up with the move.
func TestAMoveForgetsOnlyTheVerificationOfThePreviousCopy(t *testing.T) {
	moved := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	earlier, later := moved.Add(-time.Hour), moved.Add(time.Minute)
	store := &v1alpha1.ImageStore{Status: v1alpha1.ImageStoreStatus{ID: "new", Previous: &v1alpha1.PreviousStore{ID: "old", CopiedUntil: at(moved)}}}
	unread := &v1alpha1.ClusterImage{
		Spec:   v1alpha1.ClusterImageSpec{Image: "registry.test/app:v1"},
		Status: v1alpha1.ClusterImageStatus{Phase: v1alpha1.PhaseExported, StoreID: "old", ExportedAt: at(earlier), VerifiedAt: at(earlier)},
	}
	read := unread.DeepCopy()
	Verified(read, store, later)

	StoreSeen(unread, store, time.Time{}, later)
	StoreSeen(read, store, time.Time{}, later)
	assert.Equal(t, "new", unread.Status.StoreID)
	assert.Nil(t, unread.Status.VerifiedAt)
	assert.Equal(t, at(later), read.Status.VerifiedAt)
}
