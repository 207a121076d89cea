//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

// fallbackFile is the one in docs/serve.md.
const fallbackFile = `server = "http://%s"
capabilities = ["pull", "resolve"]

[host."https://%s"]
  capabilities = ["pull", "resolve"]
`

func TestFallback(t *testing.T) {
	u, bucket := newUser(t), cluster.NewBucket(t)
	cluster.Install(t, "store.s3.bucket="+bucket, "replicas=1", "policy.rescue=Public")
	app, appDigest := u.pushRunnable("app")
	data, dataDigest := u.pushRunnable("data")
	private, privateDigest := u.pushPrivate("private")
	known := withImageVolume(u.newIdlePod(app, private), data)
	known.Spec.ImagePullSecrets = []corev1.LocalObjectReference{u.addPullSecret("login", cluster.Password)}
	u.add(known)
	for _, image := range []string{app, data, private, cluster.PauseImage} {
		u.awaitExported(image)
	}

	absolute, err := filepath.Abs("../../" + program)
	require.NoError(t, err)
	// The first node's name is one that all nodes resolve and reach.
	served := lab.ServeAt(t, string(cluster.FirstNode), absolute, "--public-only", "--store", "s3://"+bucket, "--s3-endpoint", cluster.S3Endpoint)
	cluster.Stop(t, "registry")
	cluster.Stop(t, "system") // it has the pause image
	added := cluster.AddNodes(t, cluster.NodeOptions{Containerd: 2, Proxy: "nftables"}, cluster.NodeOptions{})
	for _, node := range added {
		// Once the node has its fallback, the canary can pull the pause image at any moment.
		require.Empty(t, node.Ctr(t, "images", "list", "--quiet"))
		for _, registry := range []string{cluster.Registry, cluster.PrivateRegistry, "system.test"} {
			dir := filepath.Join(cluster.Dir(t), "nodes", string(node), "certs.d", registry)
			require.NoError(t, os.MkdirAll(dir, 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(dir, "hosts.toml"), fmt.Appendf(nil, fallbackFile, served.Host, registry), 0o600))
		}
	}
	node, withoutVolume := added[0], u.startOn(added[1], app) // only containerd 2 mounts image volumes

	pod, stranger := withImageVolume(u.newPod(app), data), u.newPod(private)
	for _, each := range []*corev1.Pod{pod, stranger} {
		each.Spec.NodeName = string(node)
		u.add(each)
	}
	running := u.awaitRunning(pod)
	require.EqualValues(t, 1, running.Generation, "the pod's spec was never changed")
	require.EqualValues(t, 1, u.awaitRunning(withoutVolume).Generation)
	require.Equal(t, app, running.Spec.Containers[0].Image)
	require.Empty(t, running.Annotations)
	require.Contains(t, node.Images(t, appDigest), app)
	require.Contains(t, node.Images(t, dataDigest), data)
	require.Contains(t, cluster.Kubectl(t, "exec", "-n", u.namespace, pod.Name, "--", "/busybox", "ls", "/data"), "busybox")

	// Its registry is healthy and answers 401, after which containerd asks the fallback.
	refused := kubetest.Await(t, u, stranger, func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
			return s.State.Running != nil || inventory.PullFailed(s.State.Waiting)
		})
	})
	require.Nil(t, refused.Status.ContainerStatuses[0].State.Running)
	require.Empty(t, node.Images(t, privateDigest))

	requireServeGoesWithTheRelease(t)
}

func withImageVolume(pod *corev1.Pod, image string) *corev1.Pod {
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{Image: &corev1.ImageVolumeSource{Reference: image}}}}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	return pod
}
