package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ConditionLastCopy is true on an exported ClusterImage that can no longer be pulled from its registry. Otherwise
// it is absent.
const ConditionLastCopy = "LastCopy"

// SourceCheckSpec schedules the check that registries still have the exported images that are in use.
type SourceCheckSpec struct {
	// How often to check that each exported image in use is still in its registry, from 1m to 87600h. The checks
	// are spread over the interval. 0s turns them off.
	// +kubebuilder:default="24h"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}[hms]){1,3}$') && (duration(self) == duration('0s') || duration(self) >= duration('1m') && duration(self) <= duration('87600h'))",message="interval is 0s, or from 1m to 87600h in whole h, m and s"
	// +optional
	Interval *metav1.Duration `json:"interval,omitempty"`
}

// SourceCheckStatus is the progress of the source check, which goes through the images in batches.
type SourceCheckStatus struct {
	// Working state of the imagevault manager; do not rely on it. The last batch of images whose registry was
	// checked. Before the first batch, or if there was no image to check, it has only startedAt.
	// +optional
	Last *SourcePage `json:"last,omitempty"`
	// Working state of the imagevault manager; do not rely on it. The batch of images whose registry a Job is
	// checking now.
	// +optional
	Current *SourcePage `json:"current,omitempty"`
}

// SourcePage is a batch of images of one registry, which one Job checks.
type SourcePage struct {
	// Working state of the imagevault manager; do not rely on it. When the check of this batch began. The wait for
	// the next batch counts from this time.
	StartedAt metav1.Time `json:"startedAt"`
	// Working state of the imagevault manager; do not rely on it. The name of the Job that checks this batch.
	// +optional
	Job string `json:"job,omitempty"`
	// Working state of the imagevault manager; do not rely on it. The sort key of the last image in this batch.
	// The next batch starts after it.
	// +optional
	End string `json:"end,omitempty"`
	// Working state of the imagevault manager; do not rely on it. The number of images in this batch. The next
	// batch starts images/total of spec.sourceCheck.interval after this one.
	// +optional
	Images int32 `json:"images,omitempty"`
	// Working state of the imagevault manager; do not rely on it. The number of images to check, in all batches
	// together, when this batch began.
	// +optional
	Total int32 `json:"total,omitempty"`
}

// SourceMisses counts the checks in a row that got no answer from an image's registry.
type SourceMisses struct {
	// The number of source checks in a row in which the image's registry gave no usable answer.
	Count int32 `json:"count"`
	// Working state of the imagevault manager; do not rely on it. The name of the Job that made the last
	// unanswered check, so that no Job is counted twice.
	Job string `json:"job"`
}

// LastCopy reports whether the image is exported and can no longer be pulled from its registry.
func (i *ClusterImage) LastCopy() bool {
	return i.Status.Phase == PhaseExported && meta.IsStatusConditionTrue(i.Status.Conditions, ConditionLastCopy)
}
