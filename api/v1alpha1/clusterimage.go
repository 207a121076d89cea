package v1alpha1

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ClusterImage is the backup of one container image in one ImageStore. imagevault creates one for each image that
// an ImagePolicy or a ClusterImageExport selects, and runs a Job that exports the image: copies it from its
// registry into the store. Create one yourself to back up an image that no pod uses. Deleting a ClusterImage
// deletes no data.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=imagevault,shortName=ivimage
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
// +kubebuilder:printcolumn:name=Stored,type=string,JSONPath=`.status.displaySize`
// +kubebuilder:printcolumn:name=Progress,type=string,JSONPath=`.status.progress`
type ClusterImage struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The image to back up, and the store to copy it to.
	Spec ClusterImageSpec `json:"spec"`
	// The state of the image's backup, and what is known about the pods that use the image.
	// +kubebuilder:default={phase:Pending,conditions:{{type:Ready,status:"False",reason:Pending,message:"Waiting for an export Job.",lastTransitionTime:"1970-01-01T00:00:00Z"}}}
	// +optional
	Status ClusterImageStatus `json:"status,omitzero"`
}

// ClusterImageSpec names the image and its store.
type ClusterImageSpec struct {
	// The image reference, as in docker.io/library/nginx:1.27. It has a tag, a digest or both; a short name is
	// completed as the kubelet would complete it. Immutable.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="image is immutable"
	Image string `json:"image"`
	// The name of the ImageStore to copy the image to. Immutable.
	// +kubebuilder:default=default
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="store is immutable"
	// +optional
	Store string `json:"store,omitempty"`
	// If true, the image counts as in use even when no pod or workload refers to it, so the store's retention
	// never removes it.
	// +optional
	Keep bool `json:"keep,omitempty"`
}

// UsageInterval is the maximum age of LastUsedAt while an image is in use.
const UsageInterval = 6 * time.Hour

// MaxImagePullSecrets bounds the Secrets that are recorded for one image from one namespace.
const MaxImagePullSecrets = 16

