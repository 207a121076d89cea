package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// DeletionPolicy says whether deleting an object also deletes its data in the store.
// +kubebuilder:validation:Enum=Retain;Delete
type DeletionPolicy string

// The deletion policies.
const (
	DeletionRetain DeletionPolicy = "Retain"
	DeletionDelete DeletionPolicy = "Delete"
)

// Finalizer keeps a deleted object until its data is removed. It is set only under DeletionDelete.
const Finalizer = "imagevault.dev/delete-data"

const (
	// ConditionPruned gives the result of an ImageStore's last release of holds, or of the prune that followed.
	ConditionPruned = "Pruned"
	// ConditionDeleting gives the progress of an ImageStore's deletion, or what blocks it.
	ConditionDeleting = "Deleting"
)

// Retention says when unused images are removed from a store.
type Retention struct {
	// How long an image must be unused before it is removed, in hours, minutes or seconds, as in 2160h for 90
	// days. An image is in use while a pod or a workload's template refers to it, or while its ClusterImage has
	// spec.keep. Of custom resources, only the kinds in the chart's customWorkloads are read. Time during which
	// imagevault is down does not count.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=20
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$') && self != '' && duration(self) >= duration('5s')",message="unusedFor is hours, minutes or seconds, as in 2160h, and at least 5s"
	UnusedFor metav1.Duration `json:"unusedFor"`
}

// Disuse is how long no pod or workload has referred to an image.
type Disuse struct {
	// How many seconds the image had been unused at checkedAt. Time during which imagevault was down does not
	// count.
	Seconds int64 `json:"seconds"`
	// When the count of seconds was last updated. To limit writes, that can be as rare as about once a day.
	CheckedAt metav1.Time `json:"checkedAt"`
	// True if the image has been unused for at least the store's spec.retention.unusedFor, and so is due to be
	// removed.
	// +optional
	Expired bool `json:"expired,omitempty"`
}
