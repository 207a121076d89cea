package simulation

import (
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/imageref"
)

const (
	containerName = "app"
	pullSecret    = "login"
)

// pod is a Pod as the API server has it, and what its node has made of it.
type pod struct {
	*corev1.Pod
	node *node
	// container is nil until the pod has started.
	container *container
}

// pods plays the tenants and the kubelets.
type pods struct {
	*world
	nodes []*node
	live  []*pod
	made  int
}

func (p *pods) reference(of *pod) imageref.Ref { return p.parse(of.Spec.Containers[0].Image) }

// someReference is mostly a tag, and now and then one of the digests that a tag has had.
func (p *pods) someReference() imageref.Ref {
	tag := pick(p.random, p.upstream.tags())
	if p.random.IntN(8) == 0 {
		return tag.At(pick(p.random, p.upstream.history[tag]))
	}
	return tag
}

func (p *pods) create(ref imageref.Ref) {
	p.made++
	created := &pod{node: pick(p.random, p.nodes)}
	created.Pod = &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pick(p.random, p.tenants), Name: fmt.Sprint("pod-", p.made)},
		Spec: corev1.PodSpec{
			NodeName: created.node.name, ImagePullSecrets: []corev1.LocalObjectReference{{Name: pullSecret}},
			Containers: []corev1.Container{{Name: containerName, Image: ref.String()}},
		},
	}
	if p.admitted(created.Pod, ref, p.Create(p.t.Context(), created.Pod)) {
		p.live = append(p.live, created)
		p.sync(created)
	}
}

// setImage leaves the old container running, as a long grace period does.
func (p *pods) setImage(updated *pod, ref imageref.Ref) {
	changed := updated.DeepCopy()
	changed.Spec.Containers[0].Image = ref.String()
	if p.admitted(changed, ref, p.Update(p.t.Context(), changed)) {
		updated.Pod = changed
		p.report(updated)
	}
}

// admitted takes the API server's answer to a pod that asked for a reference.
func (p *pods) admitted(answer *corev1.Pod, asked imageref.Ref, err error) bool {
	if apierrors.IsForbidden(err) {
		p.t.Logf("%s is denied %s", answer.Name, asked)
		return false
	}
	require.NoError(p.t, err)
	given := p.parse(answer.Spec.Containers[0].Image)
	p.t.Logf("%s names %s", answer.Name, given)
	if given != asked {
		p.upstream.requireMeant(asked, given.Digest, "admission")
	}
	return true
}

// sync starts a new container, unless its image cannot be pulled.
func (p *pods) sync(started *pod) {
	ref := p.reference(started)
	pulled, found := p.upstream.resolve(ref)
	if !found {
		return
	}
	config, err := p.upstream.runs[pulled].ConfigName()
	require.NoError(p.t, err)
	started.container = started.node.start(ref, pulled, config.String())
	p.t.Logf("%s runs %.19s on %s, which reports %s as %s", started.Name, pulled.Digest, started.node.name, started.container.reported, started.container.status().Image)
	p.audit.ran(started.container)
	p.report(started)
	for _, other := range p.live { // the pull may have changed what the node calls their images
		if other.container != nil && other.Status.ContainerStatuses[0].String() != new(other.container.status()).String() {
			p.report(other)
		}
	}
	p.collectImages()
}

func (p *pods) report(about *pod) {
	about.Status.ObservedGeneration = about.Generation
	if about.container != nil {
		p.audit.mayReport(about.container)
		about.Status.Phase = corev1.PodRunning
		about.Status.ContainerStatuses = []corev1.ContainerStatus{about.container.status()}
	}
	require.NoError(p.t, p.Status().Update(p.t.Context(), about.Pod))
}

func (p *pods) remove(gone *pod) {
	p.t.Logf("%s is deleted", gone.Name)
	require.NoError(p.t, p.Delete(p.t.Context(), gone.Pod, client.GracePeriodSeconds(0)))
	p.live = slices.DeleteFunc(p.live, func(other *pod) bool { return other == gone })
	p.collectImages()
}

// collectImages has nodes forget an image no later than the cluster does. A twin that only a node
// remembers cannot be told from a digest that a tag has left, which docs/retention.md gives as a limit.
func (p *pods) collectImages() {
	if !p.retaining {
		return
	}
	var containers []*container
	for _, each := range p.live {
		if each.container != nil {
			containers = append(containers, each.container)
		}
	}
	for _, each := range p.nodes {
		each.collect(containers)
	}
}

// onSome does something to one of the pods, if there is one.
func (p *pods) onSome(do func(*pod)) {
	if len(p.live) > 0 {
		do(pick(p.random, p.live))
	}
}
