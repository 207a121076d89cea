//go:build bench

package bench

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

// The names under which the API server knows the entries of the chart's policy.
const (
	enforceEntry = "default.validate.imagevault.dev"
	recordEntry  = "default.record.imagevault.dev"
)

// BenchmarkAdmission times the creation of pods in two namespaces: one is under Enforce, and the
// other calls a webhook that does nothing. A third shows what our entries cost the API server alone.
func BenchmarkAdmission(b *testing.B) {
	const images, warmUp, rounds = 10_000, 200, 2000
	c := cluster.Client(b)
	cluster.Install(b, "policy.mode=Enforce", "policy.namespaceSelector.matchLabels.backup=enforced")
	pods := &podMaker{b: b, client: c, images: seedRecords(b, c, images)}
	enforced, idle := cluster.NewNamespace(b), cluster.NewNamespace(b)
	cluster.Kubectl(b, "label", "namespace", enforced, "backup=enforced")
	startIdleWebhook(b, idle)
	pods.awaitWebhooks(enforced, idle)

	ours := func() time.Duration { return pods.create(enforced) }
	peer := func() time.Duration { return pods.create(idle) }
	interleave(warmUp, ours, peer)
	before := webhookCalls(b)
	oursTook, peerTook := interleave(rounds, ours, peer)

	before[enforceEntry] += rounds
	before[recordEntry] += rounds
	before[idleEntry] += rounds
	require.Equal(b, before, webhookCalls(b), "each pod must call each entry of its own webhook once, and no other")
	pods.images.requireUntouched(b, c)
	at := func(name string, percent, atMost float64) figure {
		return figure{
			name: "create a pod under Enforce, " + name, unit: "ms", atMost: atMost,
			ours: oursTook.percentile(percent, time.Millisecond), peer: peerTook.percentile(percent, time.Millisecond),
		}
	}
	report(at("median", 50, 1.15), at("p99", 99, 0))

	copied := cluster.NewNamespace(b)
	copyEntriesToIdleWebhook(b, c, copied, enforceEntry, recordEntry)
	floor := func() time.Duration { return pods.create(copied) }
	kubetest.Eventually(b, "the copies are called", func() bool { return floor() > 0 && webhookCalls(b)[copyPrefix+recordEntry] > 0 })
	interleave(warmUp, floor, peer)
	floorTook, peerTook := interleave(rounds, floor, peer)
	report(figure{
		name: "create a pod with the idle webhook behind our entries, median", unit: "ms",
		ours: floorTook.percentile(50, time.Millisecond), peer: peerTook.percentile(50, time.Millisecond),
	})
}

// podMaker makes pods that are never scheduled. Each has two images that no pod before it had, so
// the manager has not seen them in admission yet.
type podMaker struct {
	b      *testing.B
	client client.Client
	images records
	made   int
}

func (m *podMaker) next(namespace string) *corev1.Pod {
	m.made++
	image := func(offset int) string { return m.images[(2*m.made+offset)%len(m.images)].Spec.Image }
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("pod-", m.made), Labels: map[string]string{"app": "shop"}},
		Spec: corev1.PodSpec{
			SchedulerName: "nobody",
			Containers:    []corev1.Container{{Name: "app", Image: image(0)}, {Name: "sidecar", Image: image(1)}},
		},
	}
}

func (m *podMaker) create(namespace string) time.Duration {
	pod, start := m.next(namespace), time.Now()
	err := m.client.Create(m.b.Context(), pod)
	took := time.Since(start)
	require.NoError(m.b, err)
	return took
}

// awaitWebhooks waits until Enforce denies an unknown image and the idle webhook admits it.
func (m *podMaker) awaitWebhooks(enforced, idle string) {
	const unknown = cluster.Registry + "/unknown:v1"
	try := func(namespace string) error {
		pod := m.next(namespace)
		pod.Spec.Containers[0].Image = unknown
		return m.client.Create(m.b.Context(), pod, client.DryRunAll)
	}
	kubetest.Eventually(m.b, "Enforce denies an unknown image", func() bool {
		err := try(enforced)
		return err != nil && strings.Contains(err.Error(), unknown)
	})
	kubetest.Eventually(m.b, "the idle webhook answers", func() bool { return try(idle) == nil && webhookCalls(m.b)[idleEntry] > 0 })
}

var callCounter = regexp.MustCompile(`(?m)^apiserver_admission_webhook_request_total\{.*\bname="([^"]+)".*\} (\S+)$`)

// webhookCalls returns the API server's own count for each webhook entry.
func webhookCalls(b *testing.B) map[string]float64 {
	calls := map[string]float64{}
	for _, match := range callCounter.FindAllStringSubmatch(cluster.Kubectl(b, "get", "--raw", "/metrics"), -1) {
		count, err := strconv.ParseFloat(match[2], 64)
		require.NoError(b, err)
		calls[match[1]] += count
	}
	return calls
}
