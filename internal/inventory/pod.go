package inventory

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/workload"
)

// Pod summarises a corev1.Pod in the few fields that imagevault needs, so that all of a cluster's fit in
// memory. It is never changed once made.
type Pod struct {
	metav1.TypeMeta
	// ObjectMeta has only the names, the UID, the resource version and the time of creation.
	metav1.ObjectMeta

	Images      []ContainerImage
	PullSecrets []string
	// Owner is the UID of the pod's controller, if it has one.
	Owner types.UID
	// ComparedBy names the operator that would replace the pod if one of its images were rewritten, if any.
	ComparedBy string
	// Gates counts the pod's scheduling gates.
	Gates int
	// Node is empty until the pod is bound to one.
	Node string
	// Mirror is true if the pod only reflects a kubelet's static pod.
	Mirror bool
	// EndedAt is zero until the pod has succeeded or failed.
	EndedAt time.Time

	labels labelSet
	// serves is nil unless this is a pod of `serve`.
	serves *servePod
	// gatePlace is the place of imagevault's gate among the pod's, counted from 1, or 0.
	gatePlace int
}

// DeepCopyObject implements runtime.Object.
func (p *Pod) DeepCopyObject() runtime.Object { return new(*p) }

// Gated reports whether the pod has imagevault's scheduling gate.
func (p *Pod) Gated() bool { return p.gatePlace > 0 }

// GateIndex returns the index of imagevault's scheduling gate, or -1.
func (p *Pod) GateIndex() int { return p.gatePlace - 1 }

// FailingToPull reports whether the node cannot pull one of the pod's images.
func (p *Pod) FailingToPull() bool {
	return slices.ContainsFunc(p.Images, func(image ContainerImage) bool { return image.FailingToPull })
}

// Reference returns enough of the real pod to name it in a request or an event.
func (p *Pod) Reference() *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name, UID: p.UID}}
}

// Request returns what the pod's spec tells about its images. Awaited is true if the pod is held back for the image.
func (p *Pod) Request(awaited bool) imagestate.Request {
	return imagestate.Request{Namespace: p.Namespace, PullSecrets: p.PullSecrets, Awaited: awaited}
}

// ChangedSince returns the images that an earlier version of the pod did not have, or all if old is nil.
func (p *Pod) ChangedSince(old *Pod) []ContainerImage {
	return slices.DeleteFunc(slices.Clone(p.Images), func(image ContainerImage) bool {
		before := old.imageAt(image.Field, image.Index)
		return before != nil && before.Written == image.Written
	})
}

// imageAt returns nil if the pod has no image there, or is itself nil.
func (p *Pod) imageAt(field string, index int) *ContainerImage {
	if p == nil {
		return nil
	}
	for i := range p.Images {
		if image := &p.Images[i]; image.Field == field && image.Index == index {
			return image
		}
	}
	return nil
}

// The fields of a pod's spec that name images.
const (
	FieldContainers          = "containers"
	FieldInitContainers      = "initContainers"
	FieldEphemeralContainers = "ephemeralContainers"
	FieldVolumes             = "volumes"
)

// ContainerImage is the image of one container, or image volume, and what the node reports about it.
type ContainerImage struct {
	*Image
	// Field is the list in the pod's spec, and Index the position in it.
	Field string
	Index int
	// Container is empty for a volume.
	Container string
	// Run is the digest that the node reports under a bare tag.
	Run workload.Run
	// Started is true if a node has made a container from this image.
	Started bool
	// SideLoaded is true if it has a bare tag, and the node did not pull it.
	SideLoaded bool
	// FailingToPull is true while the node cannot pull this image.
	FailingToPull bool
	// BackingOff is true if the node has also put off another pull.
	BackingOff bool

	// statusCurrent is true once the container's status is known to be about this image. After the image
	// is changed, the status goes on describing the earlier one for a while.
	statusCurrent bool
	// specObserved is true once the kubelet has read this version of the pod's spec.
	specObserved bool
	// leftOver is true if the container was seen to start from an earlier image, under whose name it is recorded.
	leftOver bool
	// throttled is true while the last pull is known to have failed on the kubelet's own rate limit.
	throttled bool
	// containerID is a hash of the ID in the status, or 0.
	containerID uint64
	// sharedDigest is Run's or else, for an image that was never pulled, that of the config. All containers that run
	// a digest share its text, which lasts only as long as a handle does.
	sharedDigest unique.Handle[digest.Digest]
	// beforeRescue is the image string that rescue replaced.
	beforeRescue string
}

