package coverage

import (
	"context"
	"time"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/inventory"
)

// Details adds to Coverage what `describe` and the HTML report show: each image with its workloads, and when the
// stores were last verified, replicated and given a snapshot.
type Details struct {
	*Coverage
	ReadAt time.Time
	// Namespace is empty if the whole cluster was read. Only then does Images have those that nothing uses.
	Namespace string
	Images    []Image
	Stores    []Store
	Snapshots Snapshots

	// parser knows the references that rescue writes.
	parser inventory.Parser
}

// ReadDetails is like Read, but keeps an entry in memory for each image of each workload.
func ReadDetails(ctx context.Context, c client.Reader, namespace string, clock clock.Clock) (*Details, error) {
	uses := &useIndex{found: map[useKey]*useCount{}}
	coverage, cluster, err := read(ctx, c, namespace, clock, uses)
	if err != nil {
		return nil, err
	}
	details := &Details{Coverage: coverage, ReadAt: clock.Now(), Namespace: namespace, Stores: storesOf(cluster), parser: cluster.Parser}
	details.Images = imagesOf(cluster, details, uses.byImage())
	details.Snapshots = readSnapshots(ctx, c, cluster, namespace)
	return details, nil
}
