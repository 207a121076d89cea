package exporter

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/wire"
)

func (v *volumes) pointAt(claim string) {
	v.editStore(func(spec *v1alpha1.ImageStoreSpec) { spec.Volume.ClaimName = claim })
}

func TestMoveToAReplicaKeepsOnlyWhatItHasGreen(t *testing.T) {
	v := newVolumes(t)
	early := v.backUp("early:v1")
	snapshot := v.snapshot("nightly", early)
	replica := v.awaitCaughtUp(v.addReplica("second", "default"), "CaughtUp")
	v.withheld = []string{"replicate"}
	late := v.backUp("late:v1")
	lateSnapshot := v.snapshot("late", late)
	v.loseUpstream()

	v.pointAt("second")
	late = v.awaitPhase(late, v1alpha1.PhaseFailed)
	assert.Contains(t, kube.Ready(late.Status.Conditions).Message, "previous location, PersistentVolumeClaim first")
	v.awaitExport(lateSnapshot, "StoreReplaced")

	moved := kubetest.Await(t, v, early, func(image *v1alpha1.ClusterImage) bool { return image.Status.StoreID == replica.Status.ID })
	assert.Equal(t, early.Status.Conditions, moved.Status.Conditions)
	assert.Equal(t, early.Status.ExportedAt, moved.Status.ExportedAt, "no Job exported it again")
	snapshot = kubetest.Await(t, v, snapshot, func(export *v1alpha1.ClusterImageExport) bool {
		return export.Status.Snapshot.StoreID == replica.Status.ID
	})
	assert.Equal(t, v1alpha1.PhaseExported, snapshot.Status.Phase)
	store := runUntil(v, v.store, func(store *v1alpha1.ImageStore) bool {
		return meta.IsStatusConditionTrue(store.Status.Conditions, v1alpha1.ConditionVerified)
	})
	assert.EqualValues(t, 1, store.Status.Verify.Last.Hashed)
	assert.False(t, store.Refilling())
	assert.True(t, imagestate.Exported(early, store), "admission need not wait for the status of each image")
	v.awaitCaughtUp(replica, "SameStore")

	// The copied hold is this cluster's own, so retention releases it in the new location.
	require.NoError(t, v.Delete(t.Context(), replica))
	v.editStore(func(spec *v1alpha1.ImageStoreSpec) {
		spec.Retention = &v1alpha1.Retention{UnusedFor: metav1.Duration{Duration: time.Hour}}
	})
	kubetest.EditStatus(t, v, early, func(image *v1alpha1.ClusterImage) { imagestate.Unused(image, time.Hour, time.Hour, time.Now()) })
	runUntil(v, v.store, func(store *v1alpha1.ImageStore) bool {
		return meta.IsStatusConditionTrue(store.Status.Conditions, v1alpha1.ConditionPruned)
	})
	assert.False(t, v.has("second", early))
	assert.True(t, v.has("first", early))
}

func TestAVerificationOfThePreviousLocationDoesNotCountForTheNewOne(t *testing.T) {
	f := newReadyFixture(t, nil)
	image := f.addExported("registry.test/app:1")
	f.requestRound("now")
	previous := f.nextJob(wire.CheckContent)
	previous.run(ourContainer(corev1.ContainerState{Running: &corev1.ContainerStateRunning{}})) // or else new settings would stop it
	f.editStore(func(spec *v1alpha1.ImageStoreSpec) { spec.S3.Bucket = "second" })
	probe := f.nextJob(wire.Probe)

	// The next manager sees both Jobs end in one reconcile.
	f.stop()
	replica := &v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: "second"}, Spec: *f.store.Spec.DeepCopy()}
	replica.Spec.ReplicaOf, replica.Spec.S3.Bucket, replica.Spec.Suspend = f.store.Name, "second", true
	f.Add(t, replica)
	kubetest.EditStatus(t, f, replica, func(replica *v1alpha1.ImageStore) {
		replica.Status.ID = "second-store"
		replica.Status.Replication = v1alpha1.ReplicationStatus{
			Source: f.store.Name, SourceID: previous.order.StoreID, LastSyncTime: &metav1.Time{Time: time.Now().Add(time.Second)},
		}
	})
	reported := func(report wire.Report) corev1.PodStatus {
		message, err := report.Encode()
		require.NoError(t, err)
		return ourContainer(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: string(message)}})
	}
	probe.run(reported(wire.Report{StoreID: "second-store"}))
	kubetest.EditStatus(t, f, &corev1.Pod{ObjectMeta: f.named(previous.Name)}, func(pod *corev1.Pod) {
		pod.Status = reported(wire.Report{StoreID: previous.order.StoreID, Verification: &work.Verification{Verdicts: "s", HashedBytes: 42}})
	})
	f.start()
	previous.awaitRemoval()

	moved := kubetest.Await(t, f, image, func(image *v1alpha1.ClusterImage) bool { return image.Status.StoreID == "second-store" })
	require.Equal(t, v1alpha1.PhaseExported, moved.Status.Phase)
	require.Nil(t, moved.Status.VerifiedAt)
	assert.Equal(t, "second-store", f.nextJob(wire.CheckContent).order.StoreID)
}

