package exporter

import (
	"testing"

	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/wire"
)

func TestMetricsFollowExports(t *testing.T) {
	f := newReadyFixture(t, nil)
	image := f.addImage("registry.test/app:1")
	report := wire.Report{StoreID: storeID, MovedBytes: 30, SavedBytes: 12, Answers: []work.Answer{{Digest: someDigest, Size: 42}}}
	f.nextJob(wire.Export).answer(report)
	f.requestAgain(image, "now")
	f.nextJob(wire.Export).answer(report)
	f.addImage("registry.test/absent:1")
	f.nextJob(wire.Export).fail(work.NotFound, "gone")

	kubetest.AwaitMetrics(t, f.metrics,
		`imagevault_images{phase="Exported",store="default"} 1`,
		`imagevault_images{phase="Failed",store="default"} 1`,
		`imagevault_images{phase="Pending",store="default"} 0`,
		`imagevault_exported_image_bytes{store="default"} 42`,
		`imagevault_moved_bytes_total{store="default"} 60`,
		`imagevault_saved_bytes_total{store="default"} 24`,
		`imagevault_time_to_export_seconds_count{store="default"} 1`,
		`imagevault_time_to_export_seconds_bucket{store="default",le="300"} 1`,
		`imagevault_store_condition{condition="Ready",store="default"} 1`)
}
