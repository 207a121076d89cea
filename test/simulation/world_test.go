package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/exporter"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/webhook"
)

// world is one seed's cluster, registries and store.
type world struct {
	*kubetest.Server
	t      *testing.T
	random *rand.Rand
	// own is imagevault's namespace.
	own     string
	tenants []string

	endpoint    *kubetest.Webhook
	stopManager func()
	upstream    *upstream
	pods        *pods
	disk        *disk
	jobs        *jobs
	audit       *audit

	retaining bool
	// backup is an earlier list of the ClusterImages.
	backup []v1alpha1.ClusterImage
}

var defaultName = metav1.ObjectMeta{Name: "default"}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{Server: kubetest.Start(t), t: t, random: rand.New(rand.NewPCG(seed, 0))}
	w.own = w.Namespace(t, nil)
	w.endpoint = w.NewWebhook(t, w.own)
	w.upstream = newUpstream(t, w.random, w.own)
	w.pods = &pods{world: w, nodes: []*node{{"one", map[string]*nodeImage{}}, {"two", map[string]*nodeImage{}}}}
	if seed%4 == 0 { // a bucket costs several times as much to audit
		w.disk = newBucket(t, w.own)
	} else {
		w.disk = newVolume(t, w.own)
	}
	w.audit = newAudit(w)
	w.jobs = startJobs(t, w.Server, w.own, w.disk, w.audit.answered)
	w.install()
	t.Cleanup(w.dumpIfFailed)
	w.startManager()
	kubetest.Await(t, w, &v1alpha1.ImageStore{ObjectMeta: defaultName}, (*v1alpha1.ImageStore).Ready)
	return w
}

func (w *world) install() {
	selected, private := map[string]string{"backed-up-by": w.own}, w.upstream.private[0].Host
	for range 2 {
		tenant := w.Namespace(w.t, selected)
		w.tenants = append(w.tenants, tenant)
		w.Add(w.t, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: tenant, Name: pullSecret}, Type: corev1.SecretTypeDockerConfigJson,
			StringData: map[string]string{corev1.DockerConfigJsonKey: fmt.Sprintf(`{"auths":{%q:{"username":%q,"password":%q}}}`, private, lab.AccessKey, lab.SecretKey)},
		})
	}
	store := &v1alpha1.ImageStore{ObjectMeta: defaultName, Spec: w.disk.spec}
	store.Spec.Registries = []v1alpha1.Registry{{Host: registry(w.t).Host, PlainHTTP: true}, {Host: private, PlainHTTP: true}}
	store.Spec.MaxConcurrentJobs = pick(w.random, []int32{1, 2, 5})
	policy := &v1alpha1.ImagePolicy{ObjectMeta: defaultName, Spec: v1alpha1.ImagePolicySpec{
		Mode:              pick(w.random, []v1alpha1.Mode{v1alpha1.ModeCapture, v1alpha1.ModeCapture, v1alpha1.ModeCapture, v1alpha1.ModeEnforce}),
		PinDigests:        w.random.IntN(4) == 0,
		NamespaceSelector: metav1.LabelSelector{MatchLabels: selected},
	}}
	w.t.Logf("mode %s, pinDigests %t, %d Jobs at a time", policy.Spec.Mode, policy.Spec.PinDigests, store.Spec.MaxConcurrentJobs)
	w.Add(w.t, w.disk.access, store, policy)
}

// startManager returns once the manager answers admission, which it does when it has read the cluster.
func (w *world) startManager() {
	w.stopManager = w.Run(w.t, w.own, w.endpoint.NewServer(), func(ctx context.Context, mgr ctrl.Manager) error {
		return errors.Join(
			webhook.Setup(ctx, mgr, webhook.Options{Namespace: w.own, Port: w.endpoint.Port, PatchPods: true, CABundle: w.endpoint.CABundle}),
			exporter.Setup(ctx, mgr, exporter.Options{Namespace: w.own, Holder: "cluster", Image: "system.test/imagevault:dev"}),
		)
	})
	kubetest.Eventually(w.t, "the manager answers admission", func() bool {
		warnings, err := w.CreateWithWarnings(w.t, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: w.tenants[0], Name: "probe"},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: containerName, Image: "not an image"}}},
		}, client.DryRunAll)
		return strings.Contains(fmt.Sprint(warnings, err), "not an image")
	})
}

