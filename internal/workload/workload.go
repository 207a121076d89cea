// Package workload finds everything in a cluster that refers to images, running or not.
package workload

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/paging"
	"github.com/imagevault/imagevault/internal/ticket"
)

const pageSize = 250

// Template is the spec of a pod, or of the pods that a controller would create.
type Template struct {
	Namespace string
	Spec      *corev1.PodSpec
	// Status is nil unless this is a pod.
	Status *corev1.PodStatus
	// Generation is 1 for a pod that was never updated.
	Generation int64
}

// Each visits the pods and pod templates of a namespace, or of all if it is "". A rescued pod shows
// its original images. After an error, some have not been visited.
func Each(ctx context.Context, live client.Reader, namespace string, visit func(Template)) error {
	if err := eachOf(ctx, live, namespace, &corev1.PodList{}, visit); err != nil {
		return err
	}
	return EachTemplate(ctx, live, namespace, visit)
}

// EachTemplate is Each without the pods. It includes the revisions that a rollback would return to.
func EachTemplate(ctx context.Context, live client.Reader, namespace string, visit func(Template)) error {
	for _, kind := range []client.ObjectList{
		&appsv1.DeploymentList{}, &appsv1.ReplicaSetList{}, &appsv1.StatefulSetList{}, &appsv1.DaemonSetList{},
		&appsv1.ControllerRevisionList{}, &batchv1.JobList{}, &batchv1.CronJobList{}, &corev1.ReplicationControllerList{},
	} {
		if err := eachOf(ctx, live, namespace, kind, visit); err != nil {
			return err
		}
	}
	return nil
}

func eachOf(ctx context.Context, live client.Reader, namespace string, kind client.ObjectList, visit func(Template)) error {
	err := paging.Each(ctx, live, kind, func(object client.Object) {
		template := Template{Namespace: object.GetNamespace(), Spec: specOf(object)}
		if pod, ok := object.(*corev1.Pod); ok {
			template.Status = &pod.Status
			template.Generation = pod.Generation
		}
		if template.Spec != nil {
			visit(template)
		}
	}, client.InNamespace(namespace), client.Limit(pageSize))
	if err != nil {
		return fmt.Errorf("list workloads: %w", err)
	}
	return nil
}

func specOf(object runtime.Object) *corev1.PodSpec {
	switch o := object.(type) {
	case *corev1.Pod:
		undoRescue(o.Annotations, o.Spec.InitContainers)
		undoRescue(o.Annotations, o.Spec.Containers)
		return &o.Spec
	case *appsv1.Deployment:
		return &o.Spec.Template.Spec
	case *appsv1.ReplicaSet:
		return &o.Spec.Template.Spec
	case *appsv1.StatefulSet:
		return &o.Spec.Template.Spec
	case *appsv1.DaemonSet:
		return &o.Spec.Template.Spec
	case *batchv1.Job:
		return &o.Spec.Template.Spec
	case *batchv1.CronJob:
		return &o.Spec.JobTemplate.Spec.Template.Spec
	case *corev1.ReplicationController:
		if o.Spec.Template != nil {
			return &o.Spec.Template.Spec
		}
	case *appsv1.ControllerRevision:
		// The revisions of StatefulSets and DaemonSets have this shape. Other controllers' may have any.
		var revision appsv1.DaemonSet
		if json.Unmarshal(o.Data.Raw, &revision) == nil {
			return &revision.Spec.Template.Spec
		}
	}
	return nil
}

func undoRescue(annotations map[string]string, containers []corev1.Container) {
	for i := range containers {
		original := annotations[v1alpha1.AnnotationOriginal+containers[i].Name]
		if original != "" && strings.Contains(containers[i].Image, "/"+ticket.Prefix) {
			containers[i].Image = original
		}
	}
}

// Images lists a spec's image strings as they are written, repeats included. It clips those that are far too long.
func Images(spec *corev1.PodSpec) (images []string) {
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		images = append(images, Clip(c.Image))
	}
	for _, c := range spec.EphemeralContainers {
		images = append(images, Clip(c.Image))
	}
	for _, volume := range spec.Volumes {
		if volume.Image != nil {
			images = append(images, Clip(volume.Image.Reference))
		}
	}
	return images
}
