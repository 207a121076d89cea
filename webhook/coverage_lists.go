package webhook

import (
	"cmp"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
)

func (m *memory) unreadyStores() []UnreadyStore {
	unready := []UnreadyStore{}
	for _, name := range slices.Sorted(slices.Values(m.stores.GetStore().ListKeys())) {
		if store := lookup[v1alpha1.ImageStore](m.stores, name); !store.Ready() {
			why := kube.Ready(store.Status.Conditions)
			unready = append(unready, UnreadyStore{name, why.Reason, why.Message})
		}
	}
	return unready
}

// exportedRecords are in order of store, repository and image.
func (m *memory) exportedRecords() (records []*v1alpha1.ClusterImage) {
	repositories := map[*v1alpha1.ClusterImage]string{}
	for _, object := range m.images.GetStore().List() {
		if record := object.(*v1alpha1.ClusterImage); m.exported(record) {
			records, repositories[record] = append(records, record), m.parse(record.Spec.Image).ref.Repository()
		}
	}
	slices.SortFunc(records, func(a, b *v1alpha1.ClusterImage) int {
		return cmp.Or(cmp.Compare(a.Spec.Store, b.Spec.Store), cmp.Compare(repositories[a], repositories[b]), cmp.Compare(a.Spec.Image, b.Spec.Image))
	})
	return records
}

func lastCopiesAmong(exported []*v1alpha1.ClusterImage) []LastCopy {
	copies := []LastCopy{}
	for _, record := range exported {
		if record.LastCopy() {
			why := meta.FindStatusCondition(record.Status.Conditions, v1alpha1.ConditionLastCopy)
			copies = append(copies, LastCopy{record.Spec.Image, record.Spec.Store, why.Reason, why.Message})
		}
	}
	return copies
}

// sizesOf counts a digest once, however many tags it has.
func (m *memory) sizesOf(exported []*v1alpha1.ClusterImage) []RepositorySize {
	sizes, counted := []RepositorySize{}, sets.New[string]()
	for _, record := range exported {
		store, repository := record.Spec.Store, m.parse(record.Spec.Image).ref.Repository()
		if n := len(sizes); n == 0 || sizes[n-1].Store != store || sizes[n-1].Repository != repository {
			sizes = append(sizes, RepositorySize{Store: store, Repository: repository})
			counted.Clear()
		}
		if row := &sizes[len(sizes)-1]; !counted.Has(record.Status.Digest) {
			counted.Insert(record.Status.Digest)
			row.Images, row.Size = row.Images+1, row.Size+record.Status.Size
		}
	}
	return sizes
}

// openBypasses includes those that have expired, since only a manager closes one.
func openBypasses(configuration *admissionv1.ValidatingWebhookConfiguration, only string) []OpenBypass {
	open, all := []OpenBypass{}, bypassesOn(configuration, time.Time{})
	for _, namespace := range all.namespaces() {
		if bypass := all[namespace]; only == "" || only == namespace {
			open = append(open, OpenBypass{namespace, bypass, !time.Now().Before(bypass.Expires)})
		}
	}
	return open
}
