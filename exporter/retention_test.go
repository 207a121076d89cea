package exporter

import (
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/wire"
)

func retainForAnHour(spec *v1alpha1.ImageStoreSpec) {
	spec.Retention = &v1alpha1.Retention{UnusedFor: metav1.Duration{Duration: time.Hour}}
}

func (f *fixture) expire(image *v1alpha1.ClusterImage, checkedAt time.Time) {
	kubetest.EditStatus(f.t, f, image, func(image *v1alpha1.ClusterImage) {
		image.Status.Disuse = &v1alpha1.Disuse{Seconds: 3600, CheckedAt: metav1.NewTime(checkedAt), Expired: true}
	})
}

func (f *fixture) awaitStoreCondition(kind, reason string) (message string) {
	f.t.Helper()
	kubetest.Await(f.t, f, f.store, func(store *v1alpha1.ImageStore) bool {
		found := meta.FindStatusCondition(store.Status.Conditions, kind)
		if found != nil {
			message = found.Message
		}
		return found != nil && found.Reason == reason
	})
	return message
}

func (f *fixture) awaitGone(object client.Object) {
	f.t.Helper()
	kubetest.Eventually(f.t, object.GetName()+" is gone", func() bool {
		return apierrors.IsNotFound(f.Get(f.t.Context(), client.ObjectKeyFromObject(object), object.DeepCopyObject().(client.Object)))
	})
}

func (j job) finish(report wire.Report) {
	j.f.t.Helper()
	report.StoreID = j.order.StoreID
	j.answer(report)
}

func TestTagFollowsWhatRunsAndItsFormerDigestGetsARecord(t *testing.T) {
	f, moved := newReadyFixture(t, nil), digest.FromString("moved").String()
	image := f.addExported("registry.test/app:1")
	kubetest.EditStatus(t, f, image, func(image *v1alpha1.ClusterImage) {
		image.Status.Running = &v1alpha1.Running{Digest: moved, Since: metav1.Now()}
	})
	move := f.nextJob(wire.Export)
	require.Equal(t, []wire.Image{{Reference: "registry.test/app:1", Digest: moved, Running: true}}, move.order.Images)
	move.answerAll(work.Answer{Digest: moved})
	require.Equal(t, []string{"registry.test/app@" + someDigest}, f.nextJob(wire.Export).references())
	require.False(t, imagestate.Queued(f.awaitImage(image, imagestate.ReasonExported)))
}

func TestExpiredImageIsReleasedThenPruned(t *testing.T) {
	f := newReadyFixture(t, retainForAnHour)
	old, stale, revived := f.addExported("a.test/old:1"), f.addExported("a.test/stale:1"), f.addExported("a.test/revived:1")
	f.stop()
	f.expire(old, time.Now())
	f.expire(revived, time.Now())
	f.expire(stale, time.Now().Add(-time.Hour))
	f.start()

	release := f.nextJob(wire.Release)
	require.ElementsMatch(t, []string{"a.test/old:1", "a.test/revived:1"}, release.references(), "an old finding is not acted on")
	require.Equal(t, v1alpha1.PhasePending, f.awaitImage(old, "Releasing").Status.Phase)
	kubetest.EditStatus(t, f, revived, func(image *v1alpha1.ClusterImage) { image.Status.Disuse = nil })
	release.finish(wire.Report{})
	f.awaitGone(old)
	again := f.nextJob(wire.Export)
	require.Equal(t, []wire.Image{{Reference: "a.test/revived:1", Digest: someDigest}}, again.order.Images)
	require.Len(t, f.jobs(), 1, "the prune waits for it")
	again.succeed()

	f.nextJob(wire.Prune).finish(wire.Report{FreedBytes: 2048})
	require.Contains(t, f.awaitStoreCondition(v1alpha1.ConditionPruned, "Pruned"), "2.0 KiB")
}

