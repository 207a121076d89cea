package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ImageStore is a place where imagevault keeps copies of container images: a prefix in an S3 bucket or an Azure
// container, or a persistent volume. It also configures the Jobs that export images (copy them from their
// registries into the store), verify them and remove them. ImagePolicies and ClusterImageExports say which images
// go there.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=imagevault,shortName=ivstore
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="!has(self.spec.replicaOf) || self.spec.replicaOf != self.metadata.name",message="a store cannot be a replica of itself"
// +kubebuilder:printcolumn:name=Bucket,type=string,JSONPath=`.spec.s3.bucket`
// +kubebuilder:printcolumn:name=Container,type=string,priority=1,JSONPath=`.spec.azure.container`
// +kubebuilder:printcolumn:name=Claim,type=string,JSONPath=`.spec.volume.claimName`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Verified,type=date,priority=1,JSONPath=`.status.verify.last.finishedAt`
// +kubebuilder:printcolumn:name=Replication,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="CaughtUp")].reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type ImageStore struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Where the store is, how its Jobs run, and how long images are kept. Set exactly one of s3, azure and
	// volume.
	Spec ImageStoreSpec `json:"spec"`
	// Whether the store works, and what its periodic checks have found.
	// +kubebuilder:default={conditions:{{type:Ready,status:Unknown,reason:Pending,message:"Waiting for the imagevault manager.",lastTransitionTime:"1970-01-01T00:00:00Z"}}}
	// +optional
	Status ImageStoreStatus `json:"status,omitzero"`
}

