//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

func testKeptImage(t *testing.T) {
	u := newUser(t)
	u.addPolicy(captureMode)
	image, digest := u.pushRunnable("db")
	unused, unusedDigest := u.pushRunnable("unused")
	u.export(map[string]string{image: digest, unused: unusedDigest})
	kept := &v1alpha1.ClusterImage{ObjectMeta: metav1.ObjectMeta{Name: u.namespace}, Spec: v1alpha1.ClusterImageSpec{Image: image, Keep: true}}
	exported := func(record *v1alpha1.ClusterImage) bool { return record.Status.Phase == v1alpha1.PhaseExported }
	u.add(kept)
	kubetest.Await(t, u, kept, exported)
	cluster.Crane(t, "delete", atDigest(image, digest)) // so that no second export can hide a loss

	cluster.Kubectl(t, "delete", "pods", "--all", "-n", u.namespace)
	u.expireUnused()
	u.awaitGone(u.record(image))
	u.awaitGone(u.record(unused))
	store := kubetest.Await(t, u, defaultStore, func(store *v1alpha1.ImageStore) bool { return !store.Status.PruneOwed })
	require.NotContains(t, keysOf(t, store.Spec.S3.Bucket), strings.TrimPrefix(unusedDigest, "sha256:"), "a prune must have run")

	kubetest.Await(t, u, kept, exported)
	u.requireStored(map[string]string{image: digest})
}

// takeRecord deletes an image's ClusterImage, and returns it as a backup of the cluster would have it.
func (u *user) takeRecord(image string) *v1alpha1.ClusterImage {
	u.t.Helper()
	record := u.awaitExported(image)
	require.NoError(u.t, u.Delete(u.t.Context(), record))
	return record
}

// recreate is a restore's first step, which leaves out the status and what the API server assigns.
func (u *user) recreate(saved *v1alpha1.ClusterImage) {
	u.t.Helper()
	u.add(&v1alpha1.ClusterImage{ObjectMeta: metav1.ObjectMeta{Name: saved.Name, Labels: saved.Labels, Annotations: saved.Annotations}, Spec: saved.Spec})
}

func testLostStatus(t *testing.T) {
	u := newUser(t)
	u.addPolicy(enforceMode)
	u.awaitDenying() // so that no pod is left to bring a ClusterImage back
	plain, requested := u.image("plain"), u.image("requested")
	digests := map[string]string{plain: lab.PushImage(t, plain), requested: lab.PushImage(t, requested)}
	u.export(digests)
	cluster.Kubectl(t, "annotate", "clusterimage", u.record(requested).Name, fmt.Sprint(v1alpha1.AnnotationRequestedAt, "=", time.Now().Unix()))
	kubetest.Await(t, u, u.record(requested), func(record *v1alpha1.ClusterImage) bool { return !record.Requested() && record.Status.Job == "" })

	for image := range digests {
		saved := u.takeRecord(image)
		lab.PushImage(t, image)
		u.recreate(saved)
	}
	u.settle()

	for image, digest := range digests {
		assert.Equal(t, digest, u.awaitExported(image).Status.Digest, image)
	}
	u.requireStored(digests)
}

func testRestoredStatus(t *testing.T) {
	u := newUser(t)
	u.addPolicy(enforceMode)
	u.awaitDenying()
	pruned, intact := u.image("pruned"), u.image("intact")
	digests := map[string]string{pruned: lab.PushImage(t, pruned), intact: lab.PushImage(t, intact)}
	u.export(digests)
	backup := []*v1alpha1.ClusterImage{u.takeRecord(pruned), u.takeRecord(intact)}
	for image, digest := range digests {
		cluster.Crane(t, "delete", atDigest(image, digest))
	}
	u.onStore("forget", "--holder", truthClusterName, pruned)
	require.Contains(t, u.onStore("prune"), digests[pruned])
	assertDenied := func(when string) {
		t.Helper()
		_, err := u.tryPod(pruned)
		assert.True(t, apierrors.IsForbidden(err), "a pod with the pruned image must be denied %s, but the error is: %v", when, err)
	}

	// Otherwise a Job could start between a restore's two writes, and its answer would replace the status.
	resume := u.suspendStore()
	for _, saved := range backup {
		u.recreate(saved)
		kubetest.EditStatus(t, u, saved, func(record *v1alpha1.ClusterImage) { record.Status = saved.Status })
	}
	// Once the manager has seen a later ClusterImage, it has seen these.
	later, _ := u.pushRunnable("after-restore")
	u.request(later)
	u.awaitFailure(later, "StoreSuspended")
	assertDenied("before a Job has looked")

	resume()
	u.settle()
	assertDenied("after a Job has looked")
	kubetest.Await(t, u, u.record(pruned), func(record *v1alpha1.ClusterImage) bool { return record.Status.Phase != v1alpha1.PhaseExported })
	u.requireTags(map[string]string{intact: digests[intact]})
	_, err := u.tryPod(intact)
	require.NoError(t, err)
}
