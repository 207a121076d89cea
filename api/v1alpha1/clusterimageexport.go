package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ReasonStoreReplaced is that of a ClusterImageExport whose store was emptied or pointed elsewhere after it was written.
const ReasonStoreReplaced = "StoreReplaced"

// ClusterImageExport takes a snapshot of the container images that the cluster's pods and workloads refer to. It
// copies them to an ImageStore and records their digests there under its own name, so that the same set can be
// restored after tags have moved or the cluster is gone. It runs once; for another snapshot, create another
// ClusterImageExport, or an ExportSchedule.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=imagevault,shortName=ivexport
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Desired,type=integer,JSONPath=`.status.desired`
// +kubebuilder:printcolumn:name=Succeeded,type=integer,JSONPath=`.status.succeeded`
// +kubebuilder:printcolumn:name=Failed,type=integer,JSONPath=`.status.failed`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Store,type=string,priority=1,JSONPath=`.spec.store`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type ClusterImageExport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Which images go into the snapshot, and where it is written. The cluster is read once, so only imagePullSecrets,
	// activeDeadlineSeconds, ttlSecondsAfterFinished and deletionPolicy can be changed after creation.
	// +kubebuilder:default={store:default}
	// +kubebuilder:validation:XValidation:rule="self.store == oldSelf.store && has(self.archives) == has(oldSelf.archives) && (!has(self.archives) || self.archives == oldSelf.archives)",message="store and archives are immutable; create another export"
	// +kubebuilder:validation:XValidation:rule="has(self.namespaces) == has(oldSelf.namespaces) && (!has(self.namespaces) || self.namespaces == oldSelf.namespaces) && has(self.excludedNamespaces) == has(oldSelf.excludedNamespaces) && (!has(self.excludedNamespaces) || self.excludedNamespaces == oldSelf.excludedNamespaces)",message="the choice of namespaces is immutable; create another export"
	// +kubebuilder:validation:XValidation:rule="has(self.includes) == has(oldSelf.includes) && (!has(self.includes) || self.includes == oldSelf.includes) && has(self.excludes) == has(oldSelf.excludes) && (!has(self.excludes) || self.excludes == oldSelf.excludes) && has(self.additionalImages) == has(oldSelf.additionalImages) && (!has(self.additionalImages) || self.additionalImages == oldSelf.additionalImages)",message="the choice of images is immutable; create another export"
	// +optional
	Spec ClusterImageExportSpec `json:"spec"`
	// The progress and result of the snapshot.
	// +kubebuilder:default={phase:Pending,conditions:{{type:Ready,status:"False",reason:Pending,message:"Waiting for the imagevault manager.",lastTransitionTime:"1970-01-01T00:00:00Z"}}}
	// +optional
	Status ClusterImageExportStatus `json:"status,omitzero"`
}

// NamespaceName is the name of a namespace.
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
type NamespaceName string