// Original returns the image as it was written before any rescue.
func (c ContainerImage) Original() string {
	if c.Ticket == "" {
		return c.Written
	}
	return cmp.Or(c.beforeRescue, c.Name)
}

// Mutable reports whether a patch of the pod may change the image.
func (c ContainerImage) Mutable() bool {
	return c.Field == FieldContainers || c.Field == FieldInitContainers
}

// HasContainer reports whether the node has made a container here, though perhaps from an earlier image.
func (c ContainerImage) HasContainer() bool { return c.containerID != 0 }

// Summarise summarises a pod of which no earlier version is known.
func (p Parser) Summarise(source *corev1.Pod) *Pod { return p.summariseAfter(nil, source, nil) }

// summariseAfter also takes the last summary of the same pod, or nil. With it, a status that is about a
// container's image can be told from one that is left over from the image before.
func (p Parser) summariseAfter(last *Pod, source *corev1.Pod, filter *labelFilter) *Pod {
	summary := &Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: source.Namespace, Name: source.Name, UID: source.UID, ResourceVersion: source.ResourceVersion,
			CreationTimestamp: source.CreationTimestamp,
		},
		Images:      p.imagesOf(last, source),
		Node:        source.Spec.NodeName,
		EndedAt:     endOf(source),
		PullSecrets: workload.PullSecrets(source.Spec.ImagePullSecrets),
		ComparedBy:  comparingOperator(source),
		Gates:       len(source.Spec.SchedulingGates),
		labels:      filter.apply(source.Labels),
	}
	if owner := metav1.GetControllerOfNoCopy(source); owner != nil {
		summary.Owner = types.UID(workload.Clip(string(owner.UID)))
	}
	if source.Namespace == p.ownNamespace {
		summary.serves = summariseServe(source)
	}
	_, summary.Mirror = source.Annotations[corev1.MirrorPodAnnotationKey]
	summary.gatePlace = 1 + slices.Index(source.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: v1alpha1.SchedulingGate})
	return summary
}

func (p Parser) imagesOf(last *Pod, source *corev1.Pod) []ContainerImage {
	images := make([]ContainerImage, 0, len(source.Spec.InitContainers)+len(source.Spec.Containers))
	add := func(field string, index int, container, written string, statuses []corev1.ContainerStatus) {
		image := ContainerImage{Image: p.Parse(written), Field: field, Index: index, Container: container}
		status := &corev1.ContainerStatus{}
		if at := slices.IndexFunc(statuses, func(status corev1.ContainerStatus) bool { return status.Name == container }); at >= 0 {
			status = &statuses[at]
		}
		image.readStatus(status, source, last.imageAt(field, index))
		if image.Ticket != "" {
			// The pod's author can write the annotation, so it is trusted only if it names the same repository.
			noted := p.Parse(source.Annotations[v1alpha1.AnnotationOriginal+container])
			if noted.Err == nil && noted.Ref.Repository() == image.Ref.Repository() {
				image.beforeRescue = noted.Written
			}
		}
		if !image.canary || source.Namespace != p.ownNamespace {
			images = append(images, image)
		}
	}
	for i, c := range source.Spec.InitContainers {
		add(FieldInitContainers, i, c.Name, c.Image, source.Status.InitContainerStatuses)
	}
	for i, c := range source.Spec.Containers {
		add(FieldContainers, i, c.Name, c.Image, source.Status.ContainerStatuses)
	}
	for i, c := range source.Spec.EphemeralContainers {
		add(FieldEphemeralContainers, i, c.Name, c.Image, source.Status.EphemeralContainerStatuses)
	}
	// Volumes are mounted before any container starts.
	mounted := slices.ContainsFunc(images, ContainerImage.HasContainer)
	for i := range source.Spec.Volumes {
		if volume := source.Spec.Volumes[i].Image; volume != nil {
			images = append(images, ContainerImage{Image: p.Parse(volume.Reference), Field: FieldVolumes, Index: i, Started: mounted})
		}
	}
	return images
}

