package webhook

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/work"
)

func TestOnlyWhatNothingRefersToExpires(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{})
	gone := f.pod("a.test/unused:1", "a.test/template:1", "a.test/by-digest:1", "a.test/kept:1", "a.test/typo:1", "a.test/owed:1")
	f.Add(t, gone, f.pod("a.test/running:1"))
	spared := []string{"a.test/template:1", "a.test/by-digest:1", "a.test/kept:1", "a.test/running:1"}
	for _, image := range append(spared, "a.test/unused:1") {
		f.export(image)
	}
	kubetest.Edit(t, f, f.record("a.test/kept:1"), func(record *v1alpha1.ClusterImage) { record.Spec.Keep = true })
	kubetest.EditStatus(t, f, f.awaitRecord("a.test/typo:1"), func(record *v1alpha1.ClusterImage) { record.Status.Phase = v1alpha1.PhaseFailed })
	labels := map[string]string{"app": "idle"}
	f.Add(t, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "idle"}, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: f.pod("a.test/template:1", "a.test/by-digest@"+someDigest).Spec},
	}})
	require.NoError(t, f.Delete(t.Context(), gone))
	kubetest.Edit(t, f, f.store, func(store *v1alpha1.ImageStore) {
		store.Spec.Retention = &v1alpha1.Retention{UnusedFor: metav1.Duration{Duration: 5 * time.Second}}
	})

	unused := kubetest.Await(t, f, f.record("a.test/unused:1"), func(record *v1alpha1.ClusterImage) bool {
		return record.Status.Disuse != nil && record.Status.Disuse.Expired
	})
	kubetest.Eventually(t, "the typo is forgotten", func() bool {
		return apierrors.IsNotFound(f.Get(t.Context(), client.ObjectKeyFromObject(f.record("a.test/typo:1")), &v1alpha1.ClusterImage{}))
	})
	for _, image := range append(spared, "a.test/owed:1") {
		require.Nil(t, f.awaitRecord(image).Status.Disuse, image)
	}
	f.Add(t, f.pod("a.test/unused:1"))
	kubetest.Await(t, f, unused, func(record *v1alpha1.ClusterImage) bool { return record.Status.Disuse == nil })
}

func TestTimeWithoutAManagerDoesNotCount(t *testing.T) {
	f := newFixture(t)
	f.stop()
	kubetest.Edit(t, f, f.store, func(store *v1alpha1.ImageStore) {
		store.Spec.Retention = &v1alpha1.Retention{UnusedFor: metav1.Duration{Duration: 24 * time.Second}}
	})
	record, longAgo := f.record("a.test/app:1"), metav1.NewTime(time.Now().Add(-1000*time.Hour))
	f.Add(t, record)
	kubetest.EditStatus(t, f, record, func(record *v1alpha1.ClusterImage) {
		record.Status.Digest, record.Status.LastUsedAt, record.Status.Disuse = someDigest, &longAgo, &v1alpha1.Disuse{Seconds: 2, CheckedAt: longAgo}
	})
	f.start()
	disuse := kubetest.Await(t, f, record, func(record *v1alpha1.ClusterImage) bool { return record.Status.Disuse.Seconds > 2 }).Status.Disuse
	require.False(t, disuse.Expired)
}

func TestFailedImageRestsOnlyWhileNoPodHasIt(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{})
	const short, long = "a.test/short:1", "a.test/long:1"
	pod := f.pod(short)
	f.Add(t, pod, f.pod(long))
	for _, image := range []string{long, short} {
		kubetest.EditStatus(t, f, f.awaitRecord(image), func(record *v1alpha1.ClusterImage) {
			record.Status.LastUsedAt, record.Status.Attempts = &metav1.Time{Time: time.Now().Add(-time.Minute)}, 5
			imagestate.Failed(record, work.Fault{Reason: "Unauthorized", Message: "no"}, f.store.Status.ID, time.Now())
		})
	}
	resting := func(record *v1alpha1.ClusterImage) bool { return imagestate.RetriesEnded(record, time.Now()) }
	require.NoError(t, f.Delete(t.Context(), pod))
	kubetest.Await(t, f, f.record(short), resting)
	require.Nil(t, f.awaitRecord(long).Status.Disuse)

	again := f.pod(short)
	f.Add(t, again)
	require.NoError(t, f.Delete(t.Context(), again))
	woken := kubetest.Await(t, f, f.record(short), func(record *v1alpha1.ClusterImage) bool { return !resting(record) })
	require.False(t, imagestate.FailedSinceLastUse(woken, time.Now()), "it is owed an attempt, although that pod is gone too")
}