func (w *world) parse(image string) imageref.Ref {
	ref, err := imageref.Parse(image)
	require.NoError(w.t, err)
	return ref
}

func (w *world) images() []v1alpha1.ClusterImage {
	var list v1alpha1.ClusterImageList
	require.NoError(w.t, w.List(w.t.Context(), &list))
	return list.Items
}

func (w *world) store() *v1alpha1.ImageStore {
	store := &v1alpha1.ImageStore{}
	require.NoError(w.t, w.Get(w.t.Context(), client.ObjectKey{Name: defaultName.Name}, store))
	return store
}

// settle ends every trouble, and waits until the manager has done all that it can.
func (w *world) settle() {
	w.t.Log("settling")
	w.disk.down.Store(false)
	w.jobs.stalled.Store(false)
	w.jobs.kill.Store(nil)
	w.audit.awaitRecorded()
	// Each failure gets one more attempt now that nothing is in the way.
	hurried := map[string]bool{}
	kubetest.Eventually(w.t, "nothing is left to do", func() bool {
		idle := w.hurryStore()
		for _, image := range w.images() {
			idle = w.hurryImage(&image, hurried) && idle
		}
		return w.hurrySnapshots() && idle && w.noJobs()
	})
}

func (w *world) noJobs() bool {
	var list batchv1.JobList
	require.NoError(w.t, w.List(w.t.Context(), &list, client.InNamespace(w.own)))
	return len(list.Items) == 0
}

// fastForward stands for the passing of a back-off. It reports whether its write went through.
func (w *world) fastForward(object client.Object, change func()) bool {
	before := object.DeepCopyObject().(client.Object)
	change()
	err := kube.PatchStatus(w.t.Context(), w, before, object)
	require.NoError(w.t, kube.IgnoreStale(err))
	return err == nil
}

func (w *world) hurryStore() (idle bool) {
	store := w.store()
	w.fastForward(store, func() {
		store.Status.NextProbeAt = nil
		store.Status.NextPruneAt = nil
	})
	return store.Ready() && !store.Status.PruneOwed
}

func (w *world) hurryImage(image *v1alpha1.ClusterImage, hurried map[string]bool) (idle bool) {
	next, reason := image.Status.NextAttemptAt, kube.Ready(image.Status.Conditions).Reason
	switch {
	case image.Status.Job != "" || !imagestate.HasResult(image) || imagestate.Restored(image) || image.Requested() || image.Outrun():
		return false
	case next == nil:
		return true
	case !next.After(time.Now()):
		return false
	case hurried[image.Name] && slices.Contains([]string{"NotFound", "Unauthorized", imagestate.ReasonRefreshFailed}, reason):
		return true
	}
	hurried[image.Name] = w.fastForward(image, func() { imagestate.RetryNow(image, time.Now()) })
	return false
}

func (w *world) hurrySnapshots() (idle bool) {
	var exports v1alpha1.ClusterImageExportList
	require.NoError(w.t, w.List(w.t.Context(), &exports))
	idle = true
	for _, export := range exports.Items {
		if snapshot := export.Status.Snapshot; snapshot != nil {
			w.fastForward(&export, func() { snapshot.NextAttemptAt = nil })
		}
		idle = idle && export.Status.CompletionTime != nil && export.DeletionTimestamp == nil
	}
	return idle
}

// awaitExpiry waits until retention has dealt with every image that nothing wants.
func (w *world) awaitExpiry() {
	w.t.Log("waiting for retention")
	kubetest.Eventually(w.t, "unused images are gone", func() bool {
		images := w.images()
		return !slices.ContainsFunc(images, func(image v1alpha1.ClusterImage) bool {
			if image.Status.Disuse != nil && !image.Status.Disuse.Expired {
				w.fastForward(&image, func() { image.Status.Disuse.Seconds = int64(retention.Seconds()) })
			}
			return !w.audit.mayStay(&image, images)
		})
	})
	w.settle()
}

func (w *world) dumpIfFailed() {
	for _, list := range []client.ObjectList{&v1alpha1.ImageStoreList{}, &v1alpha1.ClusterImageExportList{}, &v1alpha1.ClusterImageList{}} {
		if w.t.Failed() && w.List(context.Background(), list) == nil {
			_ = meta.EachListItem(list, func(item runtime.Object) error { item.(client.Object).SetManagedFields(nil); return nil })
			text, _ := yaml.Marshal(list) // plain data always encodes
			w.t.Logf("%s", text)
		}
	}
}