var containerIDSeed = maphash.MakeSeed()

// readStatus fills in what the node reports. Last is the same container in the pod's last summary, or nil.
func (c *ContainerImage) readStatus(status *corev1.ContainerStatus, source *corev1.Pod, last *ContainerImage) {
	if status.ContainerID != "" {
		c.containerID = maphash.String(containerIDSeed, status.ContainerID)
	}
	c.specObserved = source.Generation > 0 && source.Status.ObservedGeneration == source.Generation
	waiting := status.State.Waiting
	c.throttled = Throttled(waiting, last != nil && last.throttled)
	// Just after a rescue the failure is still that of the original image, so it must name the ticket.
	c.FailingToPull = PullFailed(waiting) && !c.throttled && strings.Contains(waiting.Message, c.Ticket)
	c.BackingOff = c.FailingToPull && waiting.Reason == "ImagePullBackOff"
	if c.Err != nil {
		return
	}
	sameImage := last != nil && last.Written == c.Written
	sameContainer := last != nil && last.containerID == c.containerID
	switch {
	case source.Spec.NodeName == "" && !c.HasContainer(): // no node can have made a container from an earlier image
		c.statusCurrent = true
	case sameImage && (last.statusCurrent || last.specObserved && c.HasContainer() && !sameContainer):
		c.statusCurrent = true
	case sameImage || last == nil:
		c.statusCurrent = workload.Describes(status, c.Ref, source.Generation)
	default:
		c.statusCurrent = workload.Describes(status, c.Ref, 0) // a generation of 1 may be that of an old pod's first update
	}
	c.Started = c.statusCurrent && c.HasContainer()
	c.leftOver = !c.statusCurrent && sameContainer && (last.Started || last.leftOver)
	if !c.leftOver {
		c.Run = workload.RunOf(status, c.Ref, c.statusCurrent)
	}
	if sameImage && sameContainer && last.Started && last.Run.Digest != "" {
		// The imageID changes when the node pulls the same content by another digest. What the container runs does not.
		c.Run = last.Run
	}
	loaded := workload.SideLoaded(status)
	c.sharedDigest = unique.Make(cmp.Or(c.Run.Digest, loaded))
	c.SideLoaded = c.Started && c.Ref.Digest == "" && loaded != "" && loaded == c.sharedDigest.Value()
	if c.Run.Digest != "" {
		c.Run.Digest = c.sharedDigest.Value()
	}
}

// DigestOnNode returns the digest under which the node has the image, or "" unless it has started that from its own name.
func (c ContainerImage) DigestOnNode() digest.Digest {
	switch {
	case !c.Started || c.Err != nil || c.Ticket != "":
		return ""
	case c.Ref.Digest != "" || c.Field == FieldVolumes: // a volume has no imageID
		return c.Ref.Digest
	}
	return c.sharedDigest.Value()
}

// PullFailed reports whether a container waits because its image cannot be pulled. Waiting may be nil.
// A pull that the kubelet's own rate limit refused has not been tried, and so has not failed.
func PullFailed(waiting *corev1.ContainerStateWaiting) bool {
	return waiting != nil && slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "RegistryUnavailable"}, waiting.Reason) && !Throttled(waiting, false)
}

// Throttled reports whether a container waits because of the kubelet's own limit on pulls. The back-off of older
// kubelets ends with the quoted image and names no cause, so it takes the answer for the status before.
func Throttled(waiting *corev1.ContainerStateWaiting, before bool) bool {
	if waiting == nil {
		return false
	}
	unexplained := waiting.Reason == "ImagePullBackOff" && strings.HasSuffix(waiting.Message, `"`) && !strings.Contains(waiting.Message, `": `)
	return before && unexplained || strings.HasSuffix(waiting.Message, "pull QPS exceeded")
}

// endOf returns the zero time for a pod that has not finished.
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