// ClusterImageExportSpec selects the images of a snapshot.
type ClusterImageExportSpec struct {
	// The name of the ImageStore to write the snapshot to.
	// +kubebuilder:default=default
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Store string `json:"store,omitempty"`
	// The namespaces whose pods and workloads are searched for images. Empty means all namespaces.
	// +kubebuilder:validation:MaxItems=1000
	// +optional
	Namespaces []NamespaceName `json:"namespaces,omitempty"`
	// Namespaces whose pods and workloads are ignored, even if spec.namespaces lists them.
	// +kubebuilder:validation:MaxItems=1000
	// +optional
	ExcludedNamespaces []NamespaceName `json:"excludedNamespaces,omitempty"`
	// If not empty, only images that match one of these patterns go into the snapshot.
	// +kubebuilder:validation:MaxItems=100
	// +optional
	Includes []Glob `json:"includes,omitempty"`
	// Images that match one of these patterns are left out of the snapshot, even if they match spec.includes.
	// +kubebuilder:validation:MaxItems=100
	// +optional
	Excludes []Glob `json:"excludes,omitempty"`
	// Image references to put in the snapshot even if no workload refers to them. spec.includes and spec.excludes
	// apply to them too.
	// +kubebuilder:validation:MaxItems=5000
	// +kubebuilder:validation:items:MaxLength=1024
	// +optional
	AdditionalImages []string `json:"additionalImages,omitempty"`
	// Pull secrets to try for every image in the snapshot, in addition to those of its workloads, their service
	// accounts and the ImageStore.
	// +kubebuilder:validation:MaxItems=16
	// +optional
	ImagePullSecrets []SecretReference `json:"imagePullSecrets,omitempty"`
	// If set, each image is also written to the store as a tar file of its own, which a container runtime can
	// load. The files share no layers, so they take extra space.
	// +optional
	Archives *Archives `json:"archives,omitempty"`
	// How many seconds after status.startTime to wait for the images to be exported. Those that are not exported
	// by then count as failed, and the snapshot is written without them. Writing it may take as long again, or ten
	// minutes if that is longer.
	// +kubebuilder:default=3600
	// +kubebuilder:validation:Minimum=1
	// +optional
	ActiveDeadlineSeconds int32 `json:"activeDeadlineSeconds,omitempty"`
	// If set, this object is deleted that many seconds after status.completionTime. spec.deletionPolicy decides
	// whether the snapshot is deleted with it. If absent, the object stays.
	// +kubebuilder:validation:Minimum=0
	// +optional
	TTLSecondsAfterFinished *int32 `json:"ttlSecondsAfterFinished,omitempty"`
	// What happens in the store when this object is deleted. Retain: nothing, so the snapshot keeps its images
	// until it is removed with the command line. Delete: the snapshot and its tar files are removed, and so is the
	// image data that nothing else needs.
	// +kubebuilder:default=Retain
	// +optional
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`
}

// Archives says where in the store a snapshot's tar files are written.
type Archives struct {
	// The directory for the tar files, relative to the root of the store (the bucket's prefix, or the volume).
	// They are written to a subdirectory named after this ClusterImageExport. It cannot be inside /docker or
	// /imagevault, which the store itself uses.
	// +kubebuilder:default=/exports
	// +kubebuilder:validation:MaxLength=200
	// +kubebuilder:validation:XValidation:rule="self.matches('^/?[A-Za-z0-9][A-Za-z0-9._-]*(/[A-Za-z0-9][A-Za-z0-9._-]*)*/?$')",message="basePath is a path such as /exports, whose parts start with a letter or a digit"
	// +kubebuilder:validation:XValidation:rule="!self.matches('^(?i)/?(docker|imagevault)(/|$)')",message="docker and imagevault are the store's own directories"
	// +optional
	BasePath string `json:"basePath,omitempty"`
}

// MaxFailedImages bounds the failures that an export lists.
const MaxFailedImages = 20

// FailedImage is an image that could not be put in the snapshot.
type FailedImage struct {
	// The image reference. For a tag that pods run, the digest that they run is appended.
	Image string `json:"image"`
	// The cause of the failure as one CamelCase word, such as NotFound, Unauthorized or DeadlineExceeded.
	Reason string `json:"reason"`
	// A description of the failure, for people to read.
	Message string `json:"message"`
}

// ClusterImageExportStatus is the progress and result of a snapshot.
type ClusterImageExportStatus struct {
	// How far the snapshot has come. Pending: the workloads have not been read yet. Exporting: images are being
	// copied, or the snapshot is being written. Exported: the snapshot has every selected image. Failed: it lacks
	// some images, or there is no snapshot; the Ready condition says which.
	// +optional
	Phase Phase `json:"phase,omitempty"`
	// The number of images selected for the snapshot, which is the sum of active, succeeded and failed. A tag
	// counts once for each digest that pods run under it.
	// +kubebuilder:default=0
	// +optional
	Desired int32 `json:"desired"`
	// The number of selected images that the snapshot is still waiting for.
	// +kubebuilder:default=0
	// +optional
	Active int32 `json:"active"`
	// The number of selected images that are in the store, and so go into the snapshot.
	// +kubebuilder:default=0
	// +optional
	Succeeded int32 `json:"succeeded"`
	// The number of selected images that are left out of the snapshot. It equals desired if the snapshot as a
	// whole failed.
	// +kubebuilder:default=0
	// +optional
	Failed int32 `json:"failed"`
	// The first 20 images that are left out of the snapshot, each with the cause.
	// +optional
	FailedImages []FailedImage `json:"failedImages,omitempty"`
	// When imagevault began to work on this object. spec.activeDeadlineSeconds counts from this time.
	// +optional
	StartTime *metav1.Time `json:"startTime,omitempty"`
	// When the phase became Exported or Failed. Absent until then.
	// +optional
	CompletionTime *metav1.Time `json:"completionTime,omitempty"`
	// Identifies the snapshot in the store. It is set just before the snapshot is written, so it does not mean
	// that the snapshot is complete.
	// +optional
	Snapshot *SnapshotStatus `json:"snapshot,omitempty"`
	// Ready is true once the snapshot is written with every selected image. Otherwise its message says what the
	// snapshot waits for or why it failed.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// SnapshotStatus identifies a snapshot in its store, and tracks the Jobs that write or remove it.
type SnapshotStatus struct {
	// The name under which the snapshot keeps its images in the store: snapshot/CLUSTER/NAME/UID. The command
	// "imagevault forget --holder" takes this name.
	Holder string `json:"holder"`
	// The status.id of the ImageStore that the snapshot is written to. If the store gets another ID, it was
	// emptied or replaced, and the phase becomes Failed.
	StoreID string `json:"storeID"`
	// Working state of the imagevault manager; do not rely on it. How many parts of the snapshot have been
	// written. Each part is written by one Job.
	// +optional
	PartsWritten int32 `json:"partsWritten,omitempty"`
	// Working state of the imagevault manager; do not rely on it. How many Jobs in a row have failed to write or
	// remove the snapshot.
	// +optional
	Attempts int32 `json:"attempts,omitempty"`
	// Working state of the imagevault manager; do not rely on it. When the next Job may start, after one has
	// failed to write or remove the snapshot.
	// +optional
	NextAttemptAt *metav1.Time `json:"nextAttemptAt,omitempty"`
}

// ClusterImageExportList is a list of ClusterImageExports.
// +kubebuilder:object:root=true
type ClusterImageExportList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ClusterImageExport `json:"items"`
}