// ImageStoreSpec locates a store and sets up the Jobs that write to it.
// +kubebuilder:validation:XValidation:rule="[has(self.s3), has(self.azure), has(self.volume)].exists_one(isSet, isSet)",message="set exactly one of s3, azure and volume"
type ImageStoreSpec struct {
	// Keeps the images in a bucket of Amazon S3 or a compatible service. Set exactly one of s3, azure and volume,
	// and in s3 exactly one of secretName and identity.
	// +optional
	S3 *S3Store `json:"s3,omitempty"`
	// Keeps the images in a container of Azure Blob Storage. Set exactly one of s3, azure and volume, and in azure
	// exactly one of secretName and identity.
	// +optional
	Azure *AzureStore `json:"azure,omitempty"`
	// Keeps the images on a persistent volume. Set exactly one of s3, azure and volume.
	// +optional
	Volume *VolumeStore `json:"volume,omitempty"`
	// The name of another ImageStore, the source. Jobs keep this store up to date with all of the source's images,
	// signatures and snapshots. What the source deletes stays here, unless this store has a retention of its own.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +optional
	ReplicaOf string `json:"replicaOf,omitempty"`
	// The platforms to copy from a multi-platform image. Empty means all. An image that has none of them is copied
	// whole. Adding a platform exports every image again; removing one frees no space. A registry may refuse to
	// take back an image that lacks some of its platforms.
	// +kubebuilder:validation:MaxItems=32
	// +optional
	Platforms []Platform `json:"platforms,omitempty"`
	// Pull secrets to try for every image, after those of the pods that use it. They are also the only credentials
	// that are sent to mirrors.
	// +kubebuilder:validation:MaxItems=16
	// +optional
	ImagePullSecrets []SecretReference `json:"imagePullSecrets,omitempty"`
	// If true, Jobs also try the cloud identity of their service account, or else of their node, to pull from
	// Amazon ECR, Google Artifact Registry and gcr.io. For Azure Container Registry they try the workload identity
	// of their service account, and never the node's.
	// +optional
	CloudIdentity bool `json:"cloudIdentity,omitempty"`
	// Settings for individual registries that images are copied from: mirrors, and plain HTTP. A registry that
	// needs neither does not have to be listed.
	// +listType=map
	// +listMapKey=host
	// +kubebuilder:validation:MaxItems=100
	// +optional
	Registries []Registry `json:"registries,omitempty"`
	// Configures the export of images that their registries have lost, or never had, from the nodes that run them.
	// If absent, it is off.
	// +optional
	SaveFromNodes *SaveFromNodes `json:"saveFromNodes,omitempty"`
	// The maximum number of Jobs that exist for this store at one time, counting exports, checks and clean-up
	// alike.
	// +kubebuilder:default=5
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	// +optional
	MaxConcurrentJobs int32 `json:"maxConcurrentJobs,omitempty"`
	// Customises the Jobs that imagevault runs for this store in its own namespace.
	// +optional
	Job JobOverrides `json:"job,omitzero"`
	// Configures the periodic verification of the store. Each round checks that all parts of every exported image
	// are present, and reads some images back to compare them with their digests. Damaged images are exported
	// again.
	// +kubebuilder:default={}
	// +optional
	Verify VerifySpec `json:"verify,omitzero"`
	// Configures the periodic check that the registries still have the exported images that are in use. The
	// ClusterImage of an image that can no longer be pulled gets the LastCopy condition.
	// +kubebuilder:default={}
	// +optional
	SourceCheck SourceCheckSpec `json:"sourceCheck,omitzero"`
	// If set, images that are no longer used are removed from the store, and their ClusterImages are deleted. Data
	// that a snapshot, another cluster or the command line also keeps there stays. If absent, images are kept for
	// ever. In a replica, an image or a snapshot is unused once the source no longer holds it.
	// +optional
	Retention *Retention `json:"retention,omitempty"`
	// What happens in the store when this object is deleted. Retain: nothing. Delete: this cluster's images are
	// removed and their ClusterImages are deleted; data that a snapshot, another cluster or the command line also
	// keeps there stays. Uninstalling imagevault deletes no data under either policy.
	// +kubebuilder:default=Retain
	// +optional
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`
	// If true, no new Job is started for this store. Running Jobs finish, and new images still get ClusterImages,
	// which wait.
	// +optional
	Suspend bool `json:"suspend,omitempty"`
}

// VolumeStore is a directory on a persistent volume.
type VolumeStore struct {
	// The name of a PersistentVolumeClaim in imagevault's namespace. The Jobs' user, 65532 by default, must be
	// able to write to it. Unless it is ReadWriteMany, Jobs that run at the same time are placed on one node.
	// +kubebuilder:validation:MinLength=1
	ClaimName string `json:"claimName"`
}

// JobOverrides adapts the store's Jobs to a cluster.
type JobOverrides struct {
	// Annotations to add to each Job and its pod. Linkerd's sidecar is turned off unless linkerd.io/inject is set
	// here.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`
	// Labels to add to each Job and its pod. They cannot replace the labels by which imagevault finds its Jobs.
	// Istio's sidecar is turned off unless sidecar.istio.io/inject is set here.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
	// The resources of each Job's container. They replace the whole default, which requests 100m CPU and 128Mi of
	// memory, with limits of 2 CPUs and 512Mi.
	// +optional
	Resources *corev1.ResourceRequirements `json:"resources,omitempty"`
	// The node selector of each Job's pod, in addition to kubernetes.io/os: linux.
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// The tolerations of each Job's pod.
	// +optional
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
	// The affinity of each Job's pod. If the store is on a claim that is not ReadWriteMany, imagevault adds a pod
	// affinity that keeps the pods that mount it on one node.
	// +optional
	Affinity *corev1.Affinity `json:"affinity,omitempty"`
	// The name of the PriorityClass of each Job's pod.
	// +optional
	PriorityClassName string `json:"priorityClassName,omitempty"`
	// Environment variables for each Job's container, such as HTTPS_PROXY and NO_PROXY. Take credentials from a
	// Secret in imagevault's namespace, with valueFrom.
	// +optional
	Env []corev1.EnvVar `json:"env,omitempty"`
	// The service account, in imagevault's namespace, that Jobs run as. Empty means imagevault-job. No Kubernetes
	// API token is mounted in either case.
	// +optional
	ServiceAccountName string `json:"serviceAccountName,omitempty"`
	// The security context of each Job's pod. It replaces the default, which sets the user, group and fsGroup to
	// 65532. Use {} on a cluster that assigns user IDs itself, such as OpenShift.
	// +optional
	SecurityContext *corev1.PodSecurityContext `json:"securityContext,omitempty"`
	// How many seconds one Job may take before it is stopped. An export Job is stopped only when it has made no
	// progress for that long, or has run for a day longer. If absent, 3600.
	// +kubebuilder:validation:Minimum=1
	// +optional
	ActiveDeadlineSeconds *int64 `json:"activeDeadlineSeconds,omitempty"`
}

