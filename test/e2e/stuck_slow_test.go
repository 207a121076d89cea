//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

// slowRegistry sends the blobs of repositories named slow-* at a limited rate, until speedUp.
type slowRegistry struct {
	v1alpha1.Registry
	t       *testing.T
	behind  *lab.Registry
	speedUp func()
}

func startSlowRegistry(t *testing.T, bytesPerSecond int) *slowRegistry {
	behind, fast := lab.StartRegistry(t), make(chan struct{})
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: behind.Host})
	host := serveToPods(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/slow-") && strings.Contains(r.URL.Path, "/blobs/") {
			w = throttled{w, bytesPerSecond, fast}
		}
		proxy.ServeHTTP(w, r)
	})
	registry := &slowRegistry{v1alpha1.Registry{Host: host, PlainHTTP: true}, t, behind, sync.OnceFunc(func() { close(fast) })}
	t.Cleanup(registry.speedUp)
	return registry
}

// push returns the reference of a new image with one layer.
func (r *slowRegistry) push(name string, size int64) string {
	image, err := random.Image(size, 1)
	require.NoError(r.t, err)
	lab.Push(r.t, r.behind.Host+"/"+name+":v1", image)
	return r.Host + "/" + name + ":v1"
}

type throttled struct {
	http.ResponseWriter
	bytesPerSecond int
	fast           <-chan struct{}
}

func (w throttled) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		var n int
		select {
		case <-w.fast:
			n, err = w.ResponseWriter.Write(data[written:])
		case <-time.After(time.Second):
			n, err = w.ResponseWriter.Write(data[written:min(written+w.bytesPerSecond, len(data))])
			w.ResponseWriter.(http.Flusher).Flush()
		}
		written += n
	}
	return written, err
}

// abandon deletes the user's pods, and then an image's ClusterImage.
func (u *user) abandon(image string) {
	cluster.Kubectl(u.t, "delete", "pods", "--all", "-n", u.namespace)
	require.NoError(u.t, u.Delete(u.t.Context(), u.record(image)))
}

func testSlowRegistryLeavesASlot(t *testing.T) {
	u, slow := newUser(t), startSlowRegistry(t, 1)
	u.changeStore(func(spec *v1alpha1.ImageStoreSpec) {
		spec.MaxConcurrentJobs, spec.Registries = 2, []v1alpha1.Registry{slow.Registry}
	})
	tenants := map[string]*user{}
	for n := range 2 {
		image, tenant := slow.push(fmt.Sprint("slow-", n), 1024), newUser(t)
		tenant.add(tenant.newIdlePod(image))
		tenant.awaitPhase(image, v1alpha1.PhaseExporting)
		tenants[image] = tenant
	}
	u.backUp("healthy")

	for image, tenant := range tenants {
		require.Zero(t, u.awaitPhase(image, v1alpha1.PhaseExporting).Status.Attempts)
		tenant.abandon(image)
	}
	awaitNoJobs(t)
}

func testSmallImageBesideALargeOne(t *testing.T) {
	u, slow := newUser(t), startSlowRegistry(t, 16<<10)
	u.changeStore(func(spec *v1alpha1.ImageStoreSpec) {
		spec.MaxConcurrentJobs, spec.Registries, spec.Suspend = 1, []v1alpha1.Registry{slow.Registry}, true
	})
	small, large := slow.push("small", 1024), slow.push("slow-large", 4<<20)
	u.add(u.newIdlePod(small, large))
	for _, image := range []string{small, large} {
		kubetest.Await(t, u, u.record(image), func(record *v1alpha1.ClusterImage) bool { return record.Status.LastUsedAt != nil })
	}
	u.editStore(func(store *v1alpha1.ImageStore) { store.Spec.Suspend = false })

	u.awaitExported(small)
	job := u.awaitPhase(large, v1alpha1.PhaseExporting).Status.Job
	require.Contains(t, cluster.Kubectl(t, "get", "job", job, "-n", cluster.Namespace, "-o", "yaml"), u.record(small).Name, "they share the Job")
	kubetest.EventuallySlowly(t, "kubectl shows the progress", func() bool {
		return strings.Contains(cluster.Kubectl(t, "get", "clusterimage", u.record(large).Name), "% of 4.0 MiB")
	})
	slow.speedUp()
	require.Empty(t, u.awaitExported(large).Status.Progress)
}

func testDeadlineCountsFromTheLastProgress(t *testing.T) {
	const deadlineSeconds = 10
	u, slow, stalled := newUser(t), startSlowRegistry(t, 16<<10), startSlowRegistry(t, 1)
	u.changeStore(func(spec *v1alpha1.ImageStoreSpec) {
		spec.Job.ActiveDeadlineSeconds, spec.Registries = new(int64(deadlineSeconds)), []v1alpha1.Registry{slow.Registry, stalled.Registry}
	})
	long, hopeless := slow.push("slow-long", 4<<20), stalled.push("slow-hopeless", 1024)
	u.add(u.newIdlePod(long))
	job := kubetest.Await(t, u, u.record(long), func(record *v1alpha1.ClusterImage) bool { return record.Status.Progress != "" }).Status.Job

	// This Job starts later, so the first one is past the deadline by the time that this one fails.
	u.add(u.newIdlePod(hopeless))
	require.Contains(t, u.awaitFailure(hopeless, "DeadlineExceeded"), "less than 1 KiB a second")
	require.Equal(t, job, u.awaitPhase(long, v1alpha1.PhaseExporting).Status.Job)
	slow.speedUp()
	u.awaitExported(long)
	u.abandon(hopeless)
}
