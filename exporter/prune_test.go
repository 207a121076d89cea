package exporter

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/wire"
)

func TestRetentionFreesAFullStore(t *testing.T) {
	f := newReadyFixture(t, retainForAnHour)
	old := f.addExported("a.test/app:1")
	f.addImage("a.test/app:2")
	f.nextJob(wire.Export).answer(wire.Report{Fault: &work.Fault{Reason: "StoreFull", Message: "full"}})
	f.awaitStore("StoreFull")
	f.expire(old, time.Now())

	release := f.nextJob(wire.Release)
	require.Equal(t, []string{"a.test/app:1"}, release.references(), "a new tag that waits for room does not hold it up")
	require.True(t, release.order.Full)
	release.finish(wire.Report{})
	f.nextJob(wire.Prune).finish(wire.Report{FreedBytes: 2048})
	f.passProbe(storeID)
	require.Equal(t, []string{"a.test/app:2"}, f.nextJob(wire.Export).references())
}

func TestPruneGivesItsSlotToAnAwaitedImage(t *testing.T) {
	f := newReadyFixture(t, func(spec *v1alpha1.ImageStoreSpec) {
		retainForAnHour(spec)
		spec.MaxConcurrentJobs = 1
	})
	f.expire(f.addExported("a.test/old:1"), time.Now())
	f.nextJob(wire.Release).finish(wire.Report{})
	prune := f.nextJob(wire.Prune)

	kubetest.EditStatus(t, f, f.addImage("a.test/new:1"), func(image *v1alpha1.ClusterImage) {
		image.Status.AwaitedAt = new(metav1.Now())
	})
	prune.awaitRemoval()
	f.nextJob(wire.Export).succeed()
	f.nextJob(wire.Prune)
}
