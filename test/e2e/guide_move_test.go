//go:build e2e

package e2e

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

func TestGuideMove(t *testing.T) {
	cluster.NewVolume(t)
	cluster.InstallOnVolume(t, "policy.mode=Enforce")
	u, bucket := newUser(t), cluster.NewBucket(t)
	g := openGuide(t, "move-a-store.md", "my-images", bucket, "https://s3.example.com", cluster.S3Endpoint, "12h", "2m",
		"MY_KEY", cluster.Login, "MY_SECRET", cluster.Password, "NEXT_KEY", cluster.Login, "NEXT_SECRET", cluster.Password)
	lost, digest := u.pushRunnable("lost")
	admit := func(ctx context.Context) error { return u.Create(ctx, u.newIdlePod(lost), client.DryRunAll) }
	kubetest.Eventually(t, "the policy denies an image without a backup", func() bool { return admit(t.Context()) != nil })
	// The manager would find its own image and the pause image later, perhaps between catching up and switching.
	kubetest.Eventually(t, "the images are backed up", func() bool {
		return u.Create(t.Context(), u.newIdlePod(lost, cluster.Image, cluster.PauseImage)) == nil
	})
	snapshot := &v1alpha1.ClusterImageExport{
		ObjectMeta: metav1.ObjectMeta{Name: "before"},
		Spec:       v1alpha1.ClusterImageExportSpec{Namespaces: []v1alpha1.NamespaceName{v1alpha1.NamespaceName(u.namespace)}},
	}
	u.add(snapshot)
	kubetest.Await(t, u, snapshot, func(export *v1alpha1.ClusterImageExport) bool { return export.Status.Phase == v1alpha1.PhaseExported })
	cluster.Crane(t, "delete", atDigest(lost, digest))

	// From version 0, a watch begins with the objects that exist.
	watch, err := u.Watch(t.Context(), &v1alpha1.ClusterImageList{}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var observers sync.WaitGroup
	exportedTo := map[string]string{}
	observers.Go(func() {
		for event := range watch.ResultChan() {
			image, ok := event.Object.(*v1alpha1.ClusterImage)
			switch {
			case !ok:
				assert.Error(t, ctx.Err(), "the watch broke: %v", event.Object)
			case image.Status.Phase == v1alpha1.PhaseExported:
				exportedTo[image.Spec.Image] = image.Status.StoreID
			default:
				assert.NotContains(t, exportedTo, image.Spec.Image, "it left Exported: %v", image.Status.Conditions)
			}
		}
	})
	observers.Go(func() {
		wait.Until(func() { assert.NoError(t, admit(t.Context())) }, 100*time.Millisecond, ctx.Done())
	})
	endObservers := func() {
		stop()
		watch.Stop()
		observers.Wait()
	}
	defer endObservers()

	g.run("Add a replica")
	assert.Regexp(t, `REPLICATION.*\n.* CaughtUp `, cluster.Kubectl(t, "get", "imagestore/new", "-o", "wide"))
	g.run("Switch")
	g.run("Retire the old store")
	g.run("Rotate the store's keys")
	endObservers()

	store := u.awaitStoreReady()
	assert.Equal(t, "store-keys-2", store.Spec.S3.SecretName)
	assert.Equal(t, store.Status.ID, exportedTo[lost], "the watch saw the image arrive in the new store")
	assert.NotNil(t, u.awaitExported(lost).Status.VerifiedAt)
	require.NoError(t, u.Get(t.Context(), client.ObjectKeyFromObject(snapshot), snapshot))
	assert.Equal(t, v1alpha1.PhaseExported, snapshot.Status.Phase)
	requireServed(t, lab.ServeBucket(t, cluster.S3Endpoint, bucket, ""), map[string]string{lost: digest})
}
