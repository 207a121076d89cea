package jobs

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// labelClaim is on every pod that mounts a claim for one node, `serve` included.
const labelClaim = "imagevault.dev/claim"

const (
	jobServiceAccount = "imagevault-job"
	nonRootID         = 65532
	hourInSeconds     = 3600
)

// Request is a Job that is yet to be created.
type Request struct {
	Name, Kind string
	Subjects   []Subject
	// Order is the part of the order that the kind of Job defines, or nil.
	Order any
	// KeepsDeadline says that the Job ends itself when it makes no progress, so Kubernetes gives it overtime.
	KeepsDeadline bool
	// Node, if set, is where the Job runs, with containerd's content directory at work.ContentDir.
	Node string
	// From, if set, is a second store that the Job reads.
	From *Peer
}

// NewName returns a random name for a Job of a kind.
func NewName(kind string) string { return fmt.Sprintf("%s-%s-%s", kube.Name, kind, rand.String(10)) }

func (in Installation) newJob(store *v1alpha1.ImageStore, access Access, request Request) *batchv1.Job {
	overrides := overridesFor(store, request.From)
	// A mesh's sidecar would keep the pod alive, and has nothing to add to it.
	labels := merged(map[string]string{"sidecar.istio.io/inject": "false"}, overrides.Labels, kube.JobLabels(),
		map[string]string{labelStoreUID: string(store.UID), LabelKind: request.Kind})
	if usesAzureIdentity(store) || request.From != nil && usesAzureIdentity(request.From.ImageStore) {
		labels["azure.workload.identity/use"] = "true" // without it, AKS gives the pod no token
	}
	if claim := claimToFollow(store, access, request.From); claim != "" {
		labels[labelClaim] = kube.Hash(claim)
	}
	annotations := merged(map[string]string{"linkerd.io/inject": "disabled"}, overrides.Annotations,
		map[string]string{AnnotationStore: store.Name})
	ofJob := merged(annotations, map[string]string{annotationSettings: access.Fingerprint, annotationSubjects: formatSubjects(request.Subjects)})
	if request.Node != "" {
		ofJob[annotationNode] = request.Node
	}
	deadline := DeadlineSeconds(store)
	if request.KeepsDeadline {
		ofJob[annotationDeadline] = strconv.FormatInt(deadline, 10)
		deadline += overtimeSeconds
	}
	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: in.Namespace, Name: request.Name, Labels: labels,
			Annotations:     ofJob,
			OwnerReferences: OwnedBy(store, v1alpha1.GroupVersion.String(), "ImageStore"),
		},
		Spec: batchv1.JobSpec{
			BackoffLimit:          new(int32(0)), // retries are per image, and the manager's
			ActiveDeadlineSeconds: &deadline,
			// The manager deletes its Jobs; this is for those that outlive an uninstall.
			TTLSecondsAfterFinished: new(int32(hourInSeconds)),
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: annotations},
				Spec:       in.newPodSpec(store, access, request, overrides),
			},
		},
	}
}

func (in Installation) newPodSpec(store *v1alpha1.ImageStore, access Access, request Request, overrides *v1alpha1.JobOverrides) corev1.PodSpec {
	pod := corev1.PodSpec{
		RestartPolicy:                corev1.RestartPolicyNever,
		ServiceAccountName:           cmp.Or(overrides.ServiceAccountName, jobServiceAccount),
		AutomountServiceAccountToken: new(false),
		EnableServiceLinks:           new(false),
		SecurityContext:              cmp.Or(overrides.SecurityContext, nonRootPod()),
		NodeSelector:                 merged(map[string]string{corev1.LabelOSStable: "linux"}, overrides.NodeSelector),
		Tolerations:                  overrides.Tolerations,
		Affinity:                     overrides.Affinity,
		PriorityClassName:            overrides.PriorityClassName,
		Containers:                   []corev1.Container{in.newContainer(overrides)},
	}
	for _, name := range in.ImagePullSecrets {
		pod.ImagePullSecrets = append(pod.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	mount(&pod, "order", work.OrderDir, corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: request.Name}})
	if volume := store.Spec.Volume; volume != nil {
		claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: volume.ClaimName}
		mount(&pod, "store", work.VolumeDir, corev1.VolumeSource{PersistentVolumeClaim: claim})
	}
	if request.From != nil {
		request.From.mountIn(&pod)
	}
	if request.Node != "" {
		readNode(&pod, request.Node, store.NodeContentPath())
	}
	if claim := claimToFollow(store, access, request.From); claim != "" {
		joinPodsLabelled(&pod, labelClaim, kube.Hash(claim))
	}
	return pod
}

func (in Installation) newContainer(overrides *v1alpha1.JobOverrides) corev1.Container {
	resources := &corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi")},
		Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourceMemory: resource.MustParse("512Mi")},
	}
	return corev1.Container{
		Name:            ContainerName,
		Image:           in.Image,
		ImagePullPolicy: in.ImagePullPolicy,
		Args:            []string{"job"},
		Env:             overrides.Env,
		Resources:       *cmp.Or(overrides.Resources, resources),
		// A Job that crashes has no report, so the end of its log stands in for one.
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext:          kube.Restricted(),
	}
}

func nonRootPod() *corev1.PodSecurityContext {
	return &corev1.PodSecurityContext{
		RunAsUser: new(int64(nonRootID)), RunAsGroup: new(int64(nonRootID)), FSGroup: new(int64(nonRootID)),
		// Otherwise every Job would first walk the whole store to change its owner.
		FSGroupChangePolicy: new(corev1.FSGroupChangeOnRootMismatch),
	}
}

func mount(pod *corev1.PodSpec, name, path string, source corev1.VolumeSource) {
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	pod.Containers[0].VolumeMounts = append(pod.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path})
}

// joinPodsLabelled keeps the pod on the node of others with the label. The first may go anywhere.
func joinPodsLabelled(pod *corev1.PodSpec, label, value string) {
	pod.Affinity = cmp.Or(pod.Affinity, &corev1.Affinity{})
	pod.Affinity.PodAffinity = cmp.Or(pod.Affinity.PodAffinity, &corev1.PodAffinity{})
	required := &pod.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	*required = append(*required, corev1.PodAffinityTerm{
		LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{label: value}},
		TopologyKey:   corev1.LabelHostname,
	})
}

// OwnedBy returns a controller reference. It leaves blockOwnerDeletion unset, which would take a right to the owner's finalizers.
func OwnedBy(owner metav1.Object, apiVersion, kind string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true)}}
}

// merged overlays maps; later ones win.
func merged(layers ...map[string]string) map[string]string {
	result := map[string]string{}
	for _, layer := range layers {
		maps.Copy(result, layer)
	}
	return result
}
