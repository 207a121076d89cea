package exporter

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/queue"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/wire"
)

func TestAnswersBecomeStatusImageByImage(t *testing.T) {
	f := newReadyFixture(t, limit(1))
	images := f.addBacklog("registry.test/a:1", "registry.test/b:1", "registry.test/c:1")
	f.nextJob(wire.Export).answer(wire.Report{StoreID: storeID, Answers: []work.Answer{
		{Index: 1, Fault: &work.Fault{Reason: "NotFound", Message: "the registry has no such tag"}},
		{Index: 0, Digest: someDigest, Size: 42, Platforms: []string{"linux/arm64"}},
	}})

	exported := f.awaitImage(images[0], imagestate.ReasonExported).Status
	require.Equal(t, []any{v1alpha1.PhaseExported, someDigest, int64(42), []string{"linux/arm64"}},
		[]any{exported.Phase, exported.Digest, exported.Size, exported.Platforms})

	failed := f.awaitImage(images[1], "NotFound").Status
	require.Equal(t, v1alpha1.PhaseFailed, failed.Phase)
	require.Equal(t, "the registry has no such tag.", kube.Ready(failed.Conditions).Message)
	require.EqualValues(t, 1, failed.Attempts)
	require.WithinDuration(t, kube.Ready(failed.Conditions).LastTransitionTime.Add(10*time.Second), failed.NextAttemptAt.Time, time.Minute)

	require.Equal(t, []string{"registry.test/c:1"}, f.nextJob(wire.Export).references(), "an image with no answer stays pending")
	require.Zero(t, f.awaitImage(images[2], imagestate.ReasonExporting).Status.Attempts)
}

func TestRetriesBackOff(t *testing.T) {
	f := newReadyFixture(t, nil)
	image := f.addImage("registry.test/app:1")
	f.nextJob(wire.Export).fail("Unreachable", "down")
	kubetest.EditStatus(t, f, image, func(image *v1alpha1.ClusterImage) {
		image.Status.NextAttemptAt = &metav1.Time{Time: time.Now().Add(time.Second)}
	})
	f.nextJob(wire.Export).fail("NotFound", "gone")
	require.EqualValues(t, 2, f.awaitImage(image, "NotFound").Status.Attempts)
}

func TestRequestExportsAgainAndAFailureLosesNothing(t *testing.T) {
	f := newReadyFixture(t, nil)
	image := f.addExported("registry.test/app:1")
	f.requestAgain(image, "now")
	again := f.nextJob(wire.Export)
	require.Equal(t, v1alpha1.PhaseExported, f.awaitImage(image, imagestate.ReasonExported).Status.Phase)

	again.fail("Unreachable", "down")
	status := f.awaitImage(image, "RefreshFailed").Status
	require.Equal(t, v1alpha1.PhaseExported, status.Phase)
	require.Equal(t, someDigest, status.Digest)
	require.NotNil(t, status.NextAttemptAt, "the registry may come back")
	require.Empty(t, again.order.Images[0].Digest, "a request follows the tag")

	f.requestAgain(image, "later")
	f.nextJob(wire.Export).answerAll(work.Answer{Fault: &work.Fault{Reason: "NotFound", Message: "gone"}, Absent: true})
	status = f.awaitImage(image, imagestate.ReasonRepairFailed).Status
	require.Equal(t, someDigest, imagestate.Order(&v1alpha1.ClusterImage{Status: status}, imageref.Ref{}, time.Now()).Digest)
	require.Equal(t, v1alpha1.PhaseFailed, status.Phase, "the Job found that the store has lost it")
	require.NotNil(t, status.NextAttemptAt)
}

func TestImageKeptFromTheStoreSaysWhy(t *testing.T) {
	f := newReadyFixture(t, nil)
	image := f.addImage("registry.test/app:1")
	f.nextJob(wire.Export).answerAll(work.Answer{Digest: someDigest, Fault: &work.Fault{Reason: "NotFound", Message: "gone"}})
	status := f.awaitImage(image, "RefreshFailed").Status
	require.Equal(t, v1alpha1.PhaseExported, status.Phase)
	require.Contains(t, kube.Ready(status.Conditions).Message, "gone")
}

