//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

func TestBackupToBucket(t *testing.T) {
	early := newUser(t)
	earlyImage, earlyDigest := early.pushRunnable("early")
	earlyPod := early.newPod(earlyImage)
	early.add(earlyPod)
	early.awaitRunning(earlyPod)
	bucket := cluster.NewBucket(t)
	cluster.Install(t, "store.s3.bucket="+bucket, "store.s3.prefix=prod")

	t.Run("a stock registry serves what was deployed, whenever that was", func(t *testing.T) {
		u := newUser(t)
		app, appDigest := u.pushRunnable("app")
		u.awaitAvailable(u.deploy(u.newPod(app)))
		multi, multiDigest := u.image("multi"), lab.PushIndex(t, u.image("multi"))
		u.deploy(u.newIdlePod(multi))

		restart := cluster.StopManager(t)
		unseen, unseenDigest := u.pushRunnable("unseen")
		u.add(u.newIdlePod(unseen))
		restart()

		digests := map[string]string{earlyImage: earlyDigest, app: appDigest, multi: multiDigest, unseen: unseenDigest}
		for image, digest := range digests {
			status := u.awaitExported(image).Status
			require.Equal(t, digest, status.Digest)
			require.Positive(t, status.Size)
		}
		require.Equal(t, []string{"linux/amd64", "linux/arm64"}, u.awaitExported(multi).Status.Platforms)
		cluster.Stop(t, "registry")
		requireServed(t, lab.ServeBucket(t, cluster.S3Endpoint, bucket, "prod"), digests)
	})
	t.Run("a dry run writes nothing and 100 pods make one export", testOneExport)
	t.Run("a failing image says why and disturbs no other", testFailingImage)
	t.Run("every pull secret is tried, and a new one heals", testPullSecrets)
	t.Run("an image is saved although its pull secret went with its pod", testShortLivedPod)
	t.Run("plain HTTP and mirrors are used when asked for", testPlainHTTPAndMirrors)
	t.Run("a proxy carries the registry's traffic", testProxy)
	t.Run("store faults are named and heal", testStoreFaults)
	t.Run("a Job that gets no pod says why, and heals", testFullQuota)
	t.Run("damage is found, named and repaired", testVerify)
	t.Run("another or an emptied bucket is filled again", testRefill)
	t.Run("nothing is left over and no credential shows", testNothingLeft)
}

func TestBackupToVolumeOutlivesTheRelease(t *testing.T) {
	dir, u := cluster.NewVolume(t), newUser(t)
	cluster.InstallOnVolume(t)
	image, digest := u.pushRunnable("app")
	u.awaitAvailable(u.deploy(u.newPod(image)))
	u.awaitExported(image)

	cluster.Uninstall(t)
	cluster.Stop(t, "registry")
	require.Equal(t, "Bound", cluster.Kubectl(t, "get", "pvc/imagevault", "-n", cluster.Namespace, "-o", "jsonpath={.status.phase}"))
	requireServed(t, lab.ServeDirectory(t, dir), map[string]string{image: digest})

	require.NoError(t, u.Delete(t.Context(), u.record(image)))
	cluster.InstallOnVolume(t)
	require.Equal(t, digest, u.awaitExported(image).Status.Digest, "a second install takes the store over, though the registry is gone")
}

