//go:build e2e

package e2e

import (
	"encoding/json"
	"slices"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

// bookkeeping is the part of a status that a working manager changes as time passes or pods arrive.
var bookkeeping = []string{"conditions", "lastUsedAt", "awaitedAt", "triedWith", "probedSettings", "verify", "verifiedAt", "sourceCheck"}

// customResources returns what must outlast an upgrade of each of imagevault's objects. It reads them
// as JSON, because the checkout's Go types would hide a field that they have lost.
func (u *user) customResources() map[string]any {
	var list struct{ Items []unstructured.Unstructured }
	require.NoError(u.t, json.Unmarshal([]byte(cluster.Kubectl(u.t, "get", "imagevault", "-o", "json")), &list))
	resources, kinds := map[string]any{}, sets.New[string]()
	for _, item := range list.Items {
		for _, field := range bookkeeping {
			unstructured.RemoveNestedField(item.Object, "status", field)
		}
		kinds.Insert(item.GetKind())
		resources[item.GetKind()+"/"+item.GetName()] = map[string]any{"uid": item.GetUID(), "spec": item.Object["spec"], "status": item.Object["status"]}
	}
	require.Subset(u.t, sets.List(kinds), []string{"ClusterImage", "ClusterImageExport", "ImagePolicy", "ImageStore"})
	return resources
}

// awaitAllExported waits until the manager has nothing left to do.
func (u *user) awaitAllExported() {
	u.t.Helper()
	u.awaitStoreReady()
	kubetest.Eventually(u.t, "every image is exported and ready", func() bool {
		var records v1alpha1.ClusterImageList
		require.NoError(u.t, u.List(u.t.Context(), &records))
		return !slices.ContainsFunc(records.Items, func(record v1alpha1.ClusterImage) bool { return !atRest(&record) })
	})
	awaitNoJobs(u.t)
}

func atRest(record *v1alpha1.ClusterImage) bool {
	status := record.Status
	return status.Phase == v1alpha1.PhaseExported && status.Job == "" && kube.Ready(status.Conditions).Status == metav1.ConditionTrue
}

// exportLog is what was exported since [user.watchExports]. Jobs are deleted when they end, so only a watch sees all.
type exportLog struct {
	*user
	mutex sync.Mutex
	// jobs are the export Jobs that were created, and namedJobs those that some image's status named.
	jobs, namedJobs sets.Set[string]
	// images are those that were at any time not exported, or had a Job.
	images sets.Set[string]
}

func (u *user) watchExports() *exportLog {
	log := &exportLog{user: u, jobs: sets.New[string](), namedJobs: sets.New[string](), images: sets.New[string]()}
	log.follow(&batchv1.JobList{}, client.InNamespace(cluster.Namespace), exportPods)
	log.follow(&v1alpha1.ClusterImageList{})
	return log
}

func (l *exportLog) follow(kind client.ObjectList, options ...client.ListOption) {
	require.NoError(l.t, l.List(l.t.Context(), kind, options...))
	fromNow := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: kind.GetResourceVersion()}}
	events, err := l.Watch(l.t.Context(), kind, append(options, fromNow)...)
	require.NoError(l.t, err)
	var following sync.WaitGroup
	l.t.Cleanup(following.Wait)
	following.Go(func() {
		defer events.Stop()
		for event := range events.ResultChan() {
			if l.t.Context().Err() == nil && assert.NotEqual(l.t, watch.Error, event.Type, "%v", event.Object) {
				l.note(event.Object)
			}
		}
		assert.Error(l.t, l.t.Context().Err(), "the watch of %T ended before the test", kind)
	})
}

func (l *exportLog) note(object runtime.Object) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	switch object := object.(type) {
	case *batchv1.Job:
		l.jobs.Insert(object.Name)
	case *v1alpha1.ClusterImage:
		if !atRest(object) {
			l.images.Insert(object.Spec.Image)
		}
		if object.Status.Job != "" {
			l.namedJobs.Insert(object.Status.Job)
		}
	}
}

// assertOnly checks that one image was exported, and that no export Job ran for anything else.
func (l *exportLog) assertOnly(image string) {
	l.t.Helper()
	l.mutex.Lock()
	defer l.mutex.Unlock()
	assert.Equal(l.t, []string{image}, sets.List(l.images), "the images that were not exported throughout")
	assert.NotEmpty(l.t, l.jobs, "the watch saw the Job of %s", image)
	assert.Empty(l.t, sets.List(l.jobs.Difference(l.namedJobs)), "export Jobs that no image asked for")
}
