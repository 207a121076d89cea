//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/test/cluster"
)

func testShortLivedPod(t *testing.T) {
	u := newUser(t)
	u.changeStore(func(spec *v1alpha1.ImageStoreSpec) { spec.Suspend = true })
	image, digest := u.pushPrivate("ran")
	other, _ := u.pushPrivate("other")
	pod := u.newPod(image)
	pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{u.addPullSecret("ci", cluster.Password)}
	u.add(pod)
	u.awaitRunning(pod)
	u.awaitFailure(image, "StoreSuspended")
	require.NoError(t, u.Delete(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: u.namespace, Name: "ci"}}))

	late := u.newIdlePod(other)
	late.Spec.ImagePullSecrets = pod.Spec.ImagePullSecrets
	u.add(late)
	u.awaitFailure(other, "StoreSuspended")
	cluster.Kubectl(t, "delete", "pods", "--all", "-n", u.namespace)
	require.NoError(t, u.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: u.namespace}}))

	u.editStore(func(store *v1alpha1.ImageStore) { store.Spec.Suspend = false })
	require.Equal(t, digest, u.awaitExported(image).Status.Digest)
	require.Contains(t, u.awaitFailure(other, "Unauthorized"), "no pull secret matches")
	require.NotContains(t, cluster.Kubectl(t, "get", "clusterimages", "-o", "yaml"), cluster.Password)
	for _, manager := range managerPods(t) {
		require.NotContains(t, cluster.Kubectl(t, "logs", "-n", cluster.Namespace, manager), cluster.Password)
	}
}
