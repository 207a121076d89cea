//go:build bench

package bench

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

const (
	floodPodsPerSecond = 20
	floodImagesPerPod  = 10
	// floodLimit is the chart's default. The recorders' queues, which are in flight when it is reached, come on top.
	floodLimit, floodOvershoot = 500, 50
)

// BenchmarkFlood holds exports and admission to their usual targets while one namespace makes up
// references. It is under Enforce, so its images are awaited, and go before everyone else's.
func BenchmarkFlood(b *testing.B) {
	const singles, rounds = 9, 1000
	c := cluster.Client(b)
	cluster.Install(b, "store.s3.bucket="+cluster.NewBucket(b), "policy.mode=Enforce", "policy.namespaceSelector.matchLabels.backup=enforced")
	pods, d := &podMaker{b: b, client: c, images: seedRecords(b, c, 2*rounds)}, newDeployer(b)
	flooded, enforced, idle := cluster.NewNamespace(b), cluster.NewNamespace(b), cluster.NewNamespace(b)
	cluster.Kubectl(b, "label", "namespace", flooded, enforced, "backup=enforced")
	require.NoError(b, c.Create(b.Context(), &v1alpha1.ImagePolicy{
		ObjectMeta: metav1.ObjectMeta{Name: "capture"},
		Spec:       v1alpha1.ImagePolicySpec{NamespaceSelector: metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: d.namespace}}},
	}))
	startIdleWebhook(b, idle)
	pods.awaitWebhooks(enforced, idle)
	d.emptyJobs(1, 1)
	d.deploy(1)

	stop := flood(b, c, flooded)
	defer stop()
	exports, jobs := interleave(singles, func() time.Duration { return d.untilExported(d.newPods(1)) }, func() time.Duration { return d.emptyJobs(1, 1) })
	ours, peer := interleave(rounds, func() time.Duration { return pods.create(enforced) }, func() time.Duration { return pods.create(idle) })
	madeUp := stop()

	var recorded v1alpha1.ClusterImageList
	require.NoError(b, c.List(b.Context(), &recorded, client.MatchingLabels{v1alpha1.LabelFirstSeenIn: flooded}))
	report(
		figure{name: fmt.Sprintf("flood: records of %d made-up references", madeUp), unit: "records", ours: float64(len(recorded.Items)), atMost: floodLimit + floodOvershoot},
		figure{name: "flood: another's image to Exported, median", unit: "s", ours: exports.percentile(50, time.Second), peer: jobs.percentile(50, time.Second), atMost: 1},
		figure{name: "flood: another's image to Exported, slowest", unit: "s", ours: exports.percentile(100, time.Second), peer: jobs.percentile(100, time.Second)},
		figure{name: "flood: another's pod under Enforce, median", unit: "ms", ours: ours.percentile(50, time.Millisecond), peer: peer.percentile(50, time.Millisecond), atMost: 1.15},
	)
}

// flood returns once the namespace has been told of its limit, and goes on until it is stopped.
func flood(b *testing.B, c client.Client, namespace string) (stop func() (madeUp int64)) {
	var made atomic.Int64
	var told atomic.Bool
	var flooding sync.WaitGroup
	ctx, cancel := context.WithCancel(b.Context())
	ticks := time.Tick(time.Second / floodPodsPerSecond)
	try := func() {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "flood-"}}
		for n := range floodImagesPerPod {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: fmt.Sprint("c", n), Image: fmt.Sprintf("%s/made-up/%d:v1", cluster.Registry, made.Add(1))})
		}
		if err := c.Create(ctx, pod); err != nil && strings.Contains(err.Error(), fmt.Sprintf("at its limit of %d images", floodLimit)) {
			told.Store(true)
		}
	}
	flooding.Go(func() {
		for ; ctx.Err() == nil; <-ticks {
			flooding.Go(try)
		}
	})
	kubetest.Eventually(b, "the namespace is told of its limit", told.Load)
	return func() int64 {
		cancel()
		flooding.Wait()
		return made.Load()
	}
}
