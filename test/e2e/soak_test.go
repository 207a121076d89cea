//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/s3"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/verify"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

const imagesPerFault = 8

// TestSoak has pods arrive under Wait while parts fail. SOAK_ROUNDS says how often each fault
// happens, and SOAK_SEED in which order.
func TestSoak(t *testing.T) {
	rounds, seed := setting(t, "SOAK_ROUNDS"), setting(t, "SOAK_SEED")
	u, bucket := newUser(t), cluster.NewBucket(t)
	cluster.Install(t, "store.s3.bucket="+bucket)
	u.addPolicy(waitMode)
	u.awaitGating()
	u.awaitStoreReady()
	s := openBucket(t, bucket)
	stopAuditing := u.auditExported(s)
	defer stopAuditing()

	random, digests := rand.New(rand.NewPCG(uint64(seed), 0)), map[string]string{}
	arrivals, cancel := context.WithCancel(t.Context())
	var arriving sync.WaitGroup
	defer func() { cancel(); arriving.Wait() }()
	for range rounds {
		for _, at := range random.Perm(len(faults)) {
			t.Log("fault:", faults[at].name)
			for range imagesPerFault {
				image, delay := u.image(fmt.Sprint("app-", len(digests))), time.Duration(random.IntN(3000))*time.Millisecond
				digests[image] = lab.PushImage(t, image)
				arriving.Go(func() { u.arrive(arrivals, image, delay) })
			}
			faults[at].cause(u)
		}
	}

	for image, digest := range digests {
		require.Equal(t, digest, u.awaitExported(image).Status.Digest)
	}
	requireServed(t, lab.ServeBucket(t, cluster.S3Endpoint, bucket, ""), digests)
	holds, err := s.Holds(t.Context())
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(holds), len(digests))
	require.Zero(t, verify.New(s, verify.Content).Verify(t.Context(), holds...))
	kubetest.Eventually(t, "every pod exists, and none waits", func() bool {
		var pods corev1.PodList
		require.NoError(t, u.List(t.Context(), &pods, client.InNamespace(u.namespace)))
		return len(pods.Items) == len(digests) && !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return waits(&pod) })
	})
	awaitNoJobs(t)
}

func setting(t *testing.T, name string) int {
	value, err := strconv.Atoi(cmp.Or(os.Getenv(name), "1"))
	require.NoError(t, err, name)
	return value
}

var faults = []struct {
	name  string
	cause func(*user)
}{
	{"the leader is killed", func(u *user) {
		u.awaitJob()
		u.killLeader()
	}},
	{"Jobs are deleted", func(u *user) { u.awaitJob(); u.deleteOwn("jobs", "--all") }},
	{"their pods are deleted", func(u *user) { u.awaitJob(); u.deleteOwn("pods", "-l", "app.kubernetes.io/component=job") }},
	{"the registry restarts", func(u *user) { u.awaitJob(); u.restart("registry") }},
	{"the object store restarts", func(u *user) { u.awaitJob(); u.restart("s3") }},
	{"the API server restarts", func(u *user) { u.awaitJob(); u.restart("apiserver") }},
	{"the release is upgraded", func(u *user) { cluster.Upgrade(u.t, fmt.Sprint("podLabels.soak=at-", time.Now().Unix())) }},
	{"a registry is slow", (*user).exportFromSlowRegistry},
	{"the store is pruned", (*user).pruneBesideJobs},
}

func (u *user) pruneBesideJobs() {
	useMinIO(u.t)
	u.awaitJob()
	u.onStore("prune")
}

// exportFromSlowRegistry has a Job hang until another image has got past it.
func (u *user) exportFromSlowRegistry() {
	slow, tenant := startSlowRegistry(u.t, 1), newUser(u.t)
	u.editStore(func(store *v1alpha1.ImageStore) { store.Spec.Registries = []v1alpha1.Registry{slow.Registry} })
	image := slow.push("slow-app", 1024)
	tenant.arrive(u.t.Context(), image, 0)
	tenant.awaitPhase(image, v1alpha1.PhaseExporting)
	healthy, _ := tenant.pushRunnable("healthy")
	tenant.arrive(u.t.Context(), healthy, 0)
	tenant.awaitExported(healthy)
	slow.speedUp()
	tenant.awaitExported(image)
}

// killLeader sends SIGKILL, so the lease is not handed over and has to run out.
func (u *user) killLeader() {
	kubetest.EventuallySlowly(u.t, "a leader is killed", func() bool {
		leader := u.leader()
		if leader == nil || len(leader.Status.ContainerStatuses) == 0 {
			return false
		}
		container := strings.TrimPrefix(leader.Status.ContainerStatuses[0].ContainerID, "containerd://")
		_, _, err := cluster.Try(u.t, "ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "SIGKILL", container)
		return err == nil
	})
}

func (u *user) deleteOwn(what ...string) {
	cluster.Kubectl(u.t, append([]string{"delete", "-n", cluster.Namespace, "--force", "--grace-period=0", "--wait=false", "--ignore-not-found"}, what...)...)
}

func (u *user) restart(part string) {
	cluster.Stop(u.t, part)
	cluster.Start(u.t, part)
}

// awaitJob lets a fault strike work in progress.
func (u *user) awaitJob() {
	kubetest.Eventually(u.t, "a Job has a pod", func() bool {
		return cluster.Kubectl(u.t, "get", "pods", "-n", cluster.Namespace, "-l", "app.kubernetes.io/component=job", "-o", "name") != ""
	})
}

// arrive creates a pod as a controller would: again and again, until it exists.
func (u *user) arrive(ctx context.Context, image string, delay time.Duration) {
	pod := u.newIdlePod(image)
	_ = wait.PollUntilContextCancel(ctx, delay+100*time.Millisecond, false, func(ctx context.Context) (bool, error) {
		return client.IgnoreAlreadyExists(u.Create(ctx, pod.DeepCopy())) == nil, nil
	})
}

func openBucket(t *testing.T, bucket string) *store.Store {
	storage, err := s3.New(backend.S3{Bucket: bucket, Endpoint: cluster.S3Endpoint, AccessKeyID: cluster.Login, SecretAccessKey: cluster.Password}, nil)
	require.NoError(t, err)
	s, err := store.Open(t.Context(), storage)
	require.NoError(t, err)
	return s
}

// auditExported looks in the store for each version of a record that says Exported.
func (u *user) auditExported(s *store.Store) (stop func()) {
	ctx, cancel := context.WithCancel(u.t.Context())
	found := map[string]bool{}
	var auditing sync.WaitGroup
	auditing.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			var records v1alpha1.ClusterImageList
			_ = u.List(ctx, &records) // the API server may be down, as may the store
			for _, record := range records.Items {
				if ref, _ := imageref.Parse(record.Spec.Image); record.Status.Phase == v1alpha1.PhaseExported && !found[record.ResourceVersion] {
					_, err := s.Find(ctx, ref)
					found[record.ResourceVersion] = err == nil || !assert.False(u.t, store.Lacks(err), "%s says Exported: %v", ref, err)
				}
			}
		}, 250*time.Millisecond)
	})
	return func() {
		cancel()
		auditing.Wait()
		assert.NotEmpty(u.t, found, "nothing was audited")
	}
}
