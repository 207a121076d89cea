package exporter

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/wire"
)

// install plays the chart, without whose webhook no finalizer is added.
func (f *fixture) install() {
	configuration := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: kube.Name}}
	f.Add(f.t, configuration)
	f.t.Cleanup(func() { assert.NoError(f.t, f.Delete(context.Background(), configuration)) })
}

func (f *fixture) deleteStoreWithItsData() {
	f.install()
	f.editStore(func(spec *v1alpha1.ImageStoreSpec) { spec.DeletionPolicy = v1alpha1.DeletionDelete })
	kubetest.Await(f.t, f, f.store, func(store *v1alpha1.ImageStore) bool { return len(store.Finalizers) > 0 })
	require.NoError(f.t, f.Delete(f.t.Context(), f.store))
}

func TestDeletionWaitsForUsersThenReleasesAndPrunes(t *testing.T) {
	f := newReadyFixture(t, nil)
	image, policy := f.addExported("a.test/app:1"), &v1alpha1.ImagePolicy{ObjectMeta: metav1.ObjectMeta{Name: "prod"}}
	twin := &v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: "twin"}, Spec: v1alpha1.ImageStoreSpec{S3: f.store.Spec.S3, Suspend: true}}
	f.Add(t, policy, twin)
	kubetest.EditStatus(t, f, twin, func(store *v1alpha1.ImageStore) { store.Status.ID = storeID })
	f.deleteStoreWithItsData()
	require.Contains(t, f.awaitStoreCondition(v1alpha1.ConditionDeleting, "InUse"), "ImagePolicy prod")
	export := f.addExport("audit", v1alpha1.ClusterImageExportSpec{})
	require.NoError(t, f.Delete(t.Context(), policy))
	kubetest.Eventually(t, "the export is named", func() bool {
		return strings.Contains(f.awaitStoreCondition(v1alpha1.ConditionDeleting, "InUse"), "ClusterImageExport audit")
	})
	require.NoError(t, f.Delete(t.Context(), export))
	f.awaitStoreCondition(v1alpha1.ConditionDeleting, "SharedStore")
	require.Empty(t, f.jobs())
	require.NoError(t, f.Delete(t.Context(), twin))

	release := f.nextJob(wire.Release)
	require.True(t, release.order.Everything)
	f.awaitGone(image)
	release.finish(wire.Report{})
	f.nextJob(wire.Prune).finish(wire.Report{})
	f.awaitGone(f.store)
}

func TestFailedDeletionShowsWhyAndRetainEscapes(t *testing.T) {
	f := newReadyFixture(t, nil)
	f.deleteStoreWithItsData()
	f.nextJob(wire.Release).finish(wire.Report{Failure: &work.Fault{Reason: "AccessDenied", Message: "the keys cannot delete"}})
	require.Contains(t, f.awaitStoreCondition(v1alpha1.ConditionDeleting, "AccessDenied"), "the keys cannot delete")
	f.editStore(func(spec *v1alpha1.ImageStoreSpec) { spec.DeletionPolicy = v1alpha1.DeletionRetain })
	f.awaitGone(f.store)
}

func TestStoreThatWasNeverWrittenGoesAtOnce(t *testing.T) {
	f := newFixture(t, nil)
	f.deleteStoreWithItsData()
	f.awaitGone(f.store)
}

func TestNewManagerRepeatsADeletionThatItFindsUnderWay(t *testing.T) {
	f := newReadyFixture(t, nil)
	f.deleteStoreWithItsData()
	f.nextJob(wire.Release).finish(wire.Report{})
	prune := f.nextJob(wire.Prune)
	f.stop()
	f.start()
	prune.finish(wire.Report{})
	f.nextJob(wire.Release).finish(wire.Report{})
	f.nextJob(wire.Prune).finish(wire.Report{})
	f.awaitGone(f.store)
}
