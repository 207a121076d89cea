package v1alpha1

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// AnnotationVerifyRequestedAt requests a round of verification of an ImageStore each time its value changes.
	AnnotationVerifyRequestedAt = "imagevault.dev/verify-requested-at"
	// ConditionVerified says what an ImageStore's last round of verification found.
	ConditionVerified = "Verified"
	// ReasonSnapshotDamaged is that of a Finding about an image that only snapshots keep. Only a replica repairs those by itself.
	ReasonSnapshotDamaged = "SnapshotDamaged"
)

// VerifySpec schedules rounds that check the presence of every exported image, and hash some.
type VerifySpec struct {
	// The time from the end of one round of verification to the start of the next, from 1m to 87600h. With 0s, a
	// round runs only when the store's annotation imagevault.dev/verify-requested-at gets a new value.
	// +kubebuilder:default="168h"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}[hms]){1,3}$') && (duration(self) == duration('0s') || duration(self) >= duration('1m') && duration(self) <= duration('87600h'))",message="interval is 0s, or from 1m to 87600h in whole h, m and s"
	// +optional
	Interval *metav1.Duration `json:"interval,omitempty"`
	// How many bytes of images one round reads back and compares with their digests, starting with the images that
	// were verified longest ago. The first image of a round is read even if it is larger. With 0, a round checks
	// only that the parts of each image are present.
	// +kubebuilder:default="50Gi"
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 : self.matches('^[0-9]{1,19}([KMGTPE]i|[kMGTPE])?$')",message="maxBytes is a whole number of bytes, as in 50Gi"
	// +optional
	MaxBytes *resource.Quantity `json:"maxBytes,omitempty"`
}

// VerifyStatus is the state of a store's verification.
type VerifyStatus struct {
	// Working state of the imagevault manager; do not rely on it. When the last round of verification ended or,
	// before the first, when the store became ready. spec.verify.interval counts from this time.
	// +optional
	IdleSince *metav1.Time `json:"idleSince,omitempty"`
	// Working state of the imagevault manager; do not rely on it. The time from which the age of the verification counts,
	// if that is not idleSince: the last round left images unchecked, or the store has moved.
	// +optional
	AgeFrom *metav1.Time `json:"ageFrom,omitempty"`
	// Working state of the imagevault manager; do not rely on it. The last value of the annotation
	// imagevault.dev/verify-requested-at that was acted on. Any other value asks for a new round.
	// +optional
	HandledRequest string `json:"handledRequest,omitempty"`
	// Working state of the imagevault manager; do not rely on it. The sort key of the next image to hash among those
	// that only snapshots keep, if the last round's maxBytes did not reach it.
	// +optional
	SnapshotHashFrom string `json:"snapshotHashFrom,omitempty"`
	// The round of verification that is in progress, with its counts so far. Absent between rounds.
	// +optional
	Current *VerifyProgress `json:"current,omitempty"`
	// The result of the last finished round of verification. The Verified condition sums it up.
	// +optional
	Last *VerifyRound `json:"last,omitempty"`
}

// UnverifiedSince returns when the last round of verification ended that left no image unchecked. Before such a round,
// it is when the store moved or became ready or, failing that, when it was created.
func (s *ImageStore) UnverifiedSince() time.Time {
	if since := cmp.Or(s.Status.Verify.AgeFrom, s.Status.Verify.IdleSince); since != nil {
		return since.Time
	}
	return s.CreationTimestamp.Time
}

// MaxVerificationAge is how long the store may go unverified before that is overdue: twice its interval, but at
// least a day more than that interval. If rounds run only on request, it is 30 days.
func (s *ImageStore) MaxVerificationAge() time.Duration {
	const day = 24 * time.Hour
	interval := s.Spec.Verify.Interval
	if interval == nil || interval.Duration <= 0 {
		return 30 * day
	}
	return interval.Duration + max(interval.Duration, day)
}

// MaxFindings is the maximum length of VerifyRound.Findings.
const MaxFindings = 20

// VerifyRound is the result of a round of verification.
type VerifyRound struct {
	// When this round of verification began.
	StartedAt metav1.Time `json:"startedAt"`
	// When this round of verification ended. Absent while it is in progress.
	// +optional
	FinishedAt *metav1.Time `json:"finishedAt,omitempty"`
	// The number of images that this round found to have all their parts in the store.
	Present int32 `json:"present"`
	// The number of images that this round read back in full and found to match their digests.
	Hashed int32 `json:"hashed"`
	// The number of bytes that this round read back to compare with their digests.
	HashedBytes int64 `json:"hashedBytes"`
	// The number of images that this round found to have missing or corrupt parts. Those with a ClusterImage are
	// exported again.
	Damaged int32 `json:"damaged"`
	// The number of images that this round could not check, because they could not be read or their Job ended
	// early. They do not count as damaged.
	Unchecked int32 `json:"unchecked"`
	// The first 20 images that this round found damaged or could not check, each with the cause.
	// +optional
	Findings []Finding `json:"findings,omitempty"`
}

// Finding is an image that a round of verification found damaged or could not check.
type Finding struct {
	// The name of the image's ClusterImage or, if only snapshots keep the image, of the newest one's ClusterImageExport.
	// In a replica, it is the name of a holder of the image.
	Name string `json:"name"`
	// The problem as one CamelCase word, such as StoreDamaged or NotReached.
	Reason string `json:"reason"`
	// A description of the problem, for people to read.
	Message string `json:"message"`
}

// VerifyProgress is a round of verification that is in progress.
type VerifyProgress struct {
	VerifyRound `json:",inline"`
	// Working state of the imagevault manager; do not rely on it. True in the first stage of the round, which
	// reads images back and hashes them. False in the second, which checks that the parts of every image are
	// present.
	// +optional
	Hashing bool `json:"hashing,omitempty"`
	// Working state of the imagevault manager; do not rely on it. The sort key of the last image that the current
	// stage of the round has finished with.
	// +optional
	Done string `json:"done,omitempty"`
	// Working state of the imagevault manager; do not rely on it. The name of the Job that is checking the images
	// after done, up to and including jobEnd.
	// +optional
	Job string `json:"job,omitempty"`
	// Working state of the imagevault manager; do not rely on it. The sort key of the last image that the current
	// Job checks.
	// +optional
	JobEnd string `json:"jobEnd,omitempty"`
}
