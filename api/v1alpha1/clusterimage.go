package v1alpha1

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ClusterImage is one normalised image reference in one store.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=imagevault
// +kubebuilder:subresource:status
// +kubebuilder:selectablefield:JSONPath=`.spec.image`
// +kubebuilder:selectablefield:JSONPath=`.spec.store`
// +kubebuilder:selectablefield:JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Image,type=string,JSONPath=`.spec.image`
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Size,type=integer,JSONPath=`.status.size`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Store,type=string,priority=1,JSONPath=`.spec.store`
// +kubebuilder:printcolumn:name=Digest,type=string,priority=1,JSONPath=`.status.digest`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type ClusterImage struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ClusterImageSpec `json:"spec"`
	// +kubebuilder:default={phase:Pending,conditions:{{type:Ready,status:"False",reason:Pending,message:"Waiting for an export Job.",lastTransitionTime:"1970-01-01T00:00:00Z"}}}
	// +optional
	Status ClusterImageStatus `json:"status,omitzero"`
}

// ClusterImageSpec names the image and its store.
type ClusterImageSpec struct {
	// Image is the reference, as in docker.io/library/nginx:1.27.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="image is immutable"
	Image string `json:"image"`
	// Store names the ImageStore.
	// +kubebuilder:default=default
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="store is immutable"
	// +optional
	Store string `json:"store,omitempty"`
	// Keep treats the image as in use even when nothing refers to it.
	// +optional
	Keep bool `json:"keep,omitempty"`
}

// UsageInterval is how old LastUsedAt gets, at most, while an image is in use.
const UsageInterval = 6 * time.Hour

// MaxImagePullSecrets bounds the Secrets that are recorded for one image from one namespace.
const MaxImagePullSecrets = 16

// ClusterImageStatus is the state of the image's backup.
type ClusterImageStatus struct {
	// +optional
	Phase Phase `json:"phase,omitempty"`
	// Digest is what the reference restores to.
	// +optional
	Digest string `json:"digest,omitempty"`
	// Size is the bytes of all its manifests and blobs, shared ones included.
	// +optional
	Size int64 `json:"size,omitempty"`
	// +optional
	Platforms []string `json:"platforms,omitempty"`
	// Public says that anyone could pull the image when it was exported.
	// +optional
	Public bool `json:"public,omitempty"`
	// +optional
	ExportedAt *metav1.Time `json:"exportedAt,omitempty"`
	// ExportedUID is the UID that this object had at its export. If it has another now, the status was
	// restored from a backup, and is not believed until a Job has checked the store.
	// +optional
	ExportedUID types.UID `json:"exportedUID,omitempty"`
	// VerifiedAt is when every byte of the stored image was last read back and matched its digest.
	// +optional
	VerifiedAt *metav1.Time `json:"verifiedAt,omitempty"`
	// Damage is what is wrong with the stored image, until it is repaired.
	// +optional
	Damage string `json:"damage,omitempty"`
	// +optional
	SourceMisses *SourceMisses `json:"sourceMisses,omitempty"`
	// StoreID is the identity of the store that the last attempt was made on.
	// +optional
	StoreID string `json:"storeID,omitempty"`

	// Job is the Job that is working on the image now.
	// +optional
	Job string `json:"job,omitempty"`
	// Attempts counts the failures since the last success.
	// +optional
	Attempts int32 `json:"attempts,omitempty"`
	// NextAttemptAt is absent if the failure is final. An image that is out of use waits past it, until it is used again.
	// +optional
	NextAttemptAt *metav1.Time `json:"nextAttemptAt,omitempty"`
	// TriedWith is a fingerprint of the Secrets and settings of the last attempt. When they change,
	// a failed image is tried again at once.
	// +optional
	TriedWith string `json:"triedWith,omitempty"`
	// ChosenPlatforms is what the store's platforms were at the last attempt.
	// +optional
	ChosenPlatforms []Platform `json:"chosenPlatforms,omitempty"`
	// Isolated says that the image gets a Job of its own, because a Job that it shared died.
	// +optional
	Isolated bool `json:"isolated,omitempty"`
	// HandledRequest is the last value of imagevault.dev/requested-at that was acted on.
	// +optional
	HandledRequest string `json:"handledRequest,omitempty"`
	// Move is set until an export that may move the stored tag has succeeded or been given up.
	// +optional
	Move Move `json:"move,omitempty"`

	// LastUsedAt is refreshed every few hours while the image is in use.
	// +optional
	LastUsedAt *metav1.Time `json:"lastUsedAt,omitempty"`
	// Disuse is counted only where it can end in a deletion.
	// +optional
	Disuse *Disuse `json:"disuse,omitempty"`
	// +optional
	Running *Running `json:"running,omitempty"`
	// ForeignDigests run under this tag, although their nodes report them under another repository.
	// +optional
	ForeignDigests []ForeignDigest `json:"foreignDigests,omitempty"`
	// RanAs has up to two references under which this digest has run. It is set only on the
	// ClusterImage of a digest that ran under a tag.
	// +optional
	RanAs []string `json:"ranAs,omitempty"`
	// AwaitedAt is when a pod was last found held back for this image, which then goes first.
	// +optional
	AwaitedAt *metav1.Time `json:"awaitedAt,omitempty"`
	// ImagePullSecrets come from the pods that use the image.
	// +optional
	ImagePullSecrets []SecretReference `json:"imagePullSecrets,omitempty"`
	// ExportPullSecrets come from the ClusterImageExports that have asked for the image, the latest first.
	// +optional
	ExportPullSecrets []SecretReference `json:"exportPullSecrets,omitempty"`

	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Awaited reports whether a pod is held back for the image. A denied pod leaves no trace, so this
// lasts longer than its controller may take to try again.
func (i *ClusterImage) Awaited(now time.Time) bool {
	return i.Status.AwaitedAt != nil && now.Sub(i.Status.AwaitedAt.Time) < 30*time.Minute
}

// Requested reports whether an export was asked for that no Job has taken yet.
func (i *ClusterImage) Requested() bool {
	request := i.Annotations[AnnotationRequestedAt]
	return request != "" && request != i.Status.HandledRequest
}

// ClusterImageList is a list of ClusterImages.
// +kubebuilder:object:root=true
type ClusterImageList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ClusterImage `json:"items"`
}
