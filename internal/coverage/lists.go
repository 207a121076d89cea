package coverage

import (
	"cmp"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/bypass"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
)

func unreadyStores(cluster *inventory.Inventory) []UnreadyStore {
	unready := []UnreadyStore{}
	for _, store := range cluster.Stores() {
		if !store.Ready() {
			why := kube.Ready(store.Status.Conditions)
			unready = append(unready, UnreadyStore{store.Name, why.Reason, why.Message})
		}
	}
	slices.SortFunc(unready, func(a, b UnreadyStore) int { return cmp.Compare(a.Store, b.Store) })
	return unready
}

func policyProblems(policies []*v1alpha1.ImagePolicy) []PolicyProblem {
	problems := []PolicyProblem{}
	for _, policy := range policies {
		ready := kube.Ready(policy.Status.Conditions)
		for _, condition := range policy.Status.Conditions {
			repeated := condition.Type != ready.Type && strings.HasSuffix(ready.Message, condition.Message)
			if condition.Status == metav1.ConditionFalse && !repeated {
				problems = append(problems, PolicyProblem{policy.Name, condition.Type, condition.Reason, condition.Message})
			}
		}
	}
	return problems
}

func damagedSnapshots(cluster *inventory.Inventory) []DamagedSnapshot {
	damaged := []DamagedSnapshot{}
	for _, store := range cluster.Stores() {
		for _, finding := range ptr.Deref(store.Status.Verify.Last, v1alpha1.VerifyRound{}).Findings {
			if finding.Reason == v1alpha1.ReasonSnapshotDamaged {
				damaged = append(damaged, DamagedSnapshot{store.Name, finding.Name, finding.Message})
			}
		}
	}
	slices.SortStableFunc(damaged, func(a, b DamagedSnapshot) int { return cmp.Compare(a.Store, b.Store) })
	return damaged
}

// exportedImages returns the exported ClusterImages in order of store, repository and image.
func exportedImages(cluster *inventory.Inventory) (exported []*v1alpha1.ClusterImage) {
	repositories := map[*v1alpha1.ClusterImage]string{}
	for _, clusterImage := range cluster.ClusterImages() {
		if cluster.Exported(clusterImage) {
			exported = append(exported, clusterImage)
			repositories[clusterImage] = cluster.Parse(clusterImage.Spec.Image).Ref.Repository()
		}
	}
	slices.SortFunc(exported, func(a, b *v1alpha1.ClusterImage) int {
		return cmp.Or(cmp.Compare(a.Spec.Store, b.Spec.Store), cmp.Compare(repositories[a], repositories[b]), cmp.Compare(a.Spec.Image, b.Spec.Image))
	})
	return exported
}

func lastCopiesAmong(exported []*v1alpha1.ClusterImage) []LastCopy {
	copies := []LastCopy{}
	for _, clusterImage := range exported {
		if clusterImage.LastCopy() {
			why := meta.FindStatusCondition(clusterImage.Status.Conditions, v1alpha1.ConditionLastCopy)
			copies = append(copies, LastCopy{clusterImage.Spec.Image, clusterImage.Spec.Store, why.Reason, why.Message})
		}
	}
	return copies
}

// sizesOf counts a digest once, however many tags it has.
func sizesOf(cluster *inventory.Inventory, exported []*v1alpha1.ClusterImage) []RepositorySize {
	sizes := []RepositorySize{}
	counted := sets.New[string]()
	for _, clusterImage := range exported {
		store := clusterImage.Spec.Store
		repository := cluster.Parse(clusterImage.Spec.Image).Ref.Repository()
		if n := len(sizes); n == 0 || sizes[n-1].Store != store || sizes[n-1].Repository != repository {
			sizes = append(sizes, RepositorySize{Store: store, Repository: repository})
			counted.Clear()
		}
		if row := &sizes[len(sizes)-1]; !counted.Has(clusterImage.Status.Digest) {
			counted.Insert(clusterImage.Status.Digest)
			row.Images++
			row.Size += clusterImage.Status.Size
		}
	}
	return sizes
}

// openBypasses lists the bypasses of one namespace, or of all if it is "". It includes those that have
// expired, because only a manager ends one.
func openBypasses(configuration *admissionv1.ValidatingWebhookConfiguration, only string, now time.Time) []OpenBypass {
	open := []OpenBypass{}
	all := bypass.All(configuration)
	for _, namespace := range all.Namespaces() {
		if each := all[namespace]; only == "" || only == namespace {
			open = append(open, OpenBypass{Namespace: namespace, Bypass: each, Overdue: !now.Before(each.Expires)})
		}
	}
	return open
}