func TestRepointedStoreNamesWhereItsImagesStayedAndCanFetchThem(t *testing.T) {
	v := newVolumes(t)
	image := v.backUp("app:v1")
	v.loseUpstream()
	v.pointAt("second")
	image = v.awaitPhase(image, v1alpha1.PhaseFailed)
	assert.Equal(t, "PersistentVolumeClaim first", image.Status.PreviousLocation)
	assert.Contains(t, kube.Ready(image.Status.Conditions).Message, "previous location, PersistentVolumeClaim first")

	v.addReplica("first", "")
	v.editStore(func(spec *v1alpha1.ImageStoreSpec) { spec.ReplicaOf = "first" })
	assert.Empty(t, v.awaitPhase(image, v1alpha1.PhaseExported).Status.PreviousLocation)
	assert.True(t, v.has("second", image))
}

func TestEmptiedStoreNamesNoPreviousLocation(t *testing.T) {
	v := newVolumes(t)
	image := v.backUp("app:v1")
	v.loseUpstream()
	require.NoError(t, os.RemoveAll(filepath.Join(v.root, "first")))
	v.request(v.store, v1alpha1.AnnotationRequestedAt)
	assert.NotContains(t, kube.Ready(v.awaitPhase(image, v1alpha1.PhaseFailed).Status.Conditions).Message, "previous location")
}

func TestDamageIsRepairedFromTheReplicaThatHasTheImage(t *testing.T) {
	v := newVolumes(t)
	image, onlyInSnapshot := v.backUp("app:v1"), v.backUp("old:v1")
	v.snapshot("nightly", onlyInSnapshot)
	require.NoError(t, v.Delete(t.Context(), onlyInSnapshot))
	v.awaitCaughtUp(v.addReplica("second", "default"), "CaughtUp")
	v.awaitCaughtUp(v.addReplica("third", "default"), "CaughtUp")
	v.loseUpstream()
	v.spoil("second", image)
	intact := []func() bool{v.spoil("first", image), v.spoil("first", onlyInSnapshot)}

	v.request(v.store, v1alpha1.AnnotationVerifyRequestedAt)
	v.awaitPhase(image, v1alpha1.PhaseFailed)
	store := runUntil(v, v.store, func(store *v1alpha1.ImageStore) bool { return store.Status.Repair != nil && intact[0]() && intact[1]() })
	assert.EqualValues(t, 2, store.Status.Verify.Last.Damaged)
	repaired := v.awaitPhase(image, v1alpha1.PhaseExported)
	assert.Equal(t, image.Status.Digest, repaired.Status.Digest)
	assert.Empty(t, repaired.Status.Damage)
}

func TestReplicaIsVerifiedAndRepairedFromItsSource(t *testing.T) {
	v := newVolumes(t)
	image := v.backUp("app:v1")
	replica := v.awaitCaughtUp(v.addReplica("second", "default"), "CaughtUp")
	intact := v.spoil("second", image)

	v.request(replica, v1alpha1.AnnotationVerifyRequestedAt)
	v.awaitCaughtUp(replica, "Damaged")
	replica = v.awaitCaughtUp(replica, "CaughtUp")
	assert.True(t, intact())
	require.Len(t, replica.Status.Verify.Last.Findings, 1)
	assert.Equal(t, "StoreDamaged", replica.Status.Verify.Last.Findings[0].Reason)
}

func TestAnEmptiedStoreGetsFromItsReplicaWhatTheRegistryHasLost(t *testing.T) {
	v := newVolumes(t)
	image := v.backUp("app:v1")
	v.awaitCaughtUp(v.addReplica("second", "default"), "CaughtUp")
	v.loseUpstream()
	require.NoError(t, os.RemoveAll(filepath.Join(v.root, "first")))
	require.NoError(t, os.Mkdir(filepath.Join(v.root, "first"), 0o700))
	v.request(v.store, v1alpha1.AnnotationRequestedAt)

	runUntil(v, image, func(now *v1alpha1.ClusterImage) bool {
		return now.Status.Phase == v1alpha1.PhaseExported && now.Status.StoreID != image.Status.StoreID
	})
	found, err := v.find("first", image)
	require.NoError(t, err)
	assert.Equal(t, image.Status.Digest, found.Root.Digest.String())
}
