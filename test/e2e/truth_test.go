//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

const (
	truthClusterName  = "truth"
	truthPendingLimit = 5
)

var captureMode = v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeCapture}

// TestTruth checks that a stored tag, the phase Exported and the exit status of `status` can be believed.
func TestTruth(t *testing.T) {
	useMinIO(t)
	// The chart's policy selects nothing, so that each subtest meets only its own.
	cluster.Install(t, "store.s3.bucket="+cluster.NewBucket(t), "replicas=1", "policy.namespaceSelector.matchLabels.selected=never",
		"clusterName="+truthClusterName, fmt.Sprint("maxPendingImagesPerNamespace=", truthPendingLimit))

	t.Run("setting a pinned image moves no tag", testSetPinnedImage)
	t.Run("setting a tag in place of a digest moves no tag", testSetTagAfterDigest)
	t.Run("twin indexes keep their own digests", testTwinIndexes)
	t.Run("a mirrored copy raises no alarm", testMirroredCopy)
	t.Run("a promoted image is missing until it is stored", testPromotedImage)
	t.Run("every digest that ran is recorded at once", testEveryDigestRecorded)
	t.Run("a former digest keeps its pull secret", testFormerDigestPullSecret)
	t.Run("retention spares a kept image", testKeptImage)
	t.Run("a lost status moves no tag", testLostStatus)
	t.Run("a restored status is checked", testRestoredStatus)
	t.Run("denied updates stay within the limit", func(t *testing.T) { testUpdatesWithinLimit(t, enforceMode) })
	t.Run("accepted updates stay within the limit", func(t *testing.T) { testUpdatesWithinLimit(t, captureMode) })
	t.Run("status names a workload that is held back", testHeldBackWorkload)
	t.Run("a made-up review records nothing", testMadeUpReview)
}

// records returns the ClusterImages of the user's own repositories.
func (u *user) records() []v1alpha1.ClusterImage {
	u.t.Helper()
	var list v1alpha1.ClusterImageList
	require.NoError(u.t, u.List(u.t.Context(), &list))
	return slices.DeleteFunc(list.Items, func(record v1alpha1.ClusterImage) bool {
		return !strings.Contains(record.Spec.Image, "/"+u.namespace+"/")
	})
}

// recordedImages returns the references of those ClusterImages that contain the words.
func (u *user) recordedImages(words string) (images []string) {
	u.t.Helper()
	for _, record := range u.records() {
		if strings.Contains(record.Spec.Image, words) {
			images = append(images, record.Spec.Image)
		}
	}
	return images
}

// request has a pod ask for an image, which records it whether or not the policy denies the pod.
func (u *user) request(image string) {
	u.t.Helper()
	if err := u.Create(u.t.Context(), u.newIdlePod(image)); !apierrors.IsForbidden(err) {
		require.NoError(u.t, err)
	}
}

// settle waits until the manager has acted on all that came before: a later image has been through
// the same queues, and none of the user's images waits for a Job.
func (u *user) settle() {
	u.t.Helper()
	later := u.image(fmt.Sprint("later-", len(u.recordedImages("/later-"))))
	lab.PushImage(u.t, later)
	u.request(later)
	u.awaitExported(later)
	kubetest.Eventually(u.t, "no image waits for a Job", func() bool {
		return !slices.ContainsFunc(u.records(), func(record v1alpha1.ClusterImage) bool {
			return record.Status.Job != "" || record.Status.Phase != v1alpha1.PhaseExported && record.Status.Phase != v1alpha1.PhaseFailed
		})
	})
}

// export has images that are already pushed exported together, with no pod running them.
func (u *user) export(digests map[string]string) {
	u.t.Helper()
	for image := range digests {
		u.request(image)
	}
	for image, digest := range digests {
		u.awaitDigest(image, digest)
	}
}

// suspendStore lets no Job start until the returned function is called or the test ends.
func (u *user) suspendStore() (resume func()) {
	u.t.Helper()
	u.awaitStoreReady()
	u.changeStore(func(spec *v1alpha1.ImageStoreSpec) { spec.Suspend = true })
	u.awaitStore(func(metav1.Condition) bool { return true })
	return func() { u.editStore(func(store *v1alpha1.ImageStore) { store.Spec.Suspend = false }) }
}

func (u *user) run(pod *corev1.Pod) *corev1.Pod {
	u.t.Helper()
	u.add(pod)
	return u.logStatus(u.awaitRunning(pod))
}

// logStatus logs the image that the runtime reports, which explains most failures of these tests.
func (u *user) logStatus(pod *corev1.Pod) *corev1.Pod {
	u.t.Helper()
	status := pod.Status.ContainerStatuses[0]
	u.t.Logf("A pod with the image %s reports the image %s and the imageID %s.", pod.Spec.Containers[0].Image, status.Image, status.ImageID)
	return pod
}

// runSlowToStop runs a container that ignores SIGTERM until kill is called. After a change of the
// pod's image, its status describes the earlier one for all that time.
func (u *user) runSlowToStop(image string) (pod *corev1.Pod, kill func()) {
	u.t.Helper()
	pod = u.newPod(image)
	pod.Spec.TerminationGracePeriodSeconds = new(int64(3600))
	pod.Spec.Containers[0].Command = []string{"/busybox", "sleep", "3600"}
	pod = u.run(pod)
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	kill = sync.OnceFunc(func() { cluster.Run(u.t, "ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "SIGKILL", id) })
	u.t.Cleanup(kill)
	return pod, kill
}

func (u *user) setImage(pod *corev1.Pod, image string) error {
	_, _, err := cluster.Try(u.t, "kubectl", "set", "image", "pod/"+pod.Name, "-n", u.namespace, pod.Spec.Containers[0].Name+"="+image)
	return err
}

func (u *user) bucket() string { return u.awaitStoreReady().Spec.S3.Bucket }

// onStore runs a command of imagevault on the installed store.
func (u *user) onStore(args ...string) string {
	u.t.Helper()
	return cluster.Run(u.t, program, append(args, "--store", "s3://"+u.bucket())...)
}

// requireStored pulls images from the store, and compares their digests.
func (u *user) requireStored(digests map[string]string) {
	u.t.Helper()
	requireServed(u.t, lab.ServeBucket(u.t, cluster.S3Endpoint, u.bucket(), ""), digests)
}

// requireTags is requireStored for tags, whose ClusterImages must say the same.
func (u *user) requireTags(digests map[string]string) {
	u.t.Helper()
	u.requireStored(digests)
	for image, digest := range digests {
		require.Equal(u.t, digest, u.awaitExported(image).Status.Digest, image)
	}
}

func (u *user) requireNoFailure() {
	u.t.Helper()
	for _, record := range u.records() {
		ready := kube.Ready(record.Status.Conditions)
		require.Equal(u.t, "Exported", ready.Reason, "%s: %s", record.Spec.Image, ready.Message)
	}
}

// awaitStatus returns what `status` prints for the user's namespace, once it has the exit status.
func (u *user) awaitStatus(want int) (output string) {
	u.t.Helper()
	kubetest.EventuallySlowly(u.t, fmt.Sprint("status exits with ", want), func() bool {
		stdout, stderr, err := cluster.Try(u.t, program, "status", "-n", u.namespace)
		if stdout+stderr != output {
			output = stdout + stderr
			u.t.Logf("imagevault status: %v\n%s", err, stdout)
		}
		var exit *exec.ExitError
		return err == nil && want == 0 || errors.As(err, &exit) && exit.ExitCode() == want
	})
	return output
}
