package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MaxRequestedImages is how many images one ImageRequest can have.
const MaxRequestedImages = 500

// Reasons of an ImageRequest's Ready condition. All but ReasonWaiting are final.
const (
	ReasonWaiting             = "Waiting"
	ReasonAdmitted            = "Admitted"
	ReasonExportFailed        = "ExportFailed"
	ReasonNamespaceNotCovered = "NamespaceNotCovered"
)

// ImageRequest has images backed up before any pod uses them, as the ImagePolicies of its namespace would for those
// pods. "imagevault ensure" creates one and waits for it. It is deleted after 30 minutes, which deletes no image.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=ivrequest
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type ImageRequest struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The images to back up. They cannot be changed.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the spec cannot be changed: create another request"
	Spec ImageRequestSpec `json:"spec"`
	// How far each image has come.
	// +kubebuilder:default={conditions:{{type:Ready,status:Unknown,reason:Pending,message:"Waiting for the imagevault manager.",lastTransitionTime:"1970-01-01T00:00:00Z"}}}
	// +optional
	Status ImageRequestStatus `json:"status,omitzero"`
}

// Answered reports whether the status is final.
func (r *ImageRequest) Answered() bool {
	ready := meta.FindStatusCondition(r.Status.Conditions, ConditionReady)
	return ready != nil && ready.Status != metav1.ConditionUnknown && ready.Reason != ReasonWaiting
}

// ImageRequestSpec lists the images of pods that are yet to be created.
type ImageRequestSpec struct {
	// The images, each with what is known of the pod that will use it.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=500
	Images []RequestedImage `json:"images"`
}

// RequestedImage is an image of a pod that is yet to be created.
type RequestedImage struct {
	// The image's reference, as the pod will have it.
	// +kubebuilder:validation:MaxLength=1024
	Image string `json:"image"`
	// The names of pull secrets in this namespace.
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=253
	// +optional
	ImagePullSecrets []string `json:"imagePullSecrets,omitempty"`
	// The service account in this namespace whose pull secrets are tried too. Empty means default.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	ServiceAccountName string `json:"serviceAccountName,omitempty"`
	// The pod's metadata. If absent, every ImagePolicy that selects the namespace is taken to select the pod.
	// +optional
	Pod *RequestedPod `json:"pod,omitempty"`
}

// RequestedPod is what policies select a pod by.
type RequestedPod struct {
	// The pod's labels, without those that its controller will add.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
}

// ImageRequestStatus is the manager's answer.
type ImageRequestStatus struct {
	// The state of each image, in the order of the spec.
	// +optional
	Images []ImageState `json:"images,omitempty"`
	// Ready is true once every image that a policy covers is exported, and the webhook admits its pods.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// BackupState says whether an image that a namespace uses is backed up.
// +kubebuilder:validation:Enum=Exported;NotCovered;Pending;Failed
type BackupState string

// The states of a backup.
const (
	StateExported   BackupState = "Exported"
	StateNotCovered BackupState = "NotCovered"
	StatePending    BackupState = "Pending"
	StateFailed     BackupState = "Failed"
)

// ImageState is what the users of a namespace may know about one of its images.
type ImageState struct {
	// The image's reference.
	Image string `json:"image"`
	// Exported: every store that a policy names for the image has it. NotCovered: no policy asks for a backup.
	// Pending: its export is under way or still to come. Failed: it could not be exported.
	State BackupState `json:"state"`
	// Why the image is in this state, or what else there is to know about it.
	// +optional
	Message string `json:"message,omitempty"`
	// True in an ImageReport if no pod or workload has the image, which a denied pod or an ImageRequest asked for.
	// It is listed because it counts against the namespace's limit.
	// +optional
	Unused bool `json:"unused,omitempty"`
}

// ImageRequestList is a list of ImageRequests.
// +kubebuilder:object:root=true
type ImageRequestList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ImageRequest `json:"items"`
}
