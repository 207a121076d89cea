//go:build bench

package bench

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/test/cluster"
)

// whileNamespacesComeAndGo creates and deletes a namespace each second, from before work begins until it ends.
func whileNamespacesComeAndGo(b *testing.B, c client.Client, work func()) {
	cycle := func() {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "brief-"}}
		if assert.NoError(b, c.Create(b.Context(), namespace)) {
			assert.NoError(b, c.Delete(b.Context(), namespace))
		}
	}
	cycle()
	done := make(chan struct{})
	var churn sync.WaitGroup
	churn.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(time.Second):
				cycle()
			}
		}
	})
	defer churn.Wait()
	defer close(done)
	work()
}

// replaceScheduler binds imagevault's own pods to the node. The real scheduler would hold every pod of the
// cluster in memory, for which a machine that also runs the API server has no room.
func replaceScheduler(b *testing.B, c client.Client) {
	cluster.Stop(b, "scheduler")
	ctx, stop := context.WithCancel(context.Background())
	var binder sync.WaitGroup
	// It polls, because the API server closes watches that fall behind while the cluster is filled.
	binder.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			var pods corev1.PodList
			err := c.List(ctx, &pods, client.InNamespace(cluster.Namespace))
			for _, pod := range pods.Items {
				if pod.Spec.NodeName == "" {
					binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: "node"}}
					err = errors.Join(err, c.SubResource("binding").Create(ctx, &pod, binding))
				}
			}
			if err != nil && ctx.Err() == nil {
				b.Log("Cannot bind a pod; will try again:", err)
			}
		}, 100*time.Millisecond)
	})
	b.Cleanup(func() { stop(); binder.Wait() })
}
