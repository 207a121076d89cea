//go:build e2e

package e2e

import (
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

// stranded is an image that no registry has, and the pod that runs it from a node's cache.
type stranded struct {
	image string
	// digest is the one that the registry had, if any did.
	digest string
	pod    *corev1.Pod
}

// TestSavingFromNodes has steps that build on each other.
func TestSavingFromNodes(t *testing.T) {
	nodes := cluster.AddNodes(t, cluster.NodeOptions{Containerd: 2, Proxy: "nftables"}, cluster.NodeOptions{DiscardLayers: true})
	second, discarding := nodes[0], nodes[1]
	// This keeps imagevault's own pods on the first node, and a Job has to get past it.
	cluster.Kubectl(t, "taint", "nodes", string(second), string(discarding), "dedicated=tenant:NoSchedule")
	u := newUser(t)
	deleted, sideLoaded := u.runMultiPlatform("deleted", second), u.runSideLoaded("side-loaded", second)
	discarded := u.runMultiPlatform("discarded", discarding)
	overriding := u.runSideLoaded("overriding", second)
	overridden := lab.PushRunnable(t, overriding.image)
	u.awaitRunning(sideLoaded.pod)
	for _, s := range []stranded{deleted, discarded} {
		u.awaitRunning(s.pod)
		cluster.Crane(t, "delete", atDigest(s.image, s.digest))
	}
	cluster.Install(t, "store.s3.bucket="+cluster.NewBucket(t), "replicas=1", "policy.rescue=All")

	var command string
	u.step("while it is off, the failure names the node and a command", func(u *user) {
		for _, s := range []stranded{deleted, sideLoaded} {
			var message string
			kubetest.Eventually(u.t, "the failure of "+s.image+" names the node", func() bool {
				message = u.awaitFailure(s.image, "NotFound")
				return strings.Contains(message, string(second))
			})
			command = regexp.MustCompile(`kubectl patch .*'`).FindString(message)
			require.Contains(u.t, command, "saveFromNodes", message)
		}
	})
	u.step("after that command, both images are saved from the second node", func(u *user) {
		cluster.Kubectl(u.t, "label", "namespace", cluster.Namespace, "--overwrite", "pod-security.kubernetes.io/enforce=privileged")
		cluster.Run(u.t, "sh", "-c", command)
		cluster.Upgrade(u.t)
		require.Equal(u.t, cluster.ContentDir, u.awaitStoreReady().NodeContentPath(), "an upgrade leaves it on")
		for _, s := range []stranded{deleted, sideLoaded} {
			status := u.awaitExported(s.image).Status
			require.Equal(u.t, []string{string(second)}, status.FromNodes)
			require.Equal(u.t, []string{nativePlatform}, status.Platforms)
			require.False(u.t, status.Public, "a node does not know who may pull an image")
		}
		require.Equal(u.t, deleted.digest, u.awaitExported(deleted.image).Status.Digest, "the index keeps its digest")
	})
	u.step("a side-loaded build replaces the one that its registry has under the tag", func(u *user) {
		kubetest.Eventually(u.t, "the node's build is stored", func() bool { return len(u.awaitExported(overriding.image).Status.FromNodes) > 0 })
		require.NotEqual(u.t, overridden, u.awaitExported(overriding.image).Status.Digest)
	})
	u.step("a node that discards layers gives its own reason", func(u *user) {
		message := u.awaitFailure(discarded.image, "LayersDiscarded")
		require.Contains(u.t, message, string(discarding))
		require.Contains(u.t, message, "imagevault import")
		u.awaitPhase(discarded.image, v1alpha1.PhaseFailed)
		require.NotContains(u.t, keysOf(u.t, u.bucket()), strings.TrimPrefix(discarded.digest, "sha256:"))
	})

	ids := map[string]string{deleted.image: u.idInside(deleted.pod), sideLoaded.image: u.idInside(sideLoaded.pod)}
	second.Remove(t) // from here on, the store has the only copies
	u.step("the first node runs both through rescue", func(u *user) {
		awaitRescueReady(u.t)
		for image, pod := range u.runOnFirstNode(deleted.image, sideLoaded.image) {
			require.Regexp(u.t, "^"+rescueHost+"/rescue/.*@"+u.awaitExported(image).Status.Digest+"$", pod.Spec.Containers[0].Image)
			require.Equal(u.t, ids[image], u.idInside(pod))
		}
	})
	u.step("the first node runs both after a restore", func(u *user) {
		const prefix = cluster.Registry + "/restored"
		useMinIO(u.t)
		output := u.onStore("restore", "--to", prefix, deleted.image, sideLoaded.image)
		for restored, pod := range u.runOnFirstNode(prefix+"/"+deleted.image, prefix+"/"+sideLoaded.image) {
			// The node has the layers since the rescue, so Pull is what checks those in the registry.
			require.Contains(u.t, output, lab.Pull(u.t, restored))
			require.Equal(u.t, restored, pod.Spec.Containers[0].Image)
			require.Equal(u.t, ids[strings.TrimPrefix(restored, prefix+"/")], u.idInside(pod))
		}
	})
}

func (u *user) startOn(node cluster.Node, image string) *corev1.Pod {
	u.t.Helper()
	pod := u.newPod(image)
	pod.Spec.NodeName = string(node)
	u.add(pod)
	return pod
}

// runMultiPlatform pushes an index, of which the node pulls only its own platform.
func (u *user) runMultiPlatform(repository string, node cluster.Node) stranded {
	image := u.image(repository)
	digest := lab.Push(u.t, image, mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: lab.RandomImage(u.t, "linux/s390x"), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}},
		mutate.IndexAddendum{Add: lab.RunnableImage(u.t), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}}},
	))
	return stranded{image: image, digest: digest, pod: u.startOn(node, image)}
}

// runSideLoaded gives the node an archive in the format of `docker save`.
func (u *user) runSideLoaded(repository string, node cluster.Node) stranded {
	image, archive := u.image(repository), filepath.Join(u.t.TempDir(), "image.tar")
	tag, err := name.NewTag(image)
	require.NoError(u.t, err)
	require.NoError(u.t, tarball.WriteToFile(archive, tag, lab.RunnableImage(u.t)))
	node.Ctr(u.t, "images", "import", archive)
	return stranded{image: image, pod: u.startOn(node, image)}
}

// runOnFirstNode returns a running pod for each image.
func (u *user) runOnFirstNode(images ...string) map[string]*corev1.Pod {
	u.t.Helper()
	pods := map[string]*corev1.Pod{}
	for _, image := range images {
		pods[image] = u.startOn(cluster.FirstNode, image)
	}
	for image, pod := range pods {
		pods[image] = u.awaitRunning(pod)
	}
	return pods
}

// idInside reads the random text that tells one [lab.RunnableImage] from another.
func (u *user) idInside(pod *corev1.Pod) string {
	u.t.Helper()
	id := cluster.Kubectl(u.t, "exec", pod.Name, "-n", u.namespace, "--", "/busybox", "cat", "/id")
	require.NotEmpty(u.t, id)
	return id
}