func TestJobLimitHoldsAcrossARestart(t *testing.T) {
	f := newReadyFixture(t, limit(2))
	references := manyReferences(2 * queue.SmallBatch)
	f.addBacklog(references...)
	kubetest.Eventually(t, "both slots are taken", func() bool { return len(f.jobs()) == 2 })
	f.nextJob(wire.Export)
	later := []string{"registry.test/later:1", "registry.test/later:2"}
	f.addBacklog(later...) // which restarts the manager
	references = append(references, later...)

	var exported []string
	for len(exported) < len(references) {
		export := f.nextJob(wire.Export)
		require.LessOrEqual(t, len(f.jobs()), 2)
		exported = append(exported, export.references()...)
		export.succeed()
	}
	require.ElementsMatch(t, references, exported, "each image is exported once")
}

func TestJobLeftWithoutItsOrderIsReplaced(t *testing.T) {
	f := newReadyFixture(t, limit(1))
	image := f.addImage("registry.test/app:1")
	halfMade := f.nextJob(wire.Export)
	f.stop()
	require.NoError(t, f.Delete(t.Context(), &corev1.Secret{ObjectMeta: f.named(halfMade.Name)}))
	f.start()

	halfMade.awaitRemoval()
	f.nextJob(wire.Export).succeed()
	f.awaitImage(image, imagestate.ReasonExported)
}

func TestJobsKeepToOneRegistry(t *testing.T) {
	f := newReadyFixture(t, limit(1))
	f.addBacklog("a.test/one:1", "b.test/one:1", "a.test/two:1")
	require.ElementsMatch(t, []string{"a.test/one:1", "a.test/two:1"}, f.nextJob(wire.Export).references())
}

func TestImagesOfADeadJobAreTriedSingly(t *testing.T) {
	f := newReadyFixture(t, limit(1))
	images := f.addBacklog("registry.test/bad:1", "registry.test/good:1")
	killed := corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled"}
	f.nextJob(wire.Export).exit(killed)

	alone := f.nextJob(wire.Export)
	require.Equal(t, []string{"registry.test/bad:1"}, alone.references())
	alone.exit(killed)
	require.EqualValues(t, 1, f.awaitImage(images[0], "OutOfMemory").Status.Attempts)

	f.nextJob(wire.Export).succeed()
	f.awaitImage(images[1], imagestate.ReasonExported)
}

func TestEvictedAndDeletedJobsUseUpNoAttempt(t *testing.T) {
	f := newReadyFixture(t, nil)
	image := f.addImage("registry.test/app:1")
	f.nextJob(wire.Export).exit(corev1.ContainerStateTerminated{ExitCode: 137},
		corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue})
	require.NoError(t, f.Delete(t.Context(), f.nextJob(wire.Export).Job, client.PropagationPolicy(metav1.DeletePropagationBackground)))

	f.nextJob(wire.Export)
	require.Zero(t, f.awaitImage(image, imagestate.ReasonExporting).Status.Attempts)
}

func TestSuspendStartsNoJob(t *testing.T) {
	f := newReadyFixture(t, nil)
	f.editStore(func(spec *v1alpha1.ImageStoreSpec) { spec.Suspend = true })
	f.awaitStore("Probed")
	image := f.addImage("registry.test/app:1")
	f.awaitImage(image, "StoreSuspended")
	f.editStore(limit(4))
	f.awaitStore("Probed") // the store has been looked at since
	require.Empty(t, f.jobs())

	f.editStore(func(spec *v1alpha1.ImageStoreSpec) { spec.Suspend = false })
	f.nextJob(wire.Export).succeed()
	f.awaitImage(image, imagestate.ReasonExported)
}

func TestHandWrittenImagesAreExplained(t *testing.T) {
	f := newReadyFixture(t, nil)
	invalid := &v1alpha1.ClusterImage{ObjectMeta: metav1.ObjectMeta{Name: "invalid"}, Spec: v1alpha1.ClusterImageSpec{Image: "app:"}}
	homeless := &v1alpha1.ClusterImage{ObjectMeta: metav1.ObjectMeta{Name: "homeless"}, Spec: v1alpha1.ClusterImageSpec{Image: "app", Store: "nowhere"}}
	f.Add(t, invalid, homeless)
	require.Equal(t, v1alpha1.PhaseFailed, f.awaitImage(invalid, "InvalidReference").Status.Phase)
	homeless = f.awaitImage(homeless, "StoreNotFound")
	homeless.Spec.Image = "other"
	require.ErrorContains(t, f.Update(t.Context(), homeless), "image is immutable")
}
