package v1alpha1

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ImageReportName is the name of each namespace's one ImageReport.
const ImageReportName = "imagevault"

// ImageReportRefresh is how often an ImageReport is written although nothing has changed.
const ImageReportRefresh = 30 * time.Minute

// ImageReport tells the users of a namespace whether its images are backed up. The manager keeps one, named
// imagevault, in each namespace that has images. "imagevault status" reads it for those who may not read the cluster.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=ivreport
// +kubebuilder:printcolumn:name=Exported,type=integer,JSONPath=`.summary.exported`
// +kubebuilder:printcolumn:name=Pending,type=integer,JSONPath=`.summary.pending`
// +kubebuilder:printcolumn:name=Failed,type=integer,JSONPath=`.summary.failed`
// +kubebuilder:printcolumn:name=Uncovered,type=integer,JSONPath=`.summary.notCovered`
// +kubebuilder:printcolumn:name=Updated,type=date,JSONPath=`.updatedAt`
type ImageReport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// When the manager last wrote the report. While it runs, it does so at least every 35 minutes.
	UpdatedAt metav1.Time `json:"updatedAt"`
	// How many images are in each state.
	Summary ImageSummary `json:"summary"`
	// The images of the namespace's pods and workloads, and those that count against its limit. At most 500 are
	// listed, and those without a backup come first.
	// +optional
	Images []ImageState `json:"images,omitempty"`
}

// ImageSummary counts images by their state.
type ImageSummary struct {
	// The images that are backed up.
	Exported int32 `json:"exported"`
	// The images whose export is under way or still to come.
	Pending int32 `json:"pending"`
	// The images that could not be exported.
	Failed int32 `json:"failed"`
	// The images for which no policy asks for a backup.
	NotCovered int32 `json:"notCovered"`
	// The images that were asked for but never exported, and that nothing uses. The other counts leave them out.
	Unused int32 `json:"unused"`
}

// Total is the number of all images.
func (s ImageSummary) Total() int {
	return int(s.Exported + s.Pending + s.Failed + s.NotCovered + s.Unused)
}

// ImageReportList is a list of ImageReports.
// +kubebuilder:object:root=true
type ImageReportList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ImageReport `json:"items"`
}
