package webhook

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/workload"
)

// pod is the little that imagevault needs of a Pod. It is never changed once made.
type pod struct {
	metav1.TypeMeta
	metav1.ObjectMeta

	slots       []slot
	pullSecrets []string
	// owner is the UID of its controller, if it has one.
	owner types.UID
	// gates are the names of its scheduling gates.
	gates []string
	// bound says that it has a node, and mirror that it only shows a kubelet's static pod.
	bound, mirror bool
	// endedAt is when a pod that has finished did so.
	endedAt time.Time
}

func (p *pod) gated() bool { return slices.Contains(p.gates, v1alpha1.SchedulingGate) }

func (p *pod) cannotPull() bool {
	return slices.ContainsFunc(p.slots, func(s slot) bool { return s.cannotPull })
}

// DeepCopyObject implements runtime.Object.
func (p *pod) DeepCopyObject() runtime.Object { return new(*p) }

// slot is a place in a pod that names an image.
type slot struct {
	*image
	// list is the field of the pod's spec, and index the position in it.
	list  string
	index int
	// container is empty for a volume.
	container string
	// containerID is a hash of the ID in the status, or 0. That container may be of an earlier image.
	containerID uint64
	// current is true once the status is known to be about this image, and noticed once the kubelet has read the pod's spec.
	current, noticed bool
	// started is true if a node has made a container from this image, and cannotPull if the node fails to get it.
	started, cannotPull bool
	// leftOver is true for a container that was seen to start from an earlier image, under whose name it is recorded.
	leftOver bool
	// run is what the node reports under a bare tag.
	run workload.Run
	// beforeRescue is what a rescued container's image was.
	beforeRescue string
}

// original is the image as it was written before any rescue.
func (s slot) original() string {
	if s.ticket == "" {
		return s.written
	}
	return cmp.Or(s.beforeRescue, s.name)
}

// mutable reports whether a patch of the pod may change the image.
func (s slot) mutable() bool { return s.list == containers || s.list == initContainers }

// The lists of a pod's spec that name images.
const (
	containers          = "containers"
	initContainers      = "initContainers"
	ephemeralContainers = "ephemeralContainers"
	volumes             = "volumes"
)

func (p parser) summarise(source *corev1.Pod) *pod { return p.summariseAfter(nil, source) }

// summariseAfter takes the last summary of the same pod, or nil. It tells a status that is about a
// container's image from one that is left over from the image before.
func (p parser) summariseAfter(last *pod, source *corev1.Pod) *pod {
	summary := &pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: source.Namespace, Name: source.Name, UID: source.UID, ResourceVersion: source.ResourceVersion,
		Labels: source.Labels, CreationTimestamp: source.CreationTimestamp,
	}}
	if owner := metav1.GetControllerOfNoCopy(source); owner != nil {
		summary.owner = owner.UID
	}
	_, summary.mirror = source.Annotations[corev1.MirrorPodAnnotationKey]
	summary.bound, summary.endedAt = source.Spec.NodeName != "", endOf(source)
	for _, gate := range source.Spec.SchedulingGates {
		summary.gates = append(summary.gates, gate.Name)
	}
	for _, secret := range source.Spec.ImagePullSecrets {
		if secret.Name != "" {
			summary.pullSecrets = append(summary.pullSecrets, secret.Name)
		}
	}
	summary.slots = p.slotsOf(last, source)
	return summary
}

