//go:build bench

package bench

import (
	"fmt"
	"io"
	"log"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/store/storetest"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/wire"
)

// BenchmarkSnapshot takes ninety snapshots of the same images, with the Jobs' code on MinIO. The images share one
// repository, so that their holds come to fill several pages of a listing.
func BenchmarkSnapshot(b *testing.B) {
	const images, snapshots = 25, 90
	bucket := storetest.NewBucket(b, lab.StartMinIO(b))
	order := wire.Order{Task: wire.WriteSnapshot, Store: backend.Location{S3: &bucket.Counted}, StoreID: bucket.ID(), Holder: "prod"}
	for i := range images {
		hold := bucket.AddHold(order.Holder, fmt.Sprint("v", i), bucket.AddImage(fmt.Sprint(i)))
		order.Images = append(order.Images, wire.Image{Reference: hold.Reference.String(), Digest: hold.Digest.String()})
	}
	bucket.Flush()
	var requests, leases [snapshots + 1]float64
	for n := 1; n <= snapshots; n++ {
		order.Snapshot = &wire.Snapshot{Name: fmt.Sprint(n), Holder: fmt.Sprintf("snapshot/prod/%d/uid", n), Parts: 1, Desired: images}
		encoded, err := order.Encode()
		require.NoError(b, err)
		cost := bucket.Measure(func() {
			answer := wire.Run(b.Context(), b, encoded, log.New(io.Discard, "", 0))
			for i := range images {
				require.Equal(b, work.Sound, answer.VerdictOn(i))
			}
		})
		requests[n] = float64(cost.Requests + cost.Pages - cost.Leases)
		leases[n] = float64(cost.Leases)
	}
	report(
		figure{name: "90th snapshot of 25 unchanged images, beside the 2nd", unit: "requests", ours: requests[snapshots], peer: requests[2], atMost: 1},
		figure{name: "their leases, which depend on timing", unit: "requests", ours: leases[snapshots], peer: leases[2]},
	)
}
