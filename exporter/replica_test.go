package exporter

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/store/snapshots"
)

func TestReplicaFollowsItsSourceAndOutlivesIt(t *testing.T) {
	v := newVolumes(t)
	first := v.backUp("first:v1")
	replica := v.addReplica("second", "default")
	synced := v.awaitCaughtUp(replica, "CaughtUp").Status.Replication.LastSyncTime
	assert.True(t, v.has("second", first))
	assert.True(t, first.Status.ExportedAt.Before(synced))
	families, err := v.metrics.Gather()
	require.NoError(t, err)
	var lag float64
	for _, family := range families {
		if family.GetName() == "imagevault_replica_lag_seconds" {
			lag = family.Metric[0].Gauge.GetValue()
		}
	}
	assert.Positive(t, lag)
	assert.LessOrEqual(t, lag, time.Since(synced.Time).Seconds())

	v.withheld = []string{"replicate"}
	v.snapshot("nightly", first)
	assert.Equal(t, synced, v.awaitCaughtUp(replica, "Behind").Status.Replication.LastSyncTime)
	second := v.backUp("second:v1")
	v.withheld = nil
	synced = v.awaitCaughtUp(replica, "CaughtUp").Status.Replication.LastSyncTime
	assert.True(t, v.has("second", second))
	listed, err := snapshots.List(t.Context(), v.open("second"))
	require.NoError(t, err)
	assert.Len(t, listed, 1)

	require.NoError(t, os.RemoveAll(filepath.Join(v.root, "first")))
	v.request(replica, v1alpha1.AnnotationRequestedAt) // in place of the wait for a periodic pass
	replica = v.awaitCaughtUp(replica, "SourceUnreadable")
	assert.Contains(t, meta.FindStatusCondition(replica.Status.Conditions, v1alpha1.ConditionCaughtUp).Message, "emptied or replaced")
	assert.True(t, replica.Ready(), "the source's trouble is not the replica's")
	assert.Equal(t, synced, replica.Status.Replication.LastSyncTime)
	assert.True(t, v.has("second", first))
}

func TestReplicaIsNotCaughtUpWithoutADamagedImage(t *testing.T) {
	v := newVolumes(t)
	good, bad := v.backUp("good:v1"), v.backUp("bad:v1")
	require.NoError(t, os.Remove(v.layerFile("first", bad)))
	replica := v.awaitCaughtUp(v.addReplica("second", "default"), "Incomplete")
	assert.Contains(t, meta.FindStatusCondition(replica.Status.Conditions, v1alpha1.ConditionCaughtUp).Message, bad.Spec.Image)
	assert.Nil(t, replica.Status.Replication.LastSyncTime)
	assert.True(t, v.has("second", good))
}

func TestReplicaPrunesWhatItsRetentionReleases(t *testing.T) {
	v := newVolumes(t)
	released, lost := v.backUp("released:v1"), v.backUp("lost:v1")
	v.backUp("a:v1")
	v.backUp("b:v1")
	replica := v.awaitCaughtUp(v.addReplica("second", "default"), "CaughtUp")
	layer := v.layerFile("second", released)
	holds, err := v.open("first").Holds(t.Context())
	require.NoError(t, err)
	require.NoError(t, v.open("first").Release(t.Context(), holds[2:]...))
	require.NoError(t, v.Delete(t.Context(), released))

	kubetest.Edit(t, v, replica, func(replica *v1alpha1.ImageStore) {
		replica.Spec.Retention = &v1alpha1.Retention{UnusedFor: metav1.Duration{Duration: 5 * time.Second}}
	})
	runUntil(v, replica, func(replica *v1alpha1.ImageStore) bool {
		return meta.IsStatusConditionTrue(replica.Status.Conditions, v1alpha1.ConditionPruned)
	})
	assert.NoFileExists(t, layer)
	assert.True(t, v.has("second", lost), "its ClusterImage says that the source should have it")
}

func TestReplicaRefusesCycles(t *testing.T) {
	v := newVolumes(t)
	itself := &v1alpha1.ImageStore{
		ObjectMeta: metav1.ObjectMeta{Name: "loop"},
		Spec:       v1alpha1.ImageStoreSpec{Volume: &v1alpha1.VolumeStore{ClaimName: "second"}, ReplicaOf: "loop"},
	}
	require.ErrorContains(t, v.Create(t.Context(), itself), "cannot be a replica of itself")
	v.awaitCaughtUp(v.addReplica("first", "default"), "SameStore")

	third := v.awaitCaughtUp(v.addReplica("third", "second"), "SourceNotFound")
	second := v.addReplica("second", "default")
	image := v.backUp("app:v1")
	runUntil(v, third, func(third *v1alpha1.ImageStore) bool { return third.Ready() && v.has("third", image) })

	v.editStore(func(spec *v1alpha1.ImageStoreSpec) { spec.ReplicaOf = "third" })
	for _, each := range []*v1alpha1.ImageStore{v.store, second, third} {
		v.awaitCaughtUp(each, "Cycle")
	}
}
