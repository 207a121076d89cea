package scan

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/paging"
	"github.com/imagevault/imagevault/internal/workload"
)

// use is what the cluster says about one reference.
type use struct {
	ref     imageref.Ref
	invalid error
	// workloads has the objects that name it. pods has pods, or their owners, and is shown only if there is no other.
	workloads, pods sets.Set[string]
	// secrets and accounts may have credentials for it.
	secrets, accounts sets.Set[client.ObjectKey]
	// nodes are the nodes that run it. sideLoaded has those that did not pull it, and pulled has the others by the
	// digest that they report for its tag.
	nodes, sideLoaded sets.Set[string]
	pulled            map[digest.Digest]sets.Set[string]
}

// uses are by normalised reference, or by the text of an invalid one.
type uses map[string]*use

func readCluster(ctx context.Context, cluster client.Reader, namespace string) (uses, []Unread, error) {
	all, finished, unread := uses{}, uses{}, []Unread{}
	if namespace != "" && apierrors.IsNotFound(cluster.Get(ctx, client.ObjectKey{Name: namespace}, &corev1.Namespace{})) {
		return nil, nil, fmt.Errorf("there is no namespace %q", namespace)
	}
	note := func(what string, err error) {
		unread = append(unread, Unread{What: what, Forbidden: apierrors.IsForbidden(err), Message: err.Error()})
	}
	err := workload.List(ctx, cluster, workload.Scope{Namespace: namespace, Custom: workload.DefaultCustom(), Unreadable: note}, func(w workload.Workload) {
		if w.Past {
			if w.Pod != nil && w.Pod.Spec.NodeName != "" {
				finished.addRuns(w.Pod)
			}
			return
		}
		if w.Err != nil {
			note(nameOf(w), w.Err)
		}
		all.add(w)
	})
	if err != nil {
		return nil, nil, fmt.Errorf("read the cluster: %w", err)
	}
	all.addLeftOnNodes(ctx, cluster, finished)
	return all, unread, nil
}

// addLeftOnNodes counts a finished pod's image as on its node if something still refers to it, and the node still lists it.
func (all uses) addLeftOnNodes(ctx context.Context, cluster client.Reader, finished uses) {
	maps.DeleteFunc(finished, func(name string, _ *use) bool { return all[name] == nil || len(all[name].nodes) > 0 })
	if len(finished) == 0 {
		return
	}
	eachNodeImage(ctx, cluster, func(node string, names []imageref.Ref, _ int64) {
		for _, ref := range names {
			if u := finished[ref.String()]; u != nil && u.nodes.Has(node) {
				all[ref.String()].nodes.Insert(node)
			}
		}
	})
}

const nodesPerPage = 250

// eachNodeImage calls visit with the valid names and the size of each image that a node lists. It ignores errors:
// a user who may not list nodes still gets the rest of the scan, and Report.Unread tells them so.
func eachNodeImage(ctx context.Context, cluster client.Reader, visit func(node string, names []imageref.Ref, size int64)) {
	_ = paging.Each(ctx, cluster, &corev1.NodeList{}, func(node *corev1.Node) {
		for _, image := range node.Status.Images {
			var names []imageref.Ref
			for _, name := range image.Names {
				if ref, err := imageref.Parse(name); err == nil {
					names = append(names, ref)
				}
			}
			visit(node.Name, names, image.SizeBytes)
		}
	}, client.Limit(nodesPerPage))
}

func (all uses) of(image string) *use {
	ref, err := imageref.Parse(image)
	if err == nil {
		image = ref.String()
	}
	if all[image] == nil {
		all[image] = &use{
			ref: ref, invalid: err, workloads: sets.New[string](), pods: sets.New[string](),
			secrets: sets.New[client.ObjectKey](), accounts: sets.New[client.ObjectKey](),
			nodes: sets.New[string](), sideLoaded: sets.New[string](), pulled: map[digest.Digest]sets.Set[string]{},
		}
	}
	return all[image]
}

func (all uses) add(w workload.Workload) {
	for _, reference := range w.References {
		u := all.of(reference.Image)
		if w.Pod != nil {
			u.pods.Insert(nameOf(w))
		} else {
			u.workloads.Insert(nameOf(w))
		}
		if w.Origin == workload.OriginNode {
			u.nodes.Insert(w.Name)
		}
		for _, secret := range reference.PullSecrets {
			u.secrets.Insert(client.ObjectKey{Namespace: w.Namespace, Name: secret})
		}
		if reference.ServiceAccount != "" {
			u.accounts.Insert(client.ObjectKey{Namespace: w.Namespace, Name: reference.ServiceAccount})
		}
	}
	if w.Pod != nil && w.Pod.Spec.NodeName != "" {
		all.addRuns(w.Pod)
	}
}

// nameOf names a pod by its controller, so that replicas count once.
func nameOf(w workload.Workload) string {
	name := w.String()
	if w.Pod != nil {
		if owner := metav1.GetControllerOfNoCopy(w.Pod); owner != nil && owner.Kind != "Node" {
			name = owner.Kind + "/" + owner.Name
		}
	}
	return strings.TrimPrefix(w.Namespace+"/"+name, "/")
}

// addRuns records the images that a pod's node has.
func (all uses) addRuns(pod *corev1.Pod) {
	images := map[string]string{}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if workload.Original(&container, pod.Annotations) == container.Image { // a rescued one runs the store's copy
			images[container.Name] = container.Image
		}
	}
	for _, container := range pod.Spec.EphemeralContainers {
		images[container.Name] = container.Image
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses) {
		if image, named := images[status.Name]; named && status.ImageID != "" {
			all.of(workload.Clip(image)).addRun(pod, &status)
		}
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.Image != nil && pod.Status.Phase == corev1.PodRunning {
			all.of(workload.Clip(volume.Image.Reference)).nodes.Insert(pod.Spec.NodeName)
		}
	}
}

func (u *use) addRun(pod *corev1.Pod, status *corev1.ContainerStatus) {
	// If the API server does not count a pod's generations, assume that the pod is unchanged.
	if u.invalid != nil || !workload.Describes(status, u.ref, max(pod.Generation, 1)) {
		return
	}
	node := pod.Spec.NodeName
	u.nodes.Insert(node)
	if workload.SideLoaded(status) != "" {
		u.sideLoaded.Insert(node)
	} else if run := workload.RunOf(status, u.ref, true); run.Digest != "" && !run.Foreign {
		if u.pulled[run.Digest] == nil {
			u.pulled[run.Digest] = sets.New[string]()
		}
		u.pulled[run.Digest].Insert(node)
	}
}

func (u *use) usedBy() []string {
	if len(u.workloads) > 0 {
		return sets.List(u.workloads)
	}
	return sets.List(u.pods)
}
