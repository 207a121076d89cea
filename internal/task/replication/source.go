package replication

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/storestate"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

// source is what the cluster knows of a replica's source. Its objects belong to the cache.
type source struct {
	*jobs.Peer
	images  []v1alpha1.ClusterImage
	exports []v1alpha1.ClusterImageExport
	// settings is a hash of all that a pass depends on.
	settings string
}

// sourceOf returns either a replica's source, or why it cannot be copied.
func sourceOf(ctx context.Context, s *task.Store) (*source, *work.Fault, error) {
	stores, err := listStores(ctx, s.Cluster)
	if err != nil {
		return nil, nil, err
	}
	from, refusal := findSource(s.ImageStore, stores)
	if refusal != nil {
		return nil, refusal, nil
	}
	src := &source{}
	if src.Peer, err = s.Cluster.Peer(ctx, from); err != nil {
		return nil, nil, err
	}
	if src.Access.Fault != nil || from.Status.ID == "" {
		return nil, notReady(from), nil
	}
	src.settings = kube.Hash(s.Access.Fingerprint, s.Status.ID, src.Access.Fingerprint, from.Status.ID, fmt.Sprint(s.Spec.Retention))
	if src.images, err = s.Cluster.Images(ctx, task.AllImages, from.Name); err != nil {
		return nil, nil, err
	}
	src.exports, err = exportsTo(ctx, s.Cluster, from.Name)
	return src, nil, err
}

func listStores(ctx context.Context, cluster *task.Cluster) ([]v1alpha1.ImageStore, error) {
	var list v1alpha1.ImageStoreList
	err := cluster.Client.List(ctx, &list, client.UnsafeDisableDeepCopy)
	return list.Items, err
}

func exportsTo(ctx context.Context, cluster *task.Cluster, store string) ([]v1alpha1.ClusterImageExport, error) {
	var list v1alpha1.ClusterImageExportList
	err := cluster.Client.List(ctx, &list, client.UnsafeDisableDeepCopy)
	return slices.DeleteFunc(list.Items, func(export v1alpha1.ClusterImageExport) bool {
		return export.Spec.Store != store || export.Status.Snapshot == nil
	}), err
}

// findSource follows replicaOf from store to store, and refuses a chain that leads back to the replica's name or location.
func findSource(replica *v1alpha1.ImageStore, stores []v1alpha1.ImageStore) (direct *v1alpha1.ImageStore, _ *work.Fault) {
	chain := []string{replica.Name}
	for name := replica.Spec.ReplicaOf; name != "" && !slices.Contains(chain[1:], name); {
		chain = append(chain, name)
		if name == replica.Name {
			return nil, &work.Fault{Reason: "Cycle", Message: fmt.Sprintf("spec.replicaOf leads in a circle: %s. Remove it from one of these stores.", strings.Join(chain, ", "))}
		}
		i := slices.IndexFunc(stores, func(store v1alpha1.ImageStore) bool { return store.Name == name })
		if i < 0 {
			break
		}
		next := &stores[i]
		if sameStore(replica, next) {
			return nil, &work.Fault{Reason: "SameStore", Message: fmt.Sprintf(
				"ImageStore %s is the same bucket and prefix, or claim, as this one. Point this one elsewhere, or delete it if you have moved %[1]s here.", name)}
		}
		if direct == nil {
			direct = next
		}
		name = next.Spec.ReplicaOf
	}
	if direct == nil {
		return nil, &work.Fault{Reason: "SourceNotFound", Message: fmt.Sprintf("ImageStore %s does not exist. Create it, or correct spec.replicaOf.", replica.Spec.ReplicaOf)}
	}
	return direct, nil
}

// sameStore compares identities too, since one location can be spelled in several ways.
func sameStore(a, b *v1alpha1.ImageStore) bool {
	return storestate.Location(a) == storestate.Location(b) || a.Status.ID != "" && a.Status.ID == b.Status.ID
}

func notReady(from *v1alpha1.ImageStore) *work.Fault {
	return &work.Fault{Reason: "SourceNotReady", Message: fmt.Sprintf("ImageStore %s is not ready (%s). See: kubectl get imagestore %[1]s",
		from.Name, kube.Ready(from.Status.Conditions).Reason)}
}

// firstChangeSince returns when this cluster first added something to the source at or after a time, or zero if it has not.
func (src *source) firstChangeSince(since time.Time) (first time.Time) {
	note := func(at *metav1.Time) {
		if at != nil && !at.Time.Before(since) && (first.IsZero() || at.Time.Before(first)) {
			first = at.Time
		}
	}
	for i := range src.images {
		note(src.images[i].Status.ExportedAt)
	}
	for i := range src.exports {
		note(src.exports[i].Status.CompletionTime)
	}
	note(src.Status.Replication.LastCopyTime)
	return first
}
