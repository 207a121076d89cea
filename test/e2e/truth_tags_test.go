//go:build e2e

package e2e

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

func withTag(image, tag string) string { return strings.TrimSuffix(image, "v1") + tag }

// exportTwoTags returns two tags of one repository, and their digests.
func (u *user) exportTwoTags() (first, second string, digests map[string]string) {
	u.t.Helper()
	first = u.image("web")
	second = withTag(first, "v2")
	digests = map[string]string{first: lab.PushRunnable(u.t, first), second: lab.PushRunnable(u.t, second)}
	u.export(digests)
	return first, second, digests
}

func (u *user) awaitImageID(pod *corev1.Pod, digest string) {
	u.t.Helper()
	u.logStatus(kubetest.Await(u.t, u, pod, func(pod *corev1.Pod) bool {
		status := pod.Status.ContainerStatuses[0]
		return status.State.Running != nil && strings.HasSuffix(status.ImageID, digest)
	}))
}

func (u *user) awaitPinning(image string) {
	u.t.Helper()
	kubetest.Eventually(u.t, "an exported image is pinned", func() bool {
		pod, err := u.tryPod(image)
		return err == nil && pod.Spec.Containers[0].Image != image
	})
}

func testSetPinnedImage(t *testing.T) {
	u := newUser(t)
	u.addPolicy(v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeCapture, PinDigests: true})
	first, second, digests := u.exportTwoTags()
	u.awaitPinning(first)
	pod := u.run(u.newPod(first))

	require.NoError(t, u.setImage(pod, second))
	u.awaitImageID(pod, digests[second])
	u.settle()

	u.requireTags(digests)
	next, err := u.tryPod(second)
	require.NoError(t, err)
	require.Equal(t, second+"@"+digests[second], next.Spec.Containers[0].Image)
}

func testSetTagAfterDigest(t *testing.T) {
	u := newUser(t)
	u.addPolicy(captureMode)
	first, second, digests := u.exportTwoTags()
	pod, kill := u.runSlowToStop(atDigest(first, digests[first]))

	require.NoError(t, u.setImage(pod, second))
	u.settle()
	u.awaitImageID(pod, digests[first])
	u.requireTags(digests)

	kill()
	u.awaitImageID(pod, digests[second])
	u.awaitStatus(0)
}

// indexAround returns a new index that has the image for the node's platform.
func indexAround(t *testing.T, image v1.Image) v1.ImageIndex {
	return mutate.AppendManifests(lab.RandomIndex(t, "linux/s390x"), mutate.IndexAddendum{
		Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}},
	})
}

func testTwinIndexes(t *testing.T) {
	u := newUser(t)
	u.addPolicy(captureMode)
	shared, first := lab.RunnableImage(t), u.image("app")
	second := withTag(first, "v2")
	digests := map[string]string{first: lab.Push(t, first, indexAround(t, shared)), second: lab.Push(t, second, indexAround(t, shared))}
	// Of an image's digests, containerd reports the one that sorts first.
	if digests[second] < digests[first] {
		first, second = second, first
	}

	u.run(u.newPod(first))
	twin := u.run(u.newPod(second))
	require.Contains(t, twin.Status.ContainerStatuses[0].ImageID, digests[first], "the node must report the other index")
	u.awaitExported(second)
	u.settle()
	u.requireTags(digests)
	u.awaitStatus(0)

	cluster.Apply(t, fmt.Sprintf(snapshotOfNamespace, u.namespace, u.namespace, "Retain"))
	cluster.Kubectl(t, "wait", "--for=condition=Ready", "clusterimageexport/"+u.namespace, "--timeout=2m")
	target := lab.StartRegistry(t)
	u.onStore("restore", "--snapshot", u.namespace, "--to", target.Host)
	requireServed(t, target, digests)
}

