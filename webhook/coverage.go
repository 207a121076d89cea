package webhook

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// standing is how a reference fares. Where its pods differ, the highest counts.
type standing int

const (
	standingBackedUp standing = iota
	standingNotSelected
	standingMissing
)

// standings are by reference.
type standings map[string]standing

func (s standings) tally() Tally {
	counts := map[standing]int{}
	for _, each := range s {
		counts[each]++
	}
	return Tally{len(s), counts[standingBackedUp], counts[standingMissing], counts[standingNotSelected]}
}

// survey adds up pods one at a time, and keeps none of them.
type survey struct {
	*memory
	manager     *ManagerState
	total       standings
	byNamespace map[string]standings
	// lacks has the namespaces that suffer each.
	lacks map[lack]sets.Set[string]
	// rescued counts pods.
	rescued map[RescuedWorkload]int
}

func newSurvey(m *memory, manager *ManagerState) *survey {
	return &survey{m, manager, standings{}, map[string]standings{}, map[lack]sets.Set[string]{}, map[RescuedWorkload]int{}}
}

func (s *survey) addPod(source *corev1.Pod, p *pod) {
	if !p.endedAt.IsZero() {
		return
	}
	rescued := sets.New[string]()
	for _, each := range p.slots {
		s.addSlot(p, each)
		if each.ticket != "" {
			rescued.Insert(each.original())
		}
	}
	for original := range rescued {
		s.rescued[RescuedWorkload{Namespace: p.Namespace, Workload: workloadOf(source), Image: original}]++
	}
}

func (s *survey) addSlot(p *pod, used slot) {
	name := cmp.Or(used.name, used.written)
	result, lacks := s.standingOf(p, used)
	for _, each := range lacks {
		if s.lacks[each] == nil {
			s.lacks[each] = sets.New[string]()
		}
		s.lacks[each].Insert(p.Namespace)
	}
	if s.byNamespace[p.Namespace] == nil {
		s.byNamespace[p.Namespace] = standings{}
	}
	for _, counted := range []standings{s.total, s.byNamespace[p.Namespace]} {
		counted[name] = max(counted[name], result)
	}
}

// standingOf wants an image in every store that a policy names for it. If none does, any store will do.
func (s *survey) standingOf(p *pod, used slot) (result standing, lacks []lack) {
	if used.err != nil {
		return standingMissing, []lack{{image: used.written}}
	}
	stores := s.storesFor(p, used.ref)
	if len(stores) == 0 {
		for _, store := range s.stores.GetStore().ListKeys() {
			if _, lacking := s.lackIn(store, used); !lacking {
				return standingBackedUp, nil
			}
		}
		return standingNotSelected, []lack{{image: used.name}}
	}
	for _, store := range stores {
		if each, lacking := s.lackIn(store, used); lacking {
			result, lacks = standingMissing, append(lacks, each)
		}
	}
	return result, lacks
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

// coverage has no nil lists, so that none is null in JSON.
func (s *survey) coverage() *Coverage {
	c := &Coverage{Manager: s.manager, Total: s.total.tally(), Namespaces: []NamespaceTally{}, Gaps: []Gap{}, Rescued: []RescuedWorkload{}}
	for _, namespace := range slices.Sorted(maps.Keys(s.byNamespace)) {
		c.Namespaces = append(c.Namespaces, NamespaceTally{namespace, s.byNamespace[namespace].tally()})
	}
	for each, namespaces := range s.lacks {
		c.Gaps = append(c.Gaps, s.explain(each, sets.List(namespaces)))
	}
	slices.SortFunc(c.Gaps, func(a, b Gap) int {
		return cmp.Or(cmp.Compare(a.Image, b.Image), cmp.Compare(a.RunningDigest, b.RunningDigest), cmp.Compare(a.Store, b.Store))
	})
	for rescued, pods := range s.rescued {
		rescued.Pods = pods
		c.Rescued = append(c.Rescued, rescued)
	}
	slices.SortFunc(c.Rescued, func(a, b RescuedWorkload) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Workload, b.Workload), cmp.Compare(a.Image, b.Image))
	})
	exported := s.exportedRecords()
	c.UnreadyStores, c.LastCopies, c.Exported = s.unreadyStores(), lastCopiesAmong(exported), s.sizesOf(exported)
	return c
}