func TestFailedReleaseIsSaidAndCostsNothing(t *testing.T) {
	f := newReadyFixture(t, retainForAnHour)
	image := f.addExported("a.test/old:1")
	f.expire(image, time.Now())
	f.nextJob(wire.Release).finish(wire.Report{Failure: &work.Fault{Reason: "AccessDenied", Message: "the keys cannot delete"}})
	require.Contains(t, f.awaitStoreCondition(v1alpha1.ConditionPruned, "AccessDenied"), "the keys cannot delete")
	f.nextJob(wire.Export).succeed()
	f.awaitImage(image, imagestate.ReasonExported)
	require.True(t, f.awaitStore("Probed").Ready())
}

func TestExpiredImageLeavesTheHoldsThatAnotherWants(t *testing.T) {
	f := newReadyFixture(t, retainForAnHour)
	captured, other := f.addExported("docker.io/library/db:v1"), f.addExported("a.test/other:1")
	kept := &v1alpha1.ClusterImage{ObjectMeta: metav1.ObjectMeta{Name: "kept"}, Spec: v1alpha1.ClusterImageSpec{Image: "db:v1", Keep: true}}
	f.Add(t, kept)
	f.nextJob(wire.Export).succeed()
	itsDigest := f.addExported("docker.io/library/db@" + someDigest)
	f.stop()
	for _, image := range []*v1alpha1.ClusterImage{captured, other, itsDigest} {
		f.expire(image, time.Now())
	}
	f.start()

	require.Equal(t, []string{"a.test/other:1"}, f.nextJob(wire.Release).references())
	f.awaitGone(captured)
}

func TestNoExportRunsBesideTheReleaseOfItsRepository(t *testing.T) {
	f := newReadyFixture(t, retainForAnHour)
	f.expire(f.addExported("a.test/old:1"), time.Now())
	release := f.nextJob(wire.Release)
	f.Add(t, &v1alpha1.ClusterImage{ObjectMeta: metav1.ObjectMeta{Name: "0-kept"}, Spec: v1alpha1.ClusterImageSpec{Image: "a.test/old:1", Keep: true}})
	f.addImage("b.test/other:1")
	export := f.nextJob(wire.Export)
	require.Equal(t, []string{"b.test/other:1"}, export.references())
	export.succeed()
	require.Len(t, f.jobs(), 1)

	release.finish(wire.Report{})
	require.Equal(t, []string{"a.test/old:1"}, f.nextJob(wire.Export).references())
}

func TestFormerDigestInheritsThePullSecrets(t *testing.T) {
	f, moved := newReadyFixture(t, nil), digest.FromString("moved").String()
	f.addPullSecret("login", "private.test", "user")
	image := f.addExported("private.test/app:1")
	kubetest.EditStatus(t, f, image, func(image *v1alpha1.ClusterImage) {
		image.Status.Running = &v1alpha1.Running{Digest: moved, Since: metav1.Now()}
		image.Status.ImagePullSecrets = []v1alpha1.SecretReference{{Namespace: f.namespace, Name: "login"}}
	})
	f.nextJob(wire.Export).answerAll(work.Answer{Digest: moved})
	former := f.nextJob(wire.Export).order.Images[0]
	require.Equal(t, "private.test/app@"+someDigest, former.Reference)
	require.Len(t, former.Credentials, 1)
}

func TestForeignDigestThatAJobFindsDistinctGetsARecord(t *testing.T) {
	f, ran := newReadyFixture(t, nil), digest.FromString("ran").String()
	image := f.addExported("registry.test/prod:1")
	kubetest.EditStatus(t, f, image, func(image *v1alpha1.ClusterImage) {
		seen := imagestate.Observation{Digest: digest.Digest(ran), ReportedAs: "registry.test/dev@" + ran}
		imagestate.Used(image, []imagestate.Use{{Observation: seen}}, time.Now())
	})
	f.nextJob(wire.Export).answerAll(work.Answer{Digest: someDigest, Checked: ran, Distinct: true})
	require.Equal(t, []string{"registry.test/prod@" + ran}, f.nextJob(wire.Export).references())
}
