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
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

// bookkeeping is the part of a status that a working manager changes as time passes or pods arrive.
var bookkeeping = []string{"conditions", "lastUsedAt", "awaitedAt", "triedWith", "probedSettings", "verify", "verifiedAt", "displaySize", "sourceCheck"}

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
	// A change of a CRD ends plain watches of its kind, and informers take them up again.
	informers, err := cache.New(cluster.Config(u.t), cache.Options{Scheme: u.Scheme(), ByObject: map[client.Object]cache.ByObject{
		&batchv1.Job{}: {Label: labels.SelectorFromSet(labels.Set(exportPods))},
	}})
	require.NoError(u.t, err)
	for _, kind := range []client.Object{&batchv1.Job{}, &v1alpha1.ClusterImage{}} {
		informer, err := informers.GetInformer(u.t.Context(), kind)
		require.NoError(u.t, err)
		_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: log.note, UpdateFunc: func(_, object any) { log.note(object) }})
		require.NoError(u.t, err)
	}
	var following sync.WaitGroup
	u.t.Cleanup(following.Wait)
	following.Go(func() { assert.NoError(u.t, informers.Start(u.t.Context())) })
	require.True(u.t, informers.WaitForCacheSync(u.t.Context()))
	return log
}

func (l *exportLog) note(object any) {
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
