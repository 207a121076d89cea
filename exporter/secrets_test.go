package exporter

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/wire"
)

// use plays the pod side: a pod with a pull secret has named the image.
func (f *fixture) use(image *v1alpha1.ClusterImage, secret string, when time.Time) {
	kubetest.EditStatus(f.t, f, image, func(image *v1alpha1.ClusterImage) {
		imagestate.Used(image, []imagestate.Use{{Request: imagestate.Request{Namespace: f.namespace, PullSecrets: []string{secret}}}}, when)
	})
}

func (f *fixture) suspend(suspended bool) {
	f.editStore(func(spec *v1alpha1.ImageStoreSpec) { spec.Suspend = suspended })
	f.awaitStore("Probed")
}

func (j job) logins() map[string][]work.Credential {
	logins := map[string][]work.Credential{}
	for _, image := range j.order.Images {
		logins[image.Reference] = image.Credentials
	}
	return logins
}

func TestLoginOfADeletedSecretServesOneExportOfOneImage(t *testing.T) {
	f := newReadyFixture(t, limit(1))
	f.suspend(true)
	f.addPullSecret("ci", "private.test", "ci")
	ran, other := f.addImage("private.test/ran:1"), f.addImage("private.test/other:1")
	f.use(ran, "ci", time.Now())
	kubetest.AwaitMetrics(t, f.metrics, "imagevault_kept_pull_secrets 1")
	require.NoError(t, f.Delete(t.Context(), &corev1.Secret{ObjectMeta: f.named("ci")}))
	f.use(other, "ci", time.Now())
	f.awaitImage(other, "StoreSuspended")
	f.suspend(false)

	first := f.nextJob(wire.Export)
	require.Equal(t, map[string][]work.Credential{ran.Spec.Image: {{Username: "ci", Password: "p"}}, other.Spec.Image: nil}, first.logins())
	first.succeed()
	kubetest.AwaitMetrics(t, f.metrics, "imagevault_kept_pull_secrets 0")
	f.requestAgain(ran, "now")
	require.Equal(t, map[string][]work.Credential{ran.Spec.Image: nil}, f.nextJob(wire.Export).logins())
}

func TestUnusedFailedImageRestsUntilSomethingWantsIt(t *testing.T) {
	f := newReadyFixture(t, limit(1))
	f.addPullSecret("ci", "private.test", "ci")
	image := f.addImage("private.test/app:1")
	// rest fails the image's Job, and leaves the image unused and overdue.
	rest := func() {
		t.Helper()
		job := f.nextJob(wire.Export)
		require.Equal(t, []string{image.Spec.Image}, job.references())
		kubetest.EditStatus(t, f, image, func(image *v1alpha1.ClusterImage) { image.Status.Attempts = 5 })
		job.fail("Unauthorized", "no")
		kubetest.EditStatus(t, f, image, func(image *v1alpha1.ClusterImage) {
			image.Status.LastUsedAt = &metav1.Time{Time: time.Now().Add(-time.Hour)}
			image.Status.NextAttemptAt = &metav1.Time{Time: time.Now().Add(-time.Minute)}
			imagestate.NoPodLeft(image, time.Now())
		})
		kubetest.AwaitMetrics(t, f.metrics, "imagevault_kept_pull_secrets 0")
	}
	rest()
	f.addExported("other.test/later:1")
	require.Empty(t, f.jobs())

	f.use(image, "ci", time.Now())
	kubetest.AwaitMetrics(t, f.metrics, "imagevault_kept_pull_secrets 1")
	rest()
	f.requestAgain(image, "now")
	rest()
	f.editStore(func(spec *v1alpha1.ImageStoreSpec) { spec.CloudIdentity = true })
	f.nextJob(wire.Export).succeed()
	f.awaitImage(image, imagestate.ReasonExported)
}
