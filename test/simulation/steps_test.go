package simulation

import (
	"fmt"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
)

// retention is the shortest that the API takes.
const retention = 5 * time.Second

// steps are what can happen. Most return at once, so that the next meets the manager at work.
var steps = []struct {
	weight int
	run    func(*world)
}{
	{18, func(w *world) { w.pods.create(w.pods.someReference()) }},
	{8, func(w *world) { w.pods.onSome(func(p *pod) { w.pods.setImage(p, w.pods.someReference()) }) }},
	{6, func(w *world) { w.pods.onSome(w.pods.sync) }},
	{10, func(w *world) { w.pods.onSome(w.pods.remove) }},
	{8, rollOut},
	{6, func(w *world) { w.upstream.pushNew(pick(w.random, w.upstream.tags())) }},
	{7, func(w *world) { w.upstream.pushTwin(pick(w.random, w.upstream.open)) }},
	{2, func(w *world) { w.upstream.remove(pick(w.random, w.upstream.tags())) }},
	{5, addHandMade},
	{2, requestExport},
	{3, startRetention},
	{2, takeSnapshot},
	{1, deleteSnapshots},
	{2, restartManager},
	{2, backUpOrRestore},
	{4, killNextJob},
	{4, stallOrResumeJobs},
	{3, takeStoreDownOrUp},
	{5, (*world).settle},
}

// rollOut moves the tag of a pod, and replaces the pod.
func rollOut(w *world) {
	w.pods.onSome(func(old *pod) {
		if tag := w.pods.reference(old); tag.Tag != "" {
			tag.Digest = ""
			w.upstream.pushNew(tag)
			w.pods.create(tag)
			w.pods.remove(old)
		}
	})
}

func addHandMade(w *world) {
	ref := pick(w.random, w.upstream.open)
	if w.random.IntN(4) == 0 {
		ref = ref.At(pick(w.random, w.upstream.history[ref]))
	}
	image := &v1alpha1.ClusterImage{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(pick(w.random, []string{"0", "z"}), "-hand-made-", w.random.Uint32())},
		Spec:       v1alpha1.ClusterImageSpec{Image: ref.String(), Keep: w.random.IntN(4) > 0},
	}
	w.t.Logf("%s is made by hand for %s, keep: %t", image.Name, ref, image.Spec.Keep)
	w.Add(w.t, image)
}

func requestExport(w *world) {
	request := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"%d"}}}`, v1alpha1.AnnotationRequestedAt, w.random.Uint32())
	draw := w.random.IntN(1000)
	if images := w.images(); len(images) > 0 {
		image := &images[draw%len(images)]
		w.t.Logf("an export of %s is requested", image.Spec.Image)
		require.NoError(w.t, client.IgnoreNotFound(w.Patch(w.t.Context(), image, client.RawPatch(types.MergePatchType, request))))
	}
}

// startRetention first lets every export end, since retention may give up an unused image that has failed.
func startRetention(w *world) {
	w.settle()
	if !w.retaining {
		w.t.Log("retention is turned on")
		w.retaining = true
		w.pods.collectImages()
		kubetest.Edit(w.t, w, w.store(), func(store *v1alpha1.ImageStore) {
			store.Spec.Retention = &v1alpha1.Retention{UnusedFor: metav1.Duration{Duration: retention}}
		})
	}
	w.awaitExpiry()
}

func takeSnapshot(w *world) {
	export := &v1alpha1.ClusterImageExport{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("snapshot-", w.random.Uint32())}}
	export.Spec.DeletionPolicy = v1alpha1.DeletionDelete
	for _, tenant := range w.tenants {
		export.Spec.Namespaces = append(export.Spec.Namespaces, v1alpha1.NamespaceName(tenant))
	}
	w.t.Logf("%s is taken", export.Name)
	w.Add(w.t, export)
}

func deleteSnapshots(w *world) {
	w.t.Log("the snapshots are deleted")
	require.NoError(w.t, w.DeleteAllOf(w.t.Context(), &v1alpha1.ClusterImageExport{}))
}

// restartManager has a pod restart its container meanwhile. What the manager has only in memory is lost
// with it, so it first gets the moment that it needs to record what has run.
func restartManager(w *world) {
	w.audit.awaitRecorded()
	w.t.Log("the manager restarts")
	w.stopManager()
	w.pods.onSome(w.pods.sync)
	w.startManager()
	w.audit.awaitRecorded()
}

// backUpOrRestore puts back the ClusterImages of a backup as Velero does, each with or without its status.
func backUpOrRestore(w *world) {
	w.settle()
	if w.backup == nil {
		w.t.Log("the ClusterImages are backed up")
		w.backup = w.images()
		return
	}
	withStatus := w.random.IntN(2) == 0
	w.t.Logf("the ClusterImages are restored, with status: %t", withStatus)
	w.stopManager()
	for _, old := range w.backup {
		require.NoError(w.t, client.IgnoreNotFound(w.Delete(w.t.Context(), old.DeepCopy())))
		image := &v1alpha1.ClusterImage{ObjectMeta: metav1.ObjectMeta{Name: old.Name, Labels: old.Labels, Annotations: old.Annotations}, Spec: old.Spec}
		w.Add(w.t, image)
		if withStatus {
			image.Status = old.Status
			require.NoError(w.t, w.Status().Update(w.t.Context(), image))
		}
	}
	w.backup = nil
	w.audit.forgetWanted()
	w.startManager()
}

// killNextJob only evicts under retention, which may give up an unused image that has failed.
func killNextJob(w *world) {
	w.t.Log("the next Job is killed")
	w.jobs.kill.Store(&kill{after: time.Duration(w.random.IntN(100)) * time.Millisecond, evicted: w.random.IntN(2) == 0 || w.retaining})
}

func stallOrResumeJobs(w *world) {
	w.jobs.stalled.Store(!w.jobs.stalled.Load())
	w.t.Logf("Jobs cannot start: %t", w.jobs.stalled.Load())
}

func takeStoreDownOrUp(w *world) {
	w.disk.down.Store(!w.disk.down.Load())
	w.t.Logf("the store is down: %t", w.disk.down.Load())
}