// ConditionRefilling is true on an ImageStore that was emptied or replaced, until every image has been tried
// again.
const ConditionRefilling = "Refilling"

// ConditionJobsHealthy is false on an ImageStore while its Jobs cannot start, are evicted or run out of memory.
const ConditionJobsHealthy = "JobsHealthy"

// Reasons of ConditionJobsHealthy for Jobs that started and were then killed.
const (
	ReasonEvicted     = "Evicted"
	ReasonOutOfMemory = "OutOfMemory"
)

// ImageStoreStatus is what Jobs have found out about the store.
type ImageStoreStatus struct {
	// The unique ID that is written in the bucket or volume when it is first used. A new ID means that the store
	// was emptied or replaced, and every image is exported again, unless the new store was a replica of the old.
	// +optional
	ID string `json:"id,omitempty"`
	// Where the store with that ID is, for people to read.
	// +optional
	Location string `json:"location,omitempty"`
	// What this object pointed at before the ID last changed.
	// +optional
	Previous *PreviousStore `json:"previous,omitempty"`
	// How far this store has followed the one that spec.replicaOf names.
	// +optional
	Replication ReplicationStatus `json:"replication,omitzero"`
	// Working state of the imagevault manager; do not rely on it. The last attempt to repair this store from a
	// replica.
	// +optional
	Repair *RepairStatus `json:"repair,omitempty"`
	// Working state of the imagevault manager; do not rely on it. A hash of the settings that the Ready condition
	// applies to. When they change, a Job tests again that it can write and read the store.
	// +optional
	ProbedSettings string `json:"probedSettings,omitempty"`
	// Working state of the imagevault manager; do not rely on it. When a Job next tests a store that has failed.
	// +optional
	NextProbeAt *metav1.Time `json:"nextProbeAt,omitempty"`
	// Working state of the imagevault manager; do not rely on it. True if images or snapshots may have been
	// removed, and no Job has yet deleted the data that they leave unused.
	// +optional
	PruneOwed bool `json:"pruneOwed,omitempty"`
	// Working state of the imagevault manager; do not rely on it. When to try again after a Job has failed to
	// remove images or to delete unused data.
	// +optional
	NextPruneAt *metav1.Time `json:"nextPruneAt,omitempty"`
	// Registries that are not asked with some credentials for now, because they limit the rate of its requests or because
	// the rest of its pull quota is left for the nodes. Other credentials and other registries are not affected.
	// +optional
	PausedRegistries []PausedRegistry `json:"pausedRegistries,omitempty"`
	// The progress and last result of the periodic verification that spec.verify configures.
	// +optional
	Verify VerifyStatus `json:"verify,omitzero"`
	// Working state of the imagevault manager; do not rely on it. The progress of the periodic check that
	// spec.sourceCheck configures. Its results are the LastCopy conditions of ClusterImages.
	// +optional
	SourceCheck SourceCheckStatus `json:"sourceCheck,omitzero"`
	// Ready is true once a Job has written to the store and read it back. JobsHealthy is false while Jobs cannot
	// start, are evicted or run out of memory. Refilling is true while images are exported again to a store that
	// was emptied or replaced. Verified gives the result of the last verification, and Pruned that of the last
	// removal of unused images. Deleting shows the progress of a deletion under deletionPolicy: Delete. CaughtUp
	// says whether a replica has all that its source holds.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Ready reports whether a Job has proved that it can write and read the store.
func (s *ImageStore) Ready() bool {
	return meta.IsStatusConditionTrue(s.Status.Conditions, ConditionReady)
}

// Refilling reports whether images are still being exported again because the store was emptied or replaced.
func (s *ImageStore) Refilling() bool {
	return meta.IsStatusConditionTrue(s.Status.Conditions, ConditionRefilling)
}

// JobsStuck returns the JobsHealthy condition if it says that Jobs cannot start, and otherwise nil.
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
