package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ImageStore says where images go.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=imagevault
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Bucket,type=string,JSONPath=`.spec.s3.bucket`
// +kubebuilder:printcolumn:name=Claim,type=string,JSONPath=`.spec.volume.claimName`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Verified,type=date,priority=1,JSONPath=`.status.verify.last.finishedAt`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type ImageStore struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ImageStoreSpec `json:"spec"`
	// +kubebuilder:default={conditions:{{type:Ready,status:Unknown,reason:Pending,message:"Waiting for the imagevault manager.",lastTransitionTime:"1970-01-01T00:00:00Z"}}}
	// +optional
	Status ImageStoreStatus `json:"status,omitzero"`
}

// ImageStoreSpec locates a store and sets up the Jobs that write to it.
// +kubebuilder:validation:XValidation:rule="has(self.s3) != has(self.volume)",message="set exactly one of s3 and volume"
type ImageStoreSpec struct {
	// +optional
	S3 *S3Store `json:"s3,omitempty"`
	// +optional
	Volume *VolumeStore `json:"volume,omitempty"`
	// Platforms are those to keep of an image that has several; all if empty. An image with none
	// of them is kept whole.
	// +kubebuilder:validation:MaxItems=32
	// +optional
	Platforms []Platform `json:"platforms,omitempty"`
	// ImagePullSecrets are tried for every image, after those of its pods.
	// +kubebuilder:validation:MaxItems=16
	// +optional
	ImagePullSecrets []SecretReference `json:"imagePullSecrets,omitempty"`
	// CloudIdentity lets Jobs sign in to ECR and Artifact Registry as their service account or node.
	// +optional
	CloudIdentity bool `json:"cloudIdentity,omitempty"`
	// +listType=map
	// +listMapKey=host
	// +kubebuilder:validation:MaxItems=100
	// +optional
	Registries []Registry `json:"registries,omitempty"`
	// MaxConcurrentJobs bounds the Jobs that exist for this store at one time.
	// +kubebuilder:default=5
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	// +optional
	MaxConcurrentJobs int32 `json:"maxConcurrentJobs,omitempty"`
	// +optional
	Job JobOverrides `json:"job,omitzero"`
	// +kubebuilder:default={}
	// +optional
	Verify VerifySpec `json:"verify,omitzero"`
	// +kubebuilder:default={}
	// +optional
	SourceCheck SourceCheckSpec `json:"sourceCheck,omitzero"`
	// Retention releases images that are no longer used. If absent, they are kept for ever.
	// +optional
	Retention *Retention `json:"retention,omitempty"`
	// DeletionPolicy Delete has this cluster's images removed from the store when this object is deleted.
	// +kubebuilder:default=Retain
	// +optional
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`
	// Suspend starts no new Job. Running ones finish, and images are still recorded.
	// +optional
	Suspend bool `json:"suspend,omitempty"`
}

// VolumeStore is a directory on a persistent volume.
type VolumeStore struct {
	// ClaimName is a PersistentVolumeClaim in imagevault's namespace.
	// +kubebuilder:validation:MinLength=1
	ClaimName string `json:"claimName"`
}

// JobOverrides adapts the store's Jobs to a cluster.
type JobOverrides struct {
	// Annotations go on the Job and its pod.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`
	// Labels go on the Job and its pod.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
	// Resources replace the default requests and limits.
	// +optional
	Resources *corev1.ResourceRequirements `json:"resources,omitempty"`
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// +optional
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
	// +optional
	Affinity *corev1.Affinity `json:"affinity,omitempty"`
	// +optional
	PriorityClassName string `json:"priorityClassName,omitempty"`
	// Env adds variables, such as HTTPS_PROXY. Take credentials from a Secret, with valueFrom.
	// +optional
	Env []corev1.EnvVar `json:"env,omitempty"`
	// ServiceAccountName replaces imagevault-job. No API token is mounted either way.
	// +optional
	ServiceAccountName string `json:"serviceAccountName,omitempty"`
	// SecurityContext replaces the pod's default, for clusters that assign user IDs themselves.
	// +optional
	SecurityContext *corev1.PodSecurityContext `json:"securityContext,omitempty"`
	// ActiveDeadlineSeconds bounds one Job; an hour if absent.
	// +kubebuilder:validation:Minimum=1
	// +optional
	ActiveDeadlineSeconds *int64 `json:"activeDeadlineSeconds,omitempty"`
}

// ConditionRefilling is true on an ImageStore while what an earlier store held is exported again.
const ConditionRefilling = "Refilling"

// ConditionJobsHealthy is false on an ImageStore while its Jobs cannot start, are evicted or run out of memory.
const ConditionJobsHealthy = "JobsHealthy"

// The reasons of that condition for Jobs that did start.
const (
	ReasonEvicted     = "Evicted"
	ReasonOutOfMemory = "OutOfMemory"
)

// ImageStoreStatus is what Jobs have found out about the store.
type ImageStoreStatus struct {
	// ID is the identity written in the store. When it changes, every image is exported again.
	// +optional
	ID string `json:"id,omitempty"`
	// ProbedSettings is a fingerprint of the settings that the Ready condition speaks of.
	// +optional
	ProbedSettings string `json:"probedSettings,omitempty"`
	// NextProbeAt is when a store that failed is tried again.
	// +optional
	NextProbeAt *metav1.Time `json:"nextProbeAt,omitempty"`
	// PruneOwed says that holds may have been released since the last prune.
	// +optional
	PruneOwed bool `json:"pruneOwed,omitempty"`
	// NextPruneAt is when a release or a prune that failed is tried again.
	// +optional
	NextPruneAt *metav1.Time `json:"nextPruneAt,omitempty"`
	// PausedRegistries get no new Job until their time.
	// +optional
	PausedRegistries []PausedRegistry `json:"pausedRegistries,omitempty"`
	// +optional
	Verify VerifyStatus `json:"verify,omitzero"`
	// +optional
	SourceCheck SourceCheckStatus `json:"sourceCheck,omitzero"`
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Ready reports whether a Job has proved that it can write and read the store.
func (s *ImageStore) Ready() bool {
	return meta.IsStatusConditionTrue(s.Status.Conditions, ConditionReady)
}

// Refilling reports whether what an earlier store held is still being exported again.
func (s *ImageStore) Refilling() bool {
	return meta.IsStatusConditionTrue(s.Status.Conditions, ConditionRefilling)
}

// JobsStuck returns the condition JobsHealthy if it says that no Job starts.
func (s *ImageStore) JobsStuck() *metav1.Condition {
	c := meta.FindStatusCondition(s.Status.Conditions, ConditionJobsHealthy)
	if c == nil || c.Status != metav1.ConditionFalse || c.Reason == ReasonEvicted || c.Reason == ReasonOutOfMemory {
		return nil
	}
	return c
}

// ImageStoreList is a list of ImageStores.
// +kubebuilder:object:root=true
type ImageStoreList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ImageStore `json:"items"`
}