func (p parser) slotsOf(last *pod, source *corev1.Pod) (slots []slot) {
	add := func(list string, index int, name, written string, statuses []corev1.ContainerStatus) {
		s := slot{image: p.parse(written), list: list, index: index, container: name}
		status := &corev1.ContainerStatus{}
		if at := slices.IndexFunc(statuses, func(status corev1.ContainerStatus) bool { return status.Name == name }); at >= 0 {
			status = &statuses[at]
		}
		s.readStatus(status, source, last.slotAt(list, index))
		if s.ticket != "" {
			// The pod's author can write the annotation, so it is believed only about the spelling.
			if noted := p.parse(source.Annotations[v1alpha1.AnnotationOriginal+name]); noted.err == nil && noted.ref.Repository() == s.ref.Repository() {
				s.beforeRescue = noted.written
			}
		}
		if !s.canary || source.Namespace != p.ownNamespace {
			slots = append(slots, s)
		}
	}
	for i, c := range source.Spec.InitContainers {
		add(initContainers, i, c.Name, c.Image, source.Status.InitContainerStatuses)
	}
	for i, c := range source.Spec.Containers {
		add(containers, i, c.Name, c.Image, source.Status.ContainerStatuses)
	}
	for i, c := range source.Spec.EphemeralContainers {
		add(ephemeralContainers, i, c.Name, c.Image, source.Status.EphemeralContainerStatuses)
	}
	// Volumes are mounted before any container starts.
	mounted := slices.ContainsFunc(slots, func(s slot) bool { return s.containerID != 0 })
	for i := range source.Spec.Volumes {
		if volume := source.Spec.Volumes[i].Image; volume != nil {
			slots = append(slots, slot{image: p.parse(volume.Reference), list: volumes, index: i, started: mounted})
		}
	}
	return slots
}

// slotAt returns nil if there is no such slot, or no pod.
func (p *pod) slotAt(list string, index int) *slot {
	if p == nil {
		return nil
	}
	if at := slices.IndexFunc(p.slots, func(s slot) bool { return s.list == list && s.index == index }); at >= 0 {
		return &p.slots[at]
	}
	return nil
}

var containerIDSeed = maphash.MakeSeed()

// readStatus takes what the slot was in the pod's last version, or nil.
func (s *slot) readStatus(status *corev1.ContainerStatus, source *corev1.Pod, last *slot) {
	if status.ContainerID != "" {
		s.containerID = maphash.String(containerIDSeed, status.ContainerID)
	}
	s.noticed = source.Generation > 0 && source.Status.ObservedGeneration == source.Generation
	// Just after a rescue, the status still speaks of the image before it.
	s.cannotPull = pullFailed(status.State.Waiting) && strings.Contains(status.State.Waiting.Message, s.ticket)
	if s.err != nil {
		return
	}
	switch unchanged := last != nil && last.written == s.written; {
	case source.Spec.NodeName == "" && s.containerID == 0: // no node can have made a container from an earlier image
		s.current = true
	case unchanged && (last.current || last.noticed && s.containerID != 0 && s.containerID != last.containerID):
		s.current = true
	case unchanged || last == nil:
		s.current = workload.Describes(status, s.ref, source.Generation)
	default:
		s.current = workload.Describes(status, s.ref, 0) // a generation of 1 may be that of an old pod's first update
	}
	s.started = s.current && s.containerID != 0
	s.leftOver = !s.current && last != nil && last.containerID == s.containerID && (last.started || last.leftOver)
	if !s.leftOver {
		s.run = workload.RunOf(status, s.ref, s.current)
	}
	if last != nil && last.started && last.written == s.written && last.containerID == s.containerID && last.run.Digest != "" {
		s.run = last.run // a container's imageID changes when the node pulls a twin, but what it runs does not
	}
	s.run.Digest = unique.Make(s.run.Digest).Value() // many pods share it
}

func pullFailed(waiting *corev1.ContainerStateWaiting) bool {
	return waiting != nil && slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "RegistryUnavailable"}, waiting.Reason)
}

// endOf is the zero time for a pod that has not finished.
func endOf(source *corev1.Pod) time.Time {
	if source.Status.Phase != corev1.PodSucceeded && source.Status.Phase != corev1.PodFailed {
		return time.Time{}
	}
	end := source.CreationTimestamp.Time
	for _, status := range source.Status.ContainerStatuses {
		if exit := status.State.Terminated; exit != nil && exit.FinishedAt.After(end) {
			end = exit.FinishedAt.Time
		}
	}
	return end
}

// changedSince returns the slots that an earlier version of the pod did not have. Old may be nil.
func (p *pod) changedSince(old *pod) []slot {
	return slices.DeleteFunc(slices.Clone(p.slots), func(s slot) bool {
		return old != nil && slices.ContainsFunc(old.slots, func(o slot) bool {
			return o.list == s.list && o.index == s.index && o.written == s.written
		})
	})
}