// ClusterImageStatus is the state of the image's backup.
type ClusterImageStatus struct {
	// How far the backup has come. Pending: the image waits for a Job. Exporting: a Job has been assigned to copy
	// it. Exported: the store has all of it, except what missing lists. Failed: the last attempt failed. Exported
	// and Failed stay while a Job tries the image again. The Ready condition gives the details.
	// +optional
	Phase Phase `json:"phase,omitempty"`
	// The digest of the manifest or index that was last exported, which is what restoring spec.image gives. It
	// stays set if the image stops being Exported, for example while damage is repaired.
	// +optional
	Digest string `json:"digest,omitempty"`
	// The size in bytes of the stored manifests and blobs of the image and of its signatures and other
	// attachments. Blobs that it shares with other images are counted in full.
	// +optional
	Size int64 `json:"size,omitempty"`
	// The same size for people to read, as in "1.2 GiB". An image that an earlier version of imagevault exported
	// gets it within six hours if it is in use, and otherwise when it is next verified.
	// +optional
	DisplaySize string `json:"displaySize,omitempty"`
	// The platforms of the image that are stored, as in linux/amd64; at most 32 are listed. Empty for an artifact
	// that names no platform.
	// +optional
	Platforms []string `json:"platforms,omitempty"`
	// The parts of the image's index that are wanted but not stored, because the registry or the nodes did not have
	// them at the last export. Absent if there are none. A later export stores those that have appeared.
	// +optional
	Missing *Missing `json:"missing,omitempty"`
	// The nodes that the stored copy was saved from. Empty if it came from a registry, or was found in the store.
	// +optional
	FromNodes []string `json:"fromNodes,omitempty"`
	// Why the registry did not give the image, and which nodes still run it. Set while the image is Failed for that
	// reason, is stored from nodes, or has another build on a node.
	// +optional
	Lost *Lost `json:"lost,omitempty"`
	// Working state of the imagevault manager; do not rely on it. Set once a pod has run a build under this tag that
	// was loaded onto its node, and not pulled.
	// +optional
	SideLoaded *SideLoaded `json:"sideLoaded,omitempty"`
	// True if the registry, or a mirror of it, served this digest without credentials during an export. An
	// ImagePolicy with rescue: Public gives pods only such images.
	// +optional
	Public bool `json:"public,omitempty"`
	// When an export Job last stored the image, or confirmed that the store has it.
	// +optional
	ExportedAt *metav1.Time `json:"exportedAt,omitempty"`
	// Working state of the imagevault manager; do not rely on it. The UID that this object had when the image was
	// exported. If the UID differs now, this status was restored from a cluster backup, and the image counts as
	// not exported until a Job has checked the store.
	// +optional
	ExportedUID types.UID `json:"exportedUID,omitempty"`
	// When the store's periodic verification last read back every byte of the image and found that it matched its
	// digest. Absent if it has not done so for this copy yet.
	// +optional
	VerifiedAt *metav1.Time `json:"verifiedAt,omitempty"`
	// What was found wrong with the stored copy. Cleared when an export has repaired it.
	// +optional
	Damage string `json:"damage,omitempty"`
	// Counts the periodic source checks in a row in which the image's registry gave no usable answer. The third
	// sets the LastCopy condition and clears the count.
	// +optional
	SourceMisses *SourceMisses `json:"sourceMisses,omitempty"`
	// Working state of the imagevault manager; do not rely on it. The status.id that the ImageStore had at the
	// last finished export attempt. If the store has another ID now, it was emptied or replaced, and the image is
	// exported again.
	// +optional
	StoreID string `json:"storeID,omitempty"`
	// Where the image was backed up before its ImageStore was pointed at another location. Cleared when the image is
	// exported to the new one.
	// +optional
	PreviousLocation string `json:"previousLocation,omitempty"`

	// The name of the Job, in imagevault's namespace, that is exporting the image or removing it from the store.
	// Empty if there is none.
	// +optional
	Job string `json:"job,omitempty"`
	// How much of the image its Job has downloaded or found in the store, as in "45% of 1.2 GiB". It is for people
	// to read. Set only while an export has been running for more than a few seconds, and up to a minute old.
	// +optional
	Progress string `json:"progress,omitempty"`
	// The number of export attempts in a row that have failed.
	// +optional
	Attempts int32 `json:"attempts,omitempty"`
	// When the image is due to be exported again. After a failure, the delay doubles from ten seconds up to an
	// hour. Absent if no further attempt is scheduled, as after a success or a failure that trying again cannot
	// fix. A Failed image is not retried while lastUsedAt is more than 12 hours old, unless spec.keep is true.
	// +optional
	NextAttemptAt *metav1.Time `json:"nextAttemptAt,omitempty"`
	// Working state of the imagevault manager; do not rely on it. A hash of the settings, and of the versions of
	// the pull secrets, that the last export attempt used. When they change, a failed image is tried again without
	// waiting for nextAttemptAt.
	// +optional
	TriedWith string `json:"triedWith,omitempty"`
	// Working state of the imagevault manager; do not rely on it. The ImageStore's spec.platforms at the last
	// export attempt. When the store asks for more platforms than these, the image is exported again.
	// +optional
	ChosenPlatforms []Platform `json:"chosenPlatforms,omitempty"`
	// Working state of the imagevault manager; do not rely on it. True if the image is exported by a Job of its
	// own, because a Job that it shared with other images ended without a result.
	// +optional
	Isolated bool `json:"isolated,omitempty"`
	// Working state of the imagevault manager; do not rely on it. The last value of the annotation
	// imagevault.dev/requested-at that was acted on. Any other value asks for a new export.
	// +optional
	HandledRequest string `json:"handledRequest,omitempty"`
	// Working state of the imagevault manager; do not rely on it. Why the next or current export may point the
	// stored tag at another digest. Requested: the annotation imagevault.dev/requested-at asked for what the
	// registry has now. Running: a newer pod runs another digest. Cleared when that export succeeds or is given
	// up.
	// +optional
	Move Move `json:"move,omitempty"`

	// When a pod or a ClusterImageExport was last seen to need the image. To limit writes it is updated only every
	// few hours: it is at most six hours old while a pod that an ImagePolicy selects uses the image.
	// +optional
	LastUsedAt *metav1.Time `json:"lastUsedAt,omitempty"`
	// How long no pod or workload has referred to the image. Set only while the image is unused and can expire:
	// its store has spec.retention, or it failed and was never exported. Never set if spec.keep is true.
	// +optional
	Disuse *Disuse `json:"disuse,omitempty"`
	// The digest that the newest pod runs under this tag, which the stored tag follows. Absent until a pod runs a
	// digest other than the stored one. A requested export also sets it, to the digest stored until then, so that
	// existing pods do not move the tag back.
	// +optional
	Running *Running `json:"running,omitempty"`
	// Digests that pods run under this tag, but that their nodes report as belonging to another repository. This
	// happens when a node has pulled the same content under two names. A Job checks whether each needs a backup of
	// its own.
	// +optional
	ForeignDigests []ForeignDigest `json:"foreignDigests,omitempty"`
	// Up to two image references under which pods have used this digest. Set only if spec.image is a digest that
	// has run under a tag.
	// +optional
	RanAs []string `json:"ranAs,omitempty"`
	// Working state of the imagevault manager; do not rely on it. When a pod was last seen gated or denied because
	// this image is not exported. For the next 30 minutes, the image goes ahead of others in the export queue.
	// +optional
	AwaitedAt *metav1.Time `json:"awaitedAt,omitempty"`
	// The pull secrets of the pods that use the image, at most 256. Export Jobs try the matching credentials in
	// them first.
	// +optional
	ImagePullSecrets []SecretReference `json:"imagePullSecrets,omitempty"`
	// The pull secrets that ClusterImageExports have supplied for the image, their own and their workloads',
	// newest first. Export Jobs try them after imagePullSecrets.
	// +optional
	ExportPullSecrets []SecretReference `json:"exportPullSecrets,omitempty"`

	// Ready is true while the phase is Exported; otherwise its message says what the image waits for or why it
	// failed. LastCopy is present, and true, if the image can no longer be pulled from its registry, so the store
	// may have the only copy. Waiting is present, and true, while the image's Job has been waiting for a registry or
	// the store for more than a few seconds.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// ConditionWaiting is on a ClusterImage while its Job waits for a registry or the store. The message says for what.
const ConditionWaiting = "Waiting"

// Missing is what an index lists and its registry lacks.
type Missing struct {
	// The missing platforms, as in linux/arm64; at most 16 are listed.
	// +optional
	Platforms []string `json:"platforms,omitempty"`
	// The number of missing attestations.
	// +optional
	Attestations int32 `json:"attestations,omitempty"`
	// The number of other missing manifests: those that name no platform, and platforms that are not listed.
	// +optional
	Others int32 `json:"others,omitempty"`
}

// Awaited reports whether a pod was recently gated or denied because the image is not exported. A denied pod
// leaves no object to watch, so the window is longer than its controller's longest retry delay.
func (i *ClusterImage) Awaited(now time.Time) bool {
	return i.Status.AwaitedAt != nil && now.Sub(i.Status.AwaitedAt.Time) < 30*time.Minute
}

// Requested reports whether AnnotationRequestedAt asks for an export that no Job has been assigned yet.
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
