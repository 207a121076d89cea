package capture

import (
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/webhook/internal/leader"
)

func TestANamespaceQueuesOnlyTheImagesOfItsOwnPods(t *testing.T) {
	cluster := inventory.NewStatic(inventory.Installation{}, clock.RealClock{})
	cluster.Add(&v1alpha1.ImagePolicy{ObjectMeta: metav1.ObjectMeta{Name: "default"}, Spec: v1alpha1.ImagePolicySpec{Store: "default"}})
	for _, namespace := range []string{"shop", "other"} {
		cluster.Add(cluster.Inventory.Summarise(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "app"},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "registry.test/" + namespace + ":1"}}},
		}))
	}
	r := newRecorder(cluster.Inventory, kube.Images{}, logr.Discard())
	t.Cleanup(r.queue.ShutDown)
	w := &watcher{watch: &inventory.Watch{Inventory: cluster.Inventory}, recorder: r, resync: leader.NewTrigger()}
	w.leading.Store(true)
	set := func(name string, labels map[string]string) (queued []string) {
		old := cluster.Inventory.Namespace(name)
		cluster.Add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}})
		w.namespaceChanged(old, cluster.Inventory.Namespace(name))
		require.Zero(t, len(w.resync), "every image is to be queued")
		for r.queue.Len() > 0 {
			image, _ := r.queue.Get()
			r.queue.Done(image)
			queued = append(queued, image)
		}
		return queued
	}

	require.Empty(t, set("empty", nil))
	require.Equal(t, []string{"registry.test/shop:1"}, set("shop", nil))
	require.Empty(t, set("shop", nil))
	require.Equal(t, []string{"registry.test/shop:1"}, set("shop", map[string]string{"tier": "production"}))

	w.namespaceChanged(cluster.Inventory.Namespace("shop"), nil)
	require.Zero(t, len(w.resync)+r.queue.Len())
}