func testOneExport(t *testing.T) {
	u := newUser(t)
	dry, _ := u.pushRunnable("dry")
	require.NoError(t, u.Create(t.Context(), u.newIdlePod(dry), client.DryRunAll))

	jobs, err := u.Watch(t.Context(), &batchv1.JobList{}, client.InNamespace(cluster.Namespace),
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	require.NoError(t, err)
	defer jobs.Stop()
	image, _ := u.pushRunnable("app")
	for range 100 {
		u.add(u.newIdlePod(image))
	}
	u.awaitExported(image)
	last, _ := u.backUp("last")

	exports := 0
	for event := range jobs.ResultChan() {
		images := event.Object.(*batchv1.Job).Annotations["imagevault.dev/images"]
		if event.Type == watch.Added && strings.Contains(images, u.record(image).Name) {
			exports++
		}
		if strings.Contains(images, u.record(last).Name) {
			break
		}
	}
	require.Equal(t, 1, exports)
	require.Len(t, strings.Fields(cluster.Kubectl(t, "get", "clusterimages", "--field-selector", "spec.image="+image, "-o", "name")), 1)
	require.True(t, apierrors.IsNotFound(u.Get(t.Context(), client.ObjectKeyFromObject(u.record(dry)), &v1alpha1.ClusterImage{})))
}

func testFailingImage(t *testing.T) {
	u := newUser(t)
	missing := u.image("missing")
	good, _ := u.pushRunnable("good")
	u.add(u.newIdlePod(missing, good))
	u.awaitExported(good)

	failed := u.awaitPhase(missing, v1alpha1.PhaseFailed).Status
	require.Equal(t, "NotFound", kube.Ready(failed.Conditions).Reason)
	require.Contains(t, kube.Ready(failed.Conditions).Message, cluster.Registry)
	require.Positive(t, failed.Attempts)
	require.NotNil(t, failed.NextAttemptAt)

	u.pushRunnable("missing")
	cluster.Kubectl(t, "annotate", "clusterimage", u.record(missing).Name, v1alpha1.AnnotationRequestedAt+"=now")
	u.awaitExported(missing)
}

func (u *user) setStoreKey(value string) {
	u.t.Helper()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: cluster.S3Secret}}
	kubetest.Edit(u.t, u, secret, func(secret *corev1.Secret) { secret.Data["AWS_SECRET_ACCESS_KEY"] = []byte(value) })
}

func testStoreFaults(t *testing.T) {
	u := newUser(t)
	bucket := u.awaitStoreReady().Spec.S3.Bucket
	u.setStoreKey("wrong")
	u.awaitStoreFault("AWS_SECRET_ACCESS_KEY")
	image, _ := u.pushRunnable("app")
	u.add(u.newIdlePod(image))

	u.editStore(func(store *v1alpha1.ImageStore) { store.Spec.S3.Bucket = "no-such-bucket" })
	u.setStoreKey(cluster.Password)
	u.awaitStoreFault("no-such-bucket")
	require.Zero(t, u.awaitPhase(image, v1alpha1.PhasePending).Status.Attempts)

	u.editStore(func(store *v1alpha1.ImageStore) { store.Spec.S3.Bucket = bucket })
	u.awaitExported(image)
}

func testRefill(t *testing.T) {
	u := newUser(t)
	image, digest := u.backUp("app")
	bucket := cluster.NewBucket(t)
	requireRefilled := func(change func()) {
		earlier := u.awaitStoreReady().Status.ID
		change()
		kubetest.Await(t, u, u.record(image), func(record *v1alpha1.ClusterImage) bool {
			return record.Status.Phase == v1alpha1.PhaseExported && record.Status.StoreID != earlier
		})
		kubetest.Await(t, u, defaultStore, func(store *v1alpha1.ImageStore) bool { return !store.Refilling() })
		requireServed(t, lab.ServeBucket(t, cluster.S3Endpoint, bucket, "prod"), map[string]string{image: digest})
	}
	requireRefilled(func() { u.editStore(func(store *v1alpha1.ImageStore) { store.Spec.S3.Bucket = bucket }) })
	requireRefilled(func() {
		cluster.MC(t, "rm", "--recursive", "--force", "s3/"+bucket)
		u.backUp("next") // its Job is the first to meet the empty bucket
	})
}

func awaitNoJobs(t *testing.T) {
	kubetest.EventuallySlowly(t, "Jobs, their pods and their Secrets are gone", func() bool {
		return cluster.Kubectl(t, "get", "jobs,pods,secrets", "-n", cluster.Namespace, "-l", "app.kubernetes.io/component=job", "-o", "name") == ""
	})
}

func testNothingLeft(t *testing.T) {
	awaitNoJobs(t)
	published := cluster.Kubectl(t, "get", "imagevault,events,deployments", "-A", "-o", "yaml")
	for _, pod := range managerPods(t) {
		log := cluster.Kubectl(t, "logs", pod, "-n", cluster.Namespace)
		require.NotContains(t, log, "forbidden")
		published += log
	}
	require.NotContains(t, published, cluster.Password)
	require.NotContains(t, cluster.Kubectl(t, "get", "clusterroles,roles", "-A", "-l", "app.kubernetes.io/name=imagevault", "-o", "jsonpath={.items[*].rules}"), "*")
}