func testMirroredCopy(t *testing.T) {
	u := newUser(t)
	u.addPolicy(captureMode)
	// Of an image's repositories, containerd reports the one that sorts first.
	upstream := strings.Replace(u.image("upstream"), cluster.Registry, "quay.io", 1)
	image, mirrored := lab.RunnableImage(t), u.image("mirrored")
	digests := map[string]string{upstream: lab.Push(t, upstream, indexAround(t, image)), mirrored: lab.Push(t, mirrored, image)}

	u.run(u.newPod(upstream))
	pod := u.run(u.newPod(mirrored))
	require.Equal(t, atDigest(upstream, digests[upstream]), pod.Status.ContainerStatuses[0].ImageID, "the node must report the other repository")
	u.settle()

	u.requireNoFailure()
	u.awaitStatus(0)
	u.requireTags(digests)
}

// rollout replaces one pod after another under a private tag that moves.
type rollout struct {
	*user
	repository, tag string
	secret          corev1.LocalObjectReference
	pod             *corev1.Pod
}

func newRollout(t *testing.T) *rollout {
	u := newUser(t)
	u.addPolicy(captureMode)
	repository := cluster.PrivateRegistry + "/" + u.namespace + "/app"
	return &rollout{user: u, repository: repository, tag: repository + ":latest", secret: u.addPullSecret("login", cluster.Password)}
}

// next deletes the last pod, runs a new image under the tag, and returns its digest.
func (r *rollout) next() string {
	r.t.Helper()
	if r.pod != nil {
		require.NoError(r.t, r.Delete(r.t.Context(), r.pod))
		r.awaitGone(r.pod)
		// Creation times are in whole seconds, and they say which pod is the newer.
		time.Sleep(time.Until(r.pod.CreationTimestamp.Add(time.Second)))
	}
	digest := lab.PushRunnable(r.t, r.tag, privateCredentials)
	pod := r.newPod(r.tag)
	pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{r.secret}
	r.pod = r.run(pod)
	return digest
}

func (r *rollout) at(digest string) string { return r.repository + "@" + digest }

func (r *rollout) hasPullSecret(record *v1alpha1.ClusterImage) bool {
	return slices.Contains(record.Status.ImagePullSecrets, v1alpha1.SecretReference{Namespace: r.namespace, Name: r.secret.Name})
}

func testEveryDigestRecorded(t *testing.T) {
	r := newRollout(t)
	resume := r.suspendStore()
	first, middle, last := r.next(), r.next(), r.next()
	for _, digest := range []string{middle, first} {
		record := kubetest.Await(t, r, r.record(r.at(digest)), r.hasPullSecret)
		require.Equal(t, v1alpha1.PhasePending, record.Status.Phase)
	}

	resume()
	r.awaitDigest(r.tag, last)
	r.settle()
	r.requireNoFailure()
	r.requireStored(map[string]string{r.at(first): first, r.at(middle): middle, r.tag: last})
}

func testFormerDigestPullSecret(t *testing.T) {
	r := newRollout(t)
	former := r.next()
	r.awaitDigest(r.tag, former)
	current := r.next()
	r.awaitDigest(r.tag, current)

	record := r.awaitExported(r.at(former))
	ready := kube.Ready(record.Status.Conditions)
	require.Equal(t, "Exported", ready.Reason, ready.Message)
	require.True(t, r.hasPullSecret(record), record.Status.ImagePullSecrets)
	r.requireStored(map[string]string{r.at(former): former, r.tag: current})
}

// The manager first sees the pod after an update, and the tag has left the digest by then.
func testPromotedImage(t *testing.T) {
	u, unselected := newUser(t), newUser(t)
	u.addPolicy(captureMode)
	dev, prod, image := u.image("dev"), u.image("prod"), lab.RunnableImage(t)
	u.backUp("prod")
	ran := lab.Push(t, dev, image)
	lab.Push(t, prod, image)

	restart := cluster.StopManager(t)
	unselected.run(unselected.newPod(dev))
	pod := u.run(u.newPod(prod))
	require.Equal(t, atDigest(dev, ran), pod.Status.ContainerStatuses[0].ImageID, "the node must report the other repository")
	kubetest.Edit(t, u, pod, func(pod *corev1.Pod) { pod.Spec.ActiveDeadlineSeconds = new(int64(3600)) })
	lab.PushRunnable(t, prod)
	u.awaitStatus(2)

	restart()
	u.awaitStatus(0)
	u.requireStored(map[string]string{atDigest(prod, ran): ran})
}
