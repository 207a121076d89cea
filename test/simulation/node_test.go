package simulation

import (
	"crypto/rand"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/imagevault/imagevault/internal/imageref"
)

// node names images as containerd does: all names that share a config are one image.
type node struct {
	name   string
	images map[string]*nodeImage // by config
}

type nodeImage struct {
	config        string
	tags, digests sets.Set[string]
}

// container is what a pod's only container really runs.
type container struct {
	id    string
	image *nodeImage
	// reference is the pod's image when the container was made, which an update of the pod leaves alone.
	reference imageref.Ref
	// reported is the imageID that it had at first.
	reported imageref.Ref
}

// start pulls an image, whose config and digest the registry has given, and makes a container.
func (n *node) start(ref, pulled imageref.Ref, config string) *container {
	if n.images[config] == nil {
		n.images[config] = &nodeImage{config: config, tags: sets.New[string](), digests: sets.New[string]()}
	}
	image := n.images[config]
	image.digests.Insert(pulled.String())
	if ref.Digest == "" {
		for _, other := range n.images {
			other.tags.Delete(ref.String())
		}
		image.tags.Insert(ref.String())
	}
	c := &container{id: "containerd://" + rand.Text(), image: image, reference: ref}
	c.reported, _ = imageref.Parse(c.status().ImageID) // it is made of parsed references
	return c
}

// collect removes the images that no container uses.
func (n *node) collect(containers []*container) {
	maps.DeleteFunc(n.images, func(_ string, image *nodeImage) bool {
		return !slices.ContainsFunc(containers, func(c *container) bool { return c.image == image })
	})
}

func (c *container) status() corev1.ContainerStatus {
	return corev1.ContainerStatus{
		Name: containerName, ContainerID: c.id, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
		Image: append(sets.List(c.image.tags), c.image.config)[0], ImageID: sets.List(c.image.digests)[0],
	}
}
