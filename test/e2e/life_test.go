//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

func TestLifeOfABackup(t *testing.T) {
	bucket := cluster.NewBucket(t)
	cluster.Install(t, "store.s3.bucket="+bucket, "replicas=1")

	t.Run("the tag follows what ran last, and both digests stay", func(t *testing.T) { testMovingTag(t, bucket) })
	t.Run("snapshots", testSnapshots)
	t.Run("the last copy is marked", testLastCopy)
	t.Run("an unused image expires, and only it", func(t *testing.T) { testExpiry(t, bucket) })
	t.Run("a prune that waits for an export holds up no other", func(t *testing.T) { testPruneBesideAnExport(t, bucket) })
	t.Run("retention frees a full store", func(t *testing.T) { testFullStore(t, bucket) })
	t.Run("data goes only with a store that says Delete", func(t *testing.T) { testDeletion(t, bucket) })
}

func atDigest(image, digest string) string { return strings.TrimSuffix(image, ":v1") + "@" + digest }

func (u *user) awaitDigest(image, digest string) {
	u.t.Helper()
	kubetest.Await(u.t, u, u.record(image), func(record *v1alpha1.ClusterImage) bool {
		return record.Status.Phase == v1alpha1.PhaseExported && record.Status.Digest == digest
	})
}

func (u *user) awaitGone(object client.Object) {
	u.t.Helper()
	kubetest.Eventually(u.t, object.GetName()+" is gone", func() bool {
		return apierrors.IsNotFound(u.Get(u.t.Context(), client.ObjectKeyFromObject(object), object.DeepCopyObject().(client.Object)))
	})
}

func testMovingTag(t *testing.T, bucket string) {
	u := newUser(t)
	start := func(image string) {
		pod := u.newPod(image)
		pod.Spec.Containers[0].ImagePullPolicy = corev1.PullAlways
		u.add(pod)
		u.awaitRunning(pod)
	}
	u.editStore(func(store *v1alpha1.ImageStore) { store.Spec.Suspend = true })
	image, first := u.pushRunnable("app")
	start(image)
	second := lab.PushRunnable(t, image) // it moves before the first export
	u.editStore(func(store *v1alpha1.ImageStore) { store.Spec.Suspend = false })
	u.awaitDigest(image, first)

	start(image)
	lab.PushRunnable(t, image) // and on again, to one that never runs
	u.awaitDigest(image, second)
	u.awaitExported(atDigest(image, first))
	requireServed(t, lab.ServeBucket(t, cluster.S3Endpoint, bucket, ""), map[string]string{image: second, atDigest(image, first): first})
}

func keysOf(t *testing.T, bucket string) string {
	return cluster.MC(t, "find", "s3/"+bucket)
}

func testExpiry(t *testing.T, bucket string) {
	u := newUser(t)
	unused, unusedDigest := u.backUp("unused")
	idle, idleDigest := u.backUp("idle")
	typo := u.image("typo")
	u.add(u.newIdlePod(typo))
	u.awaitPhase(typo, v1alpha1.PhaseFailed)
	kubetest.Edit(t, u, u.deploy(u.newIdlePod(idle)), func(deployment *appsv1.Deployment) { deployment.Spec.Replicas = new(int32(0)) })
	cluster.Kubectl(t, "delete", "pods", "--all", "-n", u.namespace)
	u.expireUnused()

	u.awaitGone(u.record(unused))
	u.awaitGone(u.record(typo))
	kubetest.EventuallySlowly(t, "its data is pruned", func() bool {
		return !strings.Contains(keysOf(t, bucket), strings.TrimPrefix(unusedDigest, "sha256:"))
	})
	require.Nil(t, u.awaitExported(idle).Status.Disuse)
	requireServed(t, lab.ServeBucket(t, cluster.S3Endpoint, bucket, ""), map[string]string{idle: idleDigest}) // with the base that they shared
}

func testDeletion(t *testing.T, bucket string) {
	u := newUser(t)
	image, digest := u.backUp("app")
	cluster.Kubectl(t, "delete", "pods", "--all", "-n", u.namespace)
	snapshotted, _ := u.pushRunnable("snapshotted")
	var snapshots []string
	takeSnapshot := func() {
		export := &v1alpha1.ClusterImageExport{ObjectMeta: metav1.ObjectMeta{GenerateName: "kept-"}, Spec: v1alpha1.ClusterImageExportSpec{
			Namespaces: []v1alpha1.NamespaceName{"default"}, AdditionalImages: []string{snapshotted}, DeletionPolicy: v1alpha1.DeletionDelete,
		}}
		u.add(export)
		kubetest.Await(t, u, export, func(export *v1alpha1.ClusterImageExport) bool {
			return export.Status.CompletionTime != nil && export.Status.Succeeded > 0 && len(export.Finalizers) > 0
		})
		snapshots = append(snapshots, string(export.UID))
	}
	requireKept := func() {
		requireServed(t, lab.ServeBucket(t, cluster.S3Endpoint, bucket, ""), map[string]string{image: digest})
		for _, uid := range snapshots {
			require.Contains(t, keysOf(t, bucket), uid)
		}
	}
	awaitFinalizer := func() {
		u.awaitStoreReady()
		kubetest.Await(t, u, defaultStore, func(store *v1alpha1.ImageStore) bool { return len(store.Finalizers) > 0 })
	}
	cluster.Upgrade(t, "store.deletionPolicy=Delete")
	awaitFinalizer()
	takeSnapshot()

	cluster.Kubectl(t, "delete", "clusterimages,imagepolicies", "--all")
	cluster.Kubectl(t, "delete", "-f", "config/chart/crds", "--timeout=2m")
	requireKept()
	cluster.Kubectl(t, "apply", "--server-side", "-f", "config/chart/crds")
	cluster.Kubectl(t, "wait", "--for=condition=Established", "-f", "config/chart/crds")
	cluster.Upgrade(t, "podLabels.restarted=again")
	awaitFinalizer()
	takeSnapshot()

	cluster.Uninstall(t)
	require.Empty(t, cluster.Kubectl(t, "get", "imagevault", "-o", "jsonpath={.items[*].metadata.finalizers}"), "nobody is left to remove one")
	cluster.Kubectl(t, "delete", "clusterimageexports", "--all")
	requireKept()

	cluster.Install(t, "store.s3.bucket="+bucket, "replicas=1", "store.deletionPolicy=Delete")
	awaitFinalizer()
	cluster.MC(t, "cp", "README.md", "s3/"+bucket+"/not-ours.md")
	cluster.Kubectl(t, "delete", "imagestore/default", "--wait=false")
	cluster.Kubectl(t, "wait", "imagestore/default", `--for=jsonpath={.status.conditions[?(@.type=="Deleting")].reason}=InUse`, "--timeout=2m")
	requireKept()
	cluster.Kubectl(t, "delete", "imagepolicy/default")
	u.awaitGone(defaultStore)
	keys := keysOf(t, bucket)
	require.NotContains(t, keys, strings.TrimPrefix(digest, "sha256:"))
	require.Contains(t, keys, "not-ours.md")
}
