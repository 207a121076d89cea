package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ConditionCaughtUp is on an ImageStore with spec.replicaOf. It is true if a Job has found all of the source's
// images and snapshots in the replica, and this cluster has added nothing to the source since.
const ConditionCaughtUp = "CaughtUp"

// ReplicationStatus says how far a replica has followed its source. A pass is one Job that copies what is new.
type ReplicationStatus struct {
	// The name of the ImageStore that this status is about.
	// +optional
	Source string `json:"source,omitempty"`
	// The replica has all that the source held at this time, which is when the last complete pass began. Absent
	// until a pass has been complete.
	// +optional
	LastSyncTime *metav1.Time `json:"lastSyncTime,omitempty"`
	// The status.id that the source had at lastSyncTime.
	// +optional
	SourceID string `json:"sourceID,omitempty"`
	// When the last pass that copied something ended.
	// +optional
	LastCopyTime *metav1.Time `json:"lastCopyTime,omitempty"`
	// When the last pass began that looked at everything again, because verification had found damage here.
	// +optional
	LastRecheckTime *metav1.Time `json:"lastRecheckTime,omitempty"`
	// The last pass that has ended, complete or not.
	// +optional
	LastPass *ReplicationPass `json:"lastPass,omitempty"`
}

// ReplicationPass is the outcome of one pass.
type ReplicationPass struct {
	// When the pass began.
	StartedAt metav1.Time `json:"startedAt"`
	// When the pass ended.
	FinishedAt metav1.Time `json:"finishedAt"`
	// Working state of the imagevault manager; do not rely on it. A hash of both stores' settings. When they change,
	// another pass begins.
	Settings string `json:"settings"`
	// Why the pass was not complete, in one word. Empty if it was.
	// +optional
	Reason string `json:"reason,omitempty"`
	// What kept the pass from being complete.
	// +optional
	Message string `json:"message,omitempty"`
}

// RepairStatus is the last attempt to repair a store from one of its replicas.
type RepairStatus struct {
	// The name of the replica.
	Replica string `json:"replica"`
	// A hash of the damage that was known then.
	Damage string `json:"damage"`
	// True if the replica had all that was needed.
	// +optional
	Succeeded bool `json:"succeeded,omitempty"`
	// When the attempt ended.
	FinishedAt metav1.Time `json:"finishedAt"`
}

// PreviousStore is what an ImageStore pointed at before its status.id last changed.
type PreviousStore struct {
	// The status.id that it had.
	ID string `json:"id"`
	// The status.location that it had.
	// +optional
	Location string `json:"location,omitempty"`
	// Set if the present store was a replica of it, to that replica's lastSyncTime. Images and snapshots from before
	// this time are in the present store too, and keep their status.
	// +optional
	CopiedUntil *metav1.Time `json:"copiedUntil,omitempty"`
}

// AwaitsRecheck reports whether verification has found damage in a replica, and no pass has looked at everything since.
func (s *ImageStore) AwaitsRecheck() bool {
	last := s.Status.Verify.Last
	return last != nil && last.Damaged > 0 && !last.FinishedAt.Before(s.Status.Replication.LastRecheckTime)
}

// Inherited reports whether the store has what was written to the store with this ID by that time, because it was
// that store's replica. The time may be nil.
func (s *ImageStore) Inherited(storeID string, written *metav1.Time) bool {
	previous := s.Status.Previous
	return previous != nil && previous.ID == storeID && written.Before(previous.CopiedUntil)
}
