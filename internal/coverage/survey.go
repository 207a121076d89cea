package coverage

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/imagevault/imagevault/internal/inventory"
)

// backupState says whether an image is backed up. Where its pods differ, the highest value counts.
type backupState int

const (
	stateBackedUp backupState = iota
	stateNotSelected
	stateMissing
)

// backupStates maps image names to their states.
type backupStates map[string]backupState

func (s backupStates) tally() Tally {
	counts := map[backupState]int{}
	for _, state := range s {
		counts[state]++
	}
	return Tally{Images: len(s), BackedUp: counts[stateBackedUp], Missing: counts[stateMissing], NotSelected: counts[stateNotSelected]}
}

// survey adds up pods one at a time, and keeps none of them.
type survey struct {
	cluster     *inventory.Inventory
	manager     *ManagerState
	nodes       nodePlatforms
	total       backupStates
	byNamespace map[string]backupStates
	// pinnedTags maps each tag that pods have with a digest beside it to one such reference.
	pinnedTags map[string]string
	// missing maps each image without a backup to the namespaces that use it.
	missing map[missingImage]sets.Set[string]
	// rescued counts the pods of each workload and image.
	rescued map[RescuedWorkload]int
	uses    *useIndex
}

func newSurvey(cluster *inventory.Inventory, manager *ManagerState, nodes nodePlatforms, uses *useIndex) *survey {
	return &survey{
		cluster:     cluster,
		manager:     manager,
		nodes:       nodes,
		total:       backupStates{},
		byNamespace: map[string]backupStates{},
		pinnedTags:  map[string]string{},
		uses:        uses,
		missing:     map[missingImage]sets.Set[string]{},
		rescued:     map[RescuedWorkload]int{},
	}
}

func (s *survey) addPod(source *corev1.Pod, pod *inventory.Pod) {
	if !pod.EndedAt.IsZero() {
		return
	}
	rescued, workload := sets.New[string](), workloadOf(source)
	for _, image := range pod.Images {
		state := s.addImage(pod, image)
		s.uses.add(useKey{nameOf(image.Image), pod.Namespace, workload, runningDigest(image)}, state, pod.Name)
		if image.Ticket != "" {
			rescued.Insert(image.Original())
		}
	}
	for original := range rescued {
		s.rescued[RescuedWorkload{Namespace: pod.Namespace, Workload: workload, Image: original}]++
	}
}

// addDenied counts an image of a pod that a workload wants and cannot create.
func (s *survey) addDenied(pod *inventory.Pod, workload string, image *inventory.Image) {
	state := s.addImage(pod, inventory.ContainerImage{Image: image})
	s.uses.add(useKey{image: nameOf(image), namespace: pod.Namespace, workload: workload}, state, "")
}

// nameOf returns the normalised reference or, if there is none, the text as it was written.
func nameOf(image *inventory.Image) string { return cmp.Or(image.Name, image.Written) }

// runningDigest returns the digest that a node runs under a bare tag, or "".
func runningDigest(image inventory.ContainerImage) digest.Digest {
	if image.SideLoaded {
		return image.DigestOnNode()
	}
	return image.Run.Digest
}

func (s *survey) addImage(pod *inventory.Pod, image inventory.ContainerImage) backupState {
	name := nameOf(image.Image)
	state, missing := s.stateOf(image, s.cluster.StoresFor(pod, image.Ref), s.nodes.of(pod)...)
	if image.Ref.Digest != "" && image.Ref.Tag != "" {
		tag := image.Ref
		tag.Digest = ""
		s.pinnedTags[tag.String()] = name
	}
	for _, each := range missing {
		if s.missing[each] == nil {
			s.missing[each] = sets.New[string]()
		}
		s.missing[each].Insert(pod.Namespace)
	}
	if s.byNamespace[pod.Namespace] == nil {
		s.byNamespace[pod.Namespace] = backupStates{}
	}
	for _, states := range []backupStates{s.total, s.byNamespace[pod.Namespace]} {
		states[name] = max(states[name], state)
	}
	return state
}

// countedAs returns the name under which a pod has an image, as it is or pinned to a digest. It is "" if none has.
func (s *survey) countedAs(name string) string {
	if _, found := s.total[name]; found {
		return name
	}
	return s.pinnedTags[name]
}

// stateOf requires the image in every store that a policy names for it. If no policy does, any store is enough.
func (s *survey) stateOf(image inventory.ContainerImage, stores []string, platforms ...string) (state backupState, missing []missingImage) {
	if image.Err != nil {
		return stateMissing, []missingImage{{image: image.Written}}
	}
	if len(stores) == 0 {
		for _, store := range s.cluster.Stores() {
			if _, isMissing := missingFrom(s.cluster, store.Name, image, platforms...); !isMissing {
				return stateBackedUp, nil
			}
		}
		return stateNotSelected, []missingImage{{image: image.Name}}
	}
	for _, store := range stores {
		if each, isMissing := missingFrom(s.cluster, store, image, platforms...); isMissing {
			state = stateMissing
			missing = append(missing, each)
		}
	}
	return state, missing
}

// workloadOf names a pod's controller, and sees through the ReplicaSet of a Deployment.
func workloadOf(source *corev1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(source)
	if owner == nil {
		return "Pod/" + source.Name
	}
	hash := source.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	if name, ok := strings.CutSuffix(owner.Name, "-"+hash); ok && owner.Kind == "ReplicaSet" {
		return "Deployment/" + name
	}
	return owner.Kind + "/" + owner.Name
}

// coverage returns the result. Its lists are never nil, so that none is null in JSON.
func (s *survey) coverage() *Coverage {
	c := &Coverage{Manager: s.manager, Total: s.total.tally(), Namespaces: []NamespaceTally{}, Gaps: []Gap{}, Rescued: []RescuedWorkload{}}
	for _, namespace := range slices.Sorted(maps.Keys(s.byNamespace)) {
		c.Namespaces = append(c.Namespaces, NamespaceTally{namespace, s.byNamespace[namespace].tally()})
	}
	for each, namespaces := range s.missing {
		c.Gaps = append(c.Gaps, s.explain(each, sets.List(namespaces)))
	}
	sortGaps(c.Gaps)
	for rescued, pods := range s.rescued {
		rescued.Pods = pods
		c.Rescued = append(c.Rescued, rescued)
	}
	slices.SortFunc(c.Rescued, func(a, b RescuedWorkload) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Workload, b.Workload), cmp.Compare(a.Image, b.Image))
	})
	exported := exportedImages(s.cluster)
	c.UnreadyStores = unreadyStores(s.cluster)
	c.DamagedSnapshots = damagedSnapshots(s.cluster)
	c.LastCopies = lastCopiesAmong(exported)
	c.Partial = partialAmong(exported)
	c.Exported = sizesOf(s.cluster, exported)
	return c
}
