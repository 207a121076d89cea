package snapshot

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestLargeSnapshotsAreCutIntoOrdersThatFit(t *testing.T) {
	var list settled
	for i := range 1000 {
		list.Images = append(list.Images, Image{Reference: fmt.Sprint("registry.test/app:", i), Digest: digest.FromString("").String(), Usage: snapshots.Usage{Namespaces: make([]string, i%500*10)}})
	}
	var again []Image
	for _, part := range list.parts() {
		_, err := work.Order{Details: Order{Images: part}}.Encode()
		require.NoError(t, err)
		require.LessOrEqual(t, len(part), work.MaxVerifyImages)
		again = append(again, part...)
	}
	assert.Equal(t, list.Images, again)
}

// largeCluster has 5,000 images with ten workloads each, and a sidecar in 30,000 workloads. Most of those are in one
// namespace, and every name is random.
func largeCluster() []wanted {
	sidecar := wanted{Image: "registry.test/sidecar:v1", Usage: snapshots.Usage{Namespaces: []string{"large", "small"}}}
	for range 30_000 {
		sidecar.Workloads = append(sidecar.Workloads, snapshots.Workload{Namespace: "large", Kind: "Deployment", Name: rand.Text()})
	}
	sidecar.Workloads = append(sidecar.Workloads,
		snapshots.Workload{Namespace: "large", Kind: "StatefulSet", Name: "runs", Running: true}, snapshots.Workload{Namespace: "small", Kind: "Job", Name: "only"})
	list := []wanted{sidecar}
	for i := range 5000 {
		image := wanted{Image: fmt.Sprint("registry.test/app:", i)}
		for range 10 {
			image.Workloads = append(image.Workloads, snapshots.Workload{Namespace: "large", Kind: "Deployment", Name: rand.Text() + rand.Text()})
		}
		list = append(list, image)
	}
	return list
}

func TestWorkloadsOfALargeClusterFitIntoOrders(t *testing.T) {
	list := largeCluster()
	fitWorkloads(list)
	sidecar := list[0]
	assert.Equal(t, 30_002, len(sidecar.Workloads)+sidecar.OmittedWorkloads)
	assert.Greater(t, len(sidecar.Workloads), 4000)
	last := sidecar.Workloads[len(sidecar.Workloads)-2:]
	assert.Equal(t, []string{"runs", "only"}, []string{last[0].Name, last[1].Name}, "neither what runs nor a small namespace gives way")
	assert.Len(t, list[1].Workloads, 10)

	var result settled
	for _, w := range list {
		result.Images = append(result.Images, Image{Reference: w.Image, Digest: digest.FromString(w.Image).String(), Usage: w.Usage})
		result.addFailure(w, work.Fault{Reason: work.NotFound})
	}
	for _, part := range result.parts() {
		_, err := work.Order{Details: Order{Snapshot: Description{MissingImages: result.Missing}, Images: part}}.Encode()
		require.NoError(t, err)
	}

	list = append(list, largeCluster()...)
	fitWorkloads(list)
	assert.Less(t, sizeOf(list), maxTotalUsageBytes+len(list)*100)
}

func TestALongListSpansSecretsUntilTheExportEnds(t *testing.T) {
	server := kubetest.Start(t)
	cluster := &task.Cluster{Installation: jobs.Installation{Namespace: server.Namespace(t, nil)}, Client: server, Live: server}
	export := &v1alpha1.ClusterImageExport{ObjectMeta: metav1.ObjectMeta{Name: "large"}}
	server.Add(t, export)
	secrets := func() int {
		var list corev1.SecretList
		require.NoError(t, server.List(t.Context(), &list, client.InNamespace(cluster.Namespace)))
		return len(list.Items)
	}
	written := largeCluster()
	require.NoError(t, writeList(t.Context(), cluster, export, listWanted, written))
	assert.Greater(t, secrets(), 1)
	var read []wanted
	require.NoError(t, readList(t.Context(), cluster, export, listWanted, &read))
	assert.True(t, assert.ObjectsAreEqual(written, read))
	require.NoError(t, deleteLists(t.Context(), cluster, export))
	assert.Zero(t, secrets())
}
