package coverage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/verdict"
	"github.com/imagevault/imagevault/internal/workload"
)

// maxReported keeps an ImageReport well within what the API server stores.
const maxReported = 500

// worstFirst orders the states of an image whose uses differ.
var worstFirst = []v1alpha1.BackupState{v1alpha1.StateFailed, v1alpha1.StatePending, v1alpha1.StateNotCovered, v1alpha1.StateExported}

func compareStates(a, b v1alpha1.ImageState) int {
	return cmp.Or(cmp.Compare(slices.Index(worstFirst, a.State), slices.Index(worstFirst, b.State)), cmp.Compare(a.Image, b.Image), cmp.Compare(a.Message, b.Message))
}

// tenantSurvey adds up one namespace. It looks only at stores that the namespace's own policies name, so that it does not
// show what others have backed up.
type tenantSurvey struct {
	cluster   *inventory.Inventory
	namespace string
	images    map[string]v1alpha1.ImageState
	examined  sets.Set[tenantUse]
}

// tenantUse has all that an image's state depends on, and is the same for most replicas of a workload.
type tenantUse struct {
	image           *inventory.Image
	run             workload.Run
	onNode          digest.Digest
	sideLoaded      bool
	store, platform string
}

// ForTenant returns the content of a namespace's ImageReport. Nodes are those of the inventory.
func ForTenant(cluster *inventory.Inventory, nodes map[string]*inventory.Node, namespace string) (summary v1alpha1.ImageSummary, _ []v1alpha1.ImageState) {
	s := tenantSurvey{cluster, namespace, map[string]v1alpha1.ImageState{}, sets.New[tenantUse]()}
	for _, pod := range cluster.PodsIn(namespace) {
		if !pod.EndedAt.IsZero() {
			continue
		}
		platform := ""
		if node := nodes[pod.Node]; node != nil {
			platform = node.Platform
		}
		for _, image := range pod.Images {
			s.add(image, cluster.StoresFor(pod, image.Ref), platform)
		}
	}
	for _, template := range cluster.TemplatesIn(namespace) {
		for _, image := range template.Images {
			stores := cluster.StoresForTemplate(template, image.Ref)
			// A policy may cover an image's pods without covering its template.
			if _, inPod := s.images[image.Name]; !template.Past && (!inPod || len(stores) > 0) {
				s.add(inventory.ContainerImage{Image: image.Image}, stores, "")
			}
		}
	}
	for _, pending := range cluster.PendingIn(namespace) {
		image := cluster.Parse(pending.Spec.Image)
		if _, inUse := s.images[image.Name]; !inUse {
			state := verdict.Examine(cluster, pending.Spec.Store, namespace, image).ImageState()
			state.Unused = true
			s.images[state.Image] = state
		}
	}
	count := map[v1alpha1.BackupState]*int32{
		v1alpha1.StateExported: &summary.Exported, v1alpha1.StatePending: &summary.Pending,
		v1alpha1.StateFailed: &summary.Failed, v1alpha1.StateNotCovered: &summary.NotCovered,
	}
	images := slices.SortedFunc(maps.Values(s.images), compareStates)
	for _, image := range images {
		if image.Unused {
			summary.Unused++
		} else {
			*count[image.State]++
		}
	}
	return summary, images[:min(len(images), maxReported)]
}

// add takes the platform of the pod's node, or "".
func (s tenantSurvey) add(image inventory.ContainerImage, stores []string, platform string) {
	switch {
	case image.Err != nil:
		s.keepWorst(verdict.Finding{Image: image.Image}.ImageState())
	case len(stores) == 0:
		s.keepWorst(v1alpha1.ImageState{Image: image.Name, State: v1alpha1.StateNotCovered})
	default:
		for _, store := range stores {
			if use := (tenantUse{image.Image, image.Run, image.DigestOnNode(), image.SideLoaded, store, platform}); !s.examined.Has(use) {
				s.examined.Insert(use)
				s.keepWorst(s.stateIn(store, image, platform))
			}
		}
	}
}

func (s tenantSurvey) keepWorst(state v1alpha1.ImageState) {
	if earlier, seen := s.images[state.Image]; !seen || compareStates(state, earlier) < 0 {
		s.images[state.Image] = state
	}
}

func (s tenantSurvey) stateIn(store string, image inventory.ContainerImage, platform string) v1alpha1.ImageState {
	var platforms []string
	if platform != "" {
		platforms = []string{platform}
	}
	state := v1alpha1.ImageState{Image: image.Name, State: v1alpha1.StateFailed}
	switch missing, isMissing := missingFrom(s.cluster, store, image, platforms...); {
	case !isMissing:
		state.State = v1alpha1.StateExported
	case missing.platform != "":
		state.Message = fmt.Sprintf("Pods run it on %s, which its source lacked when the rest was exported.", missing.platform)
	case missing.build != "":
		state.Message = "A node runs a build that it did not pull, and the store has another."
	case missing.running != "":
		state = verdict.Examine(s.cluster, store, s.namespace, s.cluster.Parse(image.Ref.At(missing.running).String())).ImageState()
		state.Image = image.Name
		state.Message = fmt.Sprintf("The tag is stored, but pods run %s: %s", missing.running, state.Message)
	default:
		state = verdict.Examine(s.cluster, store, s.namespace, image.Image).ImageState()
	}
	return state
}
