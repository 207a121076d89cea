// Package workload finds everything in a cluster that refers to images, running or not.
package workload

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/ticket"
)

// Origin says in what way a workload refers to its images.
type Origin int

const (
	// OriginPod is a pod.
	OriginPod Origin = iota
	// OriginTemplate is a pod template, or an object of a custom kind.
	OriginTemplate
	// OriginNode is a node, which refers to its pause image.
	OriginNode
	// OriginAdditional is the list of images that the operator wants kept although nothing names them.
	OriginAdditional
)

// Workload is an object that refers to images.
type Workload struct {
	Origin Origin
	// Namespace is empty if the object is in none.
	Kind, Namespace, Name string
	// Labels are those that its pods have or would have, as far as that can be told.
	Labels     map[string]string
	References []Reference
	// Past is true for what has finished or is being deleted, and for a revision that only a rollback would return to.
	Past bool
	// Controller is the owner that manages the object, or nil.
	Controller *metav1.OwnerReference
	// Pod is nil unless this is one.
	Pod *corev1.Pod
	// BuiltInPause is the name of a pause image that is part of the node's own disk image, and so needs no backup.
	BuiltInPause string
	// Err says why the references of a custom object cannot be told.
	Err error
}

// String is Kind/name.
func (w Workload) String() string { return strings.TrimSuffix(w.Kind+"/"+w.Name, "/") }

// Reference is an image, with the means to pull it.
type Reference struct {
	// Image is as it was written, before any rescue. It may be invalid, and is clipped if it is far too long.
	Image string
	// PullSecrets are the workload's own. They may be shared with its other references.
	PullSecrets []string
	// ServiceAccount may have further pull secrets. It is empty outside a namespace, or if no account can have the name.
	ServiceAccount string
}

// Of summarises a pod, a controller, a node or an unstructured object of a custom kind. Anything else has no references.
func Of(object client.Object) Workload {
	w := summarise(object)
	w.Controller = metav1.GetControllerOf(object)
	return w
}

func summarise(object client.Object) Workload {
	switch o := object.(type) {
	case *corev1.Pod:
		return ofPod(o)
	case *corev1.Node:
		return ofNode(o)
	case *unstructured.Unstructured:
		return ofCustom(o)
	case *appsv1.Deployment:
		return ofTemplate(o, "Deployment", &o.Spec.Template, false)
	case *appsv1.StatefulSet:
		return ofTemplate(o, "StatefulSet", &o.Spec.Template, false)
	case *appsv1.DaemonSet:
		return ofTemplate(o, "DaemonSet", &o.Spec.Template, false)
	case *batchv1.CronJob:
		return ofTemplate(o, "CronJob", &o.Spec.JobTemplate.Spec.Template, false)
	case *batchv1.Job:
		// imagevault's own Jobs come and go all day, and run the manager's image.
		return ofTemplate(o, "Job", &o.Spec.Template, Finished(o) || labels.SelectorFromSet(kube.JobLabels()).Matches(labels.Set(o.Labels)))
	case *appsv1.ReplicaSet:
		return ofTemplate(o, "ReplicaSet", &o.Spec.Template, true)
	case *corev1.ReplicationController:
		return ofTemplate(o, "ReplicationController", cmp.Or(o.Spec.Template, &corev1.PodTemplateSpec{}), true)
	case *appsv1.ControllerRevision:
		// The revisions of StatefulSets and DaemonSets have this shape. Other controllers' may have any.
		var revision appsv1.DaemonSet
		if json.Unmarshal(o.Data.Raw, &revision) == nil {
			return ofTemplate(o, "ControllerRevision", &revision.Spec.Template, true)
		}
	}
	return Workload{Origin: OriginTemplate, Namespace: object.GetNamespace(), Name: object.GetName()}
}

// Additional stands for the images that the operator wants kept although nothing names them.
func Additional(images []string) Workload {
	w := Workload{Origin: OriginAdditional, Kind: "additionalImages"}
	for _, image := range images {
		w.References = append(w.References, Reference{Image: image})
	}
	return w
}

// Finished reports whether a Job has its result, and so will make no more pods.
func Finished(job *batchv1.Job) bool {
	results := []batchv1.JobConditionType{batchv1.JobComplete, batchv1.JobFailed, batchv1.JobSuccessCriteriaMet, batchv1.JobFailureTarget}
	return slices.ContainsFunc(job.Status.Conditions, func(condition batchv1.JobCondition) bool {
		return condition.Status == corev1.ConditionTrue && slices.Contains(results, condition.Type)
	})
}

func ofPod(pod *corev1.Pod) Workload {
	return Workload{
		Origin: OriginPod, Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, Labels: pod.Labels, Pod: pod,
		References: referencesOf(&pod.Spec, pod.Annotations),
		Past:       pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed,
	}
}

func ofTemplate(owner client.Object, kind string, template *corev1.PodTemplateSpec, past bool) Workload {
	return Workload{
		Origin: OriginTemplate, Kind: kind, Namespace: owner.GetNamespace(), Name: owner.GetName(), Labels: template.Labels,
		Past:       past || owner.GetDeletionTimestamp() != nil,
		References: slices.DeleteFunc(referencesOf(&template.Spec, nil), isPlaceholder),
	}
}

// isPlaceholder is true for an image that a template leaves to an injector. Istio's gateways say "auto".
func isPlaceholder(reference Reference) bool {
	return strings.TrimSpace(reference.Image) == "" || reference.Image == "auto"
}

// referencesOf lists a spec's images, repeats included.
func referencesOf(spec *corev1.PodSpec, annotations map[string]string) (references []Reference) {
	secrets, account := PullSecrets(spec.ImagePullSecrets), accountName(spec.ServiceAccountName)
	add := func(image string) { references = append(references, Reference{Clip(image), secrets, account}) }
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		add(Original(&c, annotations))
	}
	for _, c := range spec.EphemeralContainers {
		add(c.Image)
	}
	for _, volume := range spec.Volumes {
		if volume.Image != nil {
			add(volume.Image.Reference)
		}
	}
	return references
}

// Original returns a container's image as it was before any rescue, given the annotations of its pod.
func Original(container *corev1.Container, annotations map[string]string) string {
	if original := annotations[v1alpha1.AnnotationOriginal+container.Name]; original != "" && strings.Contains(container.Image, "/"+ticket.Prefix) {
		return original
	}
	return container.Image
}
