package coverage

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/paging"
	"github.com/imagevault/imagevault/internal/storestate"
)

// Store is what the status of an ImageStore says about its checks.
type Store struct {
	Name, Location string
	Ready          bool
	// Verification is the last finished round, or nil.
	Verification        *v1alpha1.VerifyRound
	VerificationOverdue bool
	// ReplicaOf names the store that this one is kept up to date with, if any. It has all that the other had at SyncedAt.
	ReplicaOf string
	SyncedAt  time.Time
	CaughtUp  bool
}

func storesOf(cluster *inventory.Inventory) (stores []Store) {
	for _, store := range cluster.Stores() {
		each := Store{
			Name: store.Name, Location: storestate.Location(store), Ready: store.Ready(),
			Verification:        store.Status.Verify.Last,
			VerificationOverdue: cluster.Clock.Since(store.UnverifiedSince()) > store.MaxVerificationAge(),
			ReplicaOf:           store.Spec.ReplicaOf,
		}
		// What was copied from an earlier source says nothing about the present one.
		if source, synced := cluster.Store(each.ReplicaOf), store.Status.Replication; source != nil && synced.SourceID == source.Status.ID {
			each.SyncedAt = timeOf(synced.LastSyncTime)
			each.CaughtUp = meta.IsStatusConditionTrue(store.Status.Conditions, v1alpha1.ConditionCaughtUp)
		}
		stores = append(stores, each)
	}
	slices.SortFunc(stores, func(a, b Store) int { return cmp.Compare(a.Name, b.Name) })
	return stores
}

// Snapshots is what the cluster knows about snapshots. A store may have others, whose objects were deleted.
type Snapshots struct {
	// Last is the newest complete one, or nil.
	Last *Snapshot
	// Problems describe the ExportSchedules that are not ready.
	Problems []string
	// Err is set if ClusterImageExports or ExportSchedules could not be listed, so that a newer one may exist.
	Err error
}

// Snapshot is a snapshot that has every image that it selected.
type Snapshot struct {
	Name, Store string
	CompletedAt time.Time
	// Partial is true if its spec leaves out some namespaces or images of the report.
	Partial bool
	// Gone is true if only a schedule remembers it, so that nothing shows whether the store still has it.
	Gone bool
}

// readSnapshots leaves out the snapshots that do not select the namespace, unless that is "".
func readSnapshots(ctx context.Context, c client.Reader, cluster *inventory.Inventory, namespace string) (found Snapshots) {
	consider := func(spec v1alpha1.ClusterImageExportSpec, snapshot Snapshot) {
		snapshot.Store = spec.Store
		snapshot.Partial = len(spec.Includes)+len(spec.Excludes) > 0 || namespace == "" && len(spec.Namespaces)+len(spec.ExcludedNamespaces) > 0
		if selects(spec, namespace) && (found.Last == nil || snapshot.CompletedAt.After(found.Last.CompletedAt)) {
			found.Last = &snapshot
		}
	}
	exists := map[string]bool{}
	exportsErr := paging.Each(ctx, c, &v1alpha1.ClusterImageExportList{}, func(export *v1alpha1.ClusterImageExport) {
		exists[export.Name] = true
		status, store := export.Status, cluster.Store(export.Spec.Store)
		if status.Phase == v1alpha1.PhaseExported && status.Snapshot != nil && store != nil && status.Snapshot.StoreID == store.Status.ID {
			consider(export.Spec, Snapshot{Name: export.Name, CompletedAt: timeOf(status.CompletionTime)})
		}
	})
	schedulesErr := paging.Each(ctx, c, &v1alpha1.ExportScheduleList{}, func(schedule *v1alpha1.ExportSchedule) {
		status := schedule.Status
		if status.LastSuccessfulTime != nil && !exists[status.LastSnapshot] {
			consider(schedule.Spec.Template, Snapshot{Name: status.LastSnapshot, CompletedAt: timeOf(status.LastSuccessfulTime), Gone: true})
		}
		if selects(schedule.Spec.Template, namespace) && meta.IsStatusConditionFalse(status.Conditions, v1alpha1.ConditionReady) {
			found.Problems = append(found.Problems, "ExportSchedule "+schedule.Name+" is not ready: "+kube.Ready(status.Conditions).Message)
		}
	})
	if meta.IsNoMatchError(schedulesErr) { // Helm does not add CRDs when it upgrades
		schedulesErr = nil
	}
	found.Err = errors.Join(exportsErr, schedulesErr)
	return found
}

func selects(spec v1alpha1.ClusterImageExportSpec, namespace string) bool {
	name := v1alpha1.NamespaceName(namespace)
	return namespace == "" || !slices.Contains(spec.ExcludedNamespaces, name) && (len(spec.Namespaces) == 0 || slices.Contains(spec.Namespaces, name))
}
