package exporter

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/queue"
	"github.com/imagevault/imagevault/test/wire"
)

func TestOnlySlotIsTakenBackForAnotherRegistry(t *testing.T) {
	f := newReadyFixture(t, limit(1))
	slow := f.addImage("slow.test/app:1")
	hog := f.nextJob(wire.Export)
	hog.run(runningSince(time.Now().Add(-queue.Turn)))
	f.addImage("healthy.test/app:1")

	hog.awaitRemoval()
	next := f.nextJob(wire.Export)
	require.Equal(t, []string{"healthy.test/app:1"}, next.references())
	require.Len(t, f.jobs(), 1)
	next.succeed()
	require.Equal(t, hog.references(), f.nextJob(wire.Export).references())
	require.Zero(t, f.awaitImage(slow, imagestate.ReasonExporting).Status.Attempts)
}

func TestJobWhoseImagesAreDeletedIsStopped(t *testing.T) {
	f := newReadyFixture(t, nil)
	unwanted := f.addImage("a.test/app:1")
	stopped := f.nextJob(wire.Export)
	wanted := f.awaitImage(f.addImage("b.test/app:1"), imagestate.ReasonExporting)
	require.NoError(t, f.Delete(t.Context(), unwanted))
	stopped.awaitRemoval()
	require.Equal(t, wanted.Status.Job, f.nextJob(wire.Export).Name)
}

func TestBatchEndsWhereItsOrderIsFull(t *testing.T) {
	f := newReadyFixture(t, func(spec *v1alpha1.ImageStoreSpec) {
		spec.MaxConcurrentJobs = 1
		spec.ImagePullSecrets = []v1alpha1.SecretReference{{Name: "long"}}
	})
	config := fmt.Sprintf(`{"auths":{"registry.test":{"username":"u","password":%q}}}`, strings.Repeat("p", 30<<10))
	f.Add(t, &corev1.Secret{ObjectMeta: f.named("long"), Type: corev1.SecretTypeDockerConfigJson, StringData: map[string]string{corev1.DockerConfigJsonKey: config}})
	f.addBacklog(manyReferences(40)...)
	images := f.nextJob(wire.Export).order.Images
	require.NotEmpty(t, images[0].Credentials)
	require.Greater(t, len(images), queue.SmallBatch)
	require.Less(t, len(images), 40)
}
