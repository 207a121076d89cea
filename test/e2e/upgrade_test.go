//go:build e2e

package e2e

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/release"
)

// TestUpgradeFromTheLastRelease upgrades in place under Enforce, while pods arrive.
func TestUpgradeFromTheLastRelease(t *testing.T) {
	release.Last(t) // skips before anything is set up
	u, bucket := newUser(t), cluster.NewBucket(t)
	cluster.InstallLastRelease(t, "store.s3.bucket="+bucket, "replicas=2", "serve.enabled=true")
	digests := u.exportBeforeUpgrade()
	cluster.ReconfigureLastRelease(t, "policy.mode=Enforce")
	u.awaitDeniedBy("default")
	u.awaitLeaderRuns(cluster.LastReleaseImage)
	u.awaitAllExported()
	resources, holds := u.customResources(), holdsIn(t, bucket)
	exports := u.watchExports()

	stopPods := u.keepCreatingPods(digests)
	stopPulls := u.keepPulling()
	cluster.UpgradeFromLastRelease(t)
	u.awaitRollout()
	u.awaitLeaderRuns(cluster.Image)
	stopPods()
	u.awaitServeReplaced()
	stopPulls()

	// This also shows that the new leader has gone through its queue.
	fresh, _ := u.pushRunnable("fresh")
	require.True(t, deniedByDefaultPolicy(u.Create(t.Context(), u.newIdlePod(fresh))), "an unexported image is denied")
	u.awaitExported(fresh)
	kubetest.Eventually(t, "the exported image is admitted", func() bool { return u.Create(t.Context(), u.newIdlePod(fresh)) == nil })
	u.awaitAllExported()

	exports.assertOnly(fresh)
	assert.Empty(t, release.Lost(resources, u.customResources()), "the release's custom resources are whole")
	assert.Equal(t, holds, slices.DeleteFunc(holdsIn(t, bucket), func(hold store.Hold) bool { return hold.Reference.String() == fresh }))
	requireServed(t, lab.ServeBucket(t, cluster.S3Endpoint, bucket, ""), digests)
}

// exportBeforeUpgrade has images exported in each way that leaves a different record. It returns the
// digests of those that pods may use.
func (u *user) exportBeforeUpgrade() map[string]string {
	t := u.t
	tagged, taggedDigest := u.pushRunnable("tagged")
	pinned, pinnedDigest := u.pushRunnable("pinned")
	pinned = atDigest(pinned, pinnedDigest)
	private, privateDigest := u.pushPrivate("private")
	index, kept := u.image("index"), u.image("kept")
	digests := map[string]string{
		tagged: taggedDigest, pinned: pinnedDigest, private: privateDigest,
		index: lab.PushIndex(t, index), kept: lab.PushImage(t, kept),
	}

	running := u.newPod(tagged, pinned, private)
	running.Spec.ImagePullSecrets = []corev1.LocalObjectReference{u.addPullSecret("login", cluster.Password)}
	u.add(running)
	// The new manager captures its own image and the pause image. Once they are stored, no export has a reason to run.
	u.add(u.newIdlePod(index, cluster.Image, cluster.PauseImage))
	byHand := u.record(kept)
	byHand.Spec = v1alpha1.ClusterImageSpec{Image: kept, Keep: true}
	u.add(byHand)

	u.awaitRunning(running)
	for image := range digests {
		u.awaitExported(image)
	}
	u.awaitExported(cluster.Image)
	u.awaitExported(cluster.PauseImage)
	u.awaitExported(cluster.LastReleaseImage)

	snapshot := &v1alpha1.ClusterImageExport{ObjectMeta: metav1.ObjectMeta{Name: "before-upgrade"}}
	snapshot.Spec.Namespaces = []v1alpha1.NamespaceName{v1alpha1.NamespaceName(u.namespace)}
	u.add(snapshot)
	// Its finalizer needs a manager, and would keep the CRD from going.
	t.Cleanup(func() {
		cluster.Kubectl(t, "patch", "clusterimageexport", snapshot.Name, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	})
	cluster.Kubectl(t, "wait", "--for=condition=Ready", "clusterimageexport/"+snapshot.Name, "--timeout=2m")
	return digests
}

func deniedByDefaultPolicy(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "ImagePolicy default")
}

// keepCreatingPods fails the test for each pod with exported images that is refused, and for each with
// an unexported image that is not, until the returned function is called.
func (u *user) keepCreatingPods(exported map[string]string) (stop func()) {
	var (
		rounds  atomic.Int64
		created sync.WaitGroup
	)
	images := slices.Collect(maps.Keys(exported))
	ctx, cancel := context.WithCancel(u.t.Context())
	u.t.Cleanup(created.Wait)
	created.Go(func() {
		wait.Until(func() {
			// The requests have no context that ends, so that stopping is never taken for a refusal.
			pod := u.newIdlePod(images...)
			if assert.NoError(u.t, u.Create(context.Background(), pod), "at %s", time.Now()) {
				assert.NoError(u.t, u.Delete(context.Background(), pod))
			}
			if _, err := u.tryPod(u.image("unexported")); ctx.Err() == nil {
				assert.True(u.t, deniedByDefaultPolicy(err), "at %s an unexported image got: %v", time.Now(), err)
			}
			rounds.Add(1)
		}, 100*time.Millisecond, ctx.Done())
	})
	return func() {
		// A new leader first rewrites the webhook entries, so the pods go on for a while.
		enough := rounds.Load() + 20
		kubetest.Eventually(u.t, "some pods have followed the change", func() bool { return rounds.Load() >= enough })
		cancel()
		created.Wait()
		u.t.Logf("%d pods were created during the upgrade", rounds.Load())
	}
}

func (u *user) awaitLeaderRuns(image string) {
	u.t.Helper()
	kubetest.EventuallySlowly(u.t, "the leader runs "+image, func() bool {
		leader := u.leader()
		return leader != nil && leader.Spec.Containers[0].Image == image
	})
}

func holdsIn(t *testing.T, bucket string) []store.Hold {
	holds, err := openBucket(t, bucket).Holds(t.Context())
	require.NoError(t, err)
	return holds
}
