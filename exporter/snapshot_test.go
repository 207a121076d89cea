package exporter

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/wire"
)

func (f *fixture) addExport(name string, spec v1alpha1.ClusterImageExportSpec) *v1alpha1.ClusterImageExport {
	if spec.Namespaces == nil {
		spec.Namespaces = []v1alpha1.NamespaceName{"empty"}
	}
	export := &v1alpha1.ClusterImageExport{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
	f.Add(f.t, export)
	return export
}

func (f *fixture) awaitExport(export *v1alpha1.ClusterImageExport, reason string) v1alpha1.ClusterImageExportStatus {
	f.t.Helper()
	return kubetest.Await(f.t, f, export, func(export *v1alpha1.ClusterImageExport) bool {
		ready := kube.Ready(export.Status.Conditions)
		return ready.Reason == reason && ready.ObservedGeneration == export.Generation
	}).Status
}

func (j job) answerVerdicts(verdicts string) {
	j.f.t.Helper()
	j.answer(wire.Report{StoreID: j.order.StoreID, Verification: &work.Verification{Verdicts: verdicts}})
}

func TestSnapshotHasWhatRanAndSurvivesARestart(t *testing.T) {
	f := newReadyFixture(t, limit(1))
	f.addExported("registry.test/app:v1")
	shop, older := f.Namespace(t, nil), "sha256:"+strings.Repeat("b", 64)
	f.Add(t, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: shop, Name: "default"}, ImagePullSecrets: []corev1.LocalObjectReference{{Name: "login"}}},
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: shop, Name: "login"}, Type: corev1.SecretTypeDockerConfigJson,
			StringData: map[string]string{corev1.DockerConfigJsonKey: `{"auths":{"registry.test":{"username":"u","password":"p"}}}`}})
	var pods []snapshots.Workload
	for age, running := range []string{someDigest, older} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: shop, GenerateName: "app-"}, Spec: corev1.PodSpec{Containers: []corev1.Container{
			{Name: "app", Image: "registry.test/app:v1"}, {Name: "excluded", Image: "registry.test/debug:v1"},
		}}}
		f.Add(t, pod)
		pods = append(pods, snapshots.Workload{Namespace: shop, Kind: "Pod", Name: pod.Name, Running: true})
		kubetest.EditStatus(t, f, pod, func(pod *corev1.Pod) {
			pod.Status.StartTime = &metav1.Time{Time: time.Now().Add(-time.Duration(age) * time.Hour)}
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", Image: "registry.test/app:v1", ImageID: "registry.test/app@" + running}}
		})
	}
	export := f.addExport("before", v1alpha1.ClusterImageExportSpec{
		Namespaces: []v1alpha1.NamespaceName{v1alpha1.NamespaceName(shop)}, Excludes: []v1alpha1.Glob{"*/debug"}, AdditionalImages: []string{"not valid"},
	})

	former := f.nextJob(wire.Export)
	former.order.Images[0].LoginID = "" // it depends on the Secret's version
	require.Equal(t, []wire.Image{{Reference: "registry.test/app@" + older, Credentials: []work.Credential{{Username: "u", Password: "p"}}}}, former.order.Images)
	f.stop()
	require.NoError(t, f.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace(shop)))
	f.start()
	former.answerAll(work.Answer{Digest: older})

	write := f.nextJob(wire.WriteSnapshot)
	assert.Equal(t, []wire.Image{
		{Reference: "registry.test/app:v1", Digest: someDigest, Namespaces: []string{shop}, Workloads: pods[:1]},
		{Reference: "registry.test/app:v1", Digest: older, Running: true, Namespaces: []string{shop}, Workloads: pods[1:]},
	}, write.order.Images)
	assert.Equal(t, "snapshot/cluster/before/"+string(export.UID), write.order.Snapshot.Holder)
	assert.Equal(t, &snapshots.Scope{Namespaces: []string{shop}, Excludes: []string{"*/debug"}}, write.order.Snapshot.Scope)
	assert.Equal(t, []snapshots.MissingImage{{Reference: "not valid", Reason: "InvalidReference"}}, write.order.Snapshot.MissingImages)
	write.answerVerdicts("sd")
	status := f.awaitExport(export, "ImagesFailed")
	assert.Equal(t, []int32{3, 0, 1, 2}, []int32{status.Desired, status.Active, status.Succeeded, status.Failed})
	require.Len(t, status.FailedImages, 2)
	assert.Equal(t, "InvalidReference", status.FailedImages[0].Reason)
	assert.Equal(t, "registry.test/app:v1@"+older, status.FailedImages[1].Image)
}

func TestSnapshotOfTheWholeClusterHasWhatNoPodNames(t *testing.T) {
	f := newReadyFixture(t, nil)
	f.stop()
	f.custom, f.additional = []string{"apps.acme.test"}, []string{"whole.test/tool:1"}
	f.start()
	kubetest.AddCRD(t, f, "apps.acme.test", "v1", "App", "Namespaced")
	app := func(name, spec string) client.Object {
		return kubetest.Object(t, f.namespace, fmt.Sprintf("{apiVersion: acme.test/v1, kind: App, metadata: {name: %s}, spec: %s}", name, spec))
	}
	f.Add(t, app("db", "{image: 'whole.test/db:1'}"), app("huge", "{containers: ["+strings.Repeat("{image: a},", 10_000)+"]}"))
	f.AddNode(t, "whole.test/pause:1")
	want := []wire.Image{
		{Reference: "whole.test/db:1", Digest: someDigest, Namespaces: []string{f.namespace}},
		{Reference: "whole.test/pause:1", Digest: someDigest}, {Reference: "whole.test/tool:1", Digest: someDigest},
	}
	for _, image := range want {
		f.addExported(image.Reference)
	}

	export := f.addExport("whole", v1alpha1.ClusterImageExportSpec{Namespaces: []v1alpha1.NamespaceName{}, Includes: []v1alpha1.Glob{"whole.test/*"}})
	write := f.nextJob(wire.WriteSnapshot)
	for i, kind := range []string{"App", "Node", "additionalImages"} {
		require.Len(t, write.order.Images[i].Workloads, 1)
		assert.Equal(t, kind, write.order.Images[i].Workloads[0].Kind)
		write.order.Images[i].Workloads = nil
	}
	assert.Equal(t, want, write.order.Images)
	assert.Equal(t, []string{f.namespace}, write.order.Snapshot.MissingImages[0].Namespaces)
	write.answerVerdicts("sss")
	failed := f.awaitExport(export, "ImagesFailed").FailedImages
	require.Len(t, failed, 1)
	assert.Equal(t, f.namespace+"/App/huge UnreadableWorkload", failed[0].Image+" "+failed[0].Reason)
}

func TestSnapshotNamesWorkloadsAndNotTheirPods(t *testing.T) {
	f := newReadyFixture(t, nil)
	f.addExported("registry.test/app:v1")
	f.addExported("registry.test/app:v2")
	shop := f.Namespace(t, nil)
	add := func(apiVersion, kind, name string, owner client.Object, spec string) client.Object {
		object := kubetest.Object(t, shop, fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: %s}", apiVersion, kind, name, spec))
		if owner != nil {
			object.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GetObjectKind().GroupVersionKind())})
		}
		f.Add(t, object)
		return object
	}
	const (
		replicas = "{selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: app, image: 'registry.test/app:%s'}]}}}"
		podSpec  = "{restartPolicy: Never, containers: [{name: app, image: 'registry.test/app:v2'}]}"
	)
	addPod := func(name string, owner client.Object, phase corev1.PodPhase) {
		add("v1", "Pod", name, owner, podSpec)
		kubetest.EditStatus(t, f, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: shop, Name: name}}, func(pod *corev1.Pod) {
			pod.Status.Phase = phase
			if phase != corev1.PodPending {
				pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", Image: "registry.test/app:v2", ImageID: "registry.test/app@" + someDigest}}
			}
		})
	}
	web := add("apps/v1", "Deployment", "web", nil, fmt.Sprintf(replicas, "v2"))
	add("apps/v1", "ReplicaSet", "web-old", web, fmt.Sprintf(replicas, "v1"))
	current := add("apps/v1", "ReplicaSet", "web-new", web, fmt.Sprintf(replicas, "v2"))
	addPod("web-1", current, corev1.PodRunning)
	addPod("web-2", current, corev1.PodPending)
	report := add("batch/v1", "CronJob", "report", nil, "{schedule: '@daily', jobTemplate: {spec: {template: {spec: "+podSpec+"}}}}")
	addPod("report-1-a", add("batch/v1", "Job", "report-1", report, "{template: {spec: "+podSpec+"}}"), corev1.PodSucceeded)
	addPod("waiting", nil, corev1.PodPending)

	export := f.addExport("shop", v1alpha1.ClusterImageExportSpec{Namespaces: []v1alpha1.NamespaceName{v1alpha1.NamespaceName(shop)}})
	write := f.nextJob(wire.WriteSnapshot)
	require.Len(t, write.order.Images, 2)
	assert.Equal(t, []snapshots.Workload{{Namespace: shop, Kind: "Deployment", Name: "web"}}, write.order.Images[0].Workloads)
	assert.Equal(t, []snapshots.Workload{
		{Namespace: shop, Kind: "CronJob", Name: "report"},
		{Namespace: shop, Kind: "Deployment", Name: "web", Running: true},
		{Namespace: shop, Kind: "Pod", Name: "waiting"},
	}, write.order.Images[1].Workloads)
	write.answerVerdicts("ss")
	f.awaitExport(export, imagestate.ReasonExported)
	require.NoError(t, f.DeleteAllOf(t.Context(), &appsv1.ReplicaSet{}, client.InNamespace(shop)))
}

func TestSnapshotEndings(t *testing.T) {
	f := newReadyFixture(t, nil)
	f.install()
	app := []string{"registry.test/app:v1"}
	f.addExported(app[0])
	take := func(name string, policy v1alpha1.DeletionPolicy) *v1alpha1.ClusterImageExport {
		export := f.addExport(name, v1alpha1.ClusterImageExportSpec{AdditionalImages: app, DeletionPolicy: policy, Archives: &v1alpha1.Archives{}})
		f.nextJob(wire.WriteSnapshot).answerVerdicts("s")
		f.awaitExport(export, imagestate.ReasonExported)
		return export
	}

	nothing := f.addExport("nothing", v1alpha1.ClusterImageExportSpec{})
	assert.Equal(t, v1alpha1.PhaseFailed, f.awaitExport(nothing, "NothingMatched").Phase)
	kubetest.Edit(t, f, nothing, func(export *v1alpha1.ClusterImageExport) { export.Spec.TTLSecondsAfterFinished = new(int32(0)) })
	f.awaitGone(nothing)

	stuck := take("stuck", v1alpha1.DeletionDelete)
	require.NoError(t, f.Delete(t.Context(), stuck))
	f.nextJob(wire.DropSnapshot).answer(wire.Report{Failure: &work.Fault{Reason: "AccessDenied", Message: "may not delete"}})
	f.awaitExport(stuck, "AccessDenied")
	kubetest.Edit(t, f, stuck, func(export *v1alpha1.ClusterImageExport) { export.Spec.DeletionPolicy = v1alpha1.DeletionRetain })
	f.awaitGone(stuck)

	dropped := take("dropped", v1alpha1.DeletionDelete)
	require.NoError(t, f.Delete(t.Context(), dropped))
	drop := f.nextJob(wire.DropSnapshot)
	assert.Equal(t, "exports/dropped", drop.order.Snapshot.Archives)
	drop.answer(wire.Report{StoreID: storeID})
	f.awaitGone(dropped)
	f.nextJob(wire.Prune).answer(wire.Report{StoreID: storeID})

	late := f.addExport("late", v1alpha1.ClusterImageExportSpec{AdditionalImages: append(app, "registry.test/slow:v1"), ActiveDeadlineSeconds: 1})
	f.nextJob(wire.WriteSnapshot).answerVerdicts("s")
	assert.Equal(t, "DeadlineExceeded", f.awaitExport(late, "ImagesFailed").FailedImages[0].Reason)

	kept := take("kept", v1alpha1.DeletionRetain)
	f.editStore(func(spec *v1alpha1.ImageStoreSpec) { spec.S3.Bucket = "another" })
	f.passProbe("second-store")
	assert.Equal(t, v1alpha1.PhaseFailed, f.awaitExport(kept, "StoreReplaced").Phase)
}

func TestSnapshotOfSeveralPartsGoesOnAfterARestart(t *testing.T) {
	f := newReadyFixture(t, nil)
	model := f.addExported("registry.test/app:v1")
	f.stop()
	references := []string{model.Spec.Image}
	for n := range work.MaxVerifyImages {
		image := f.addImage(fmt.Sprint("registry.test/app:", n))
		kubetest.EditStatus(t, f, image, func(image *v1alpha1.ClusterImage) {
			image.Status = model.Status
			image.Status.ExportedUID = image.UID
		})
		references = append(references, image.Spec.Image)
	}
	export := f.addExport("large", v1alpha1.ClusterImageExportSpec{AdditionalImages: references})
	f.start()

	first := f.nextJob(wire.WriteSnapshot)
	require.Equal(t, []int{0, 2}, []int{first.order.Snapshot.Part, first.order.Snapshot.Parts})
	first.answerVerdicts(strings.Repeat("s", len(first.order.Images)))
	f.stop()
	f.start()
	second := f.nextJob(wire.WriteSnapshot)
	require.Equal(t, 1, second.order.Snapshot.Part)
	require.ElementsMatch(t, references, append(first.references(), second.references()...))
	second.answerVerdicts("s")
	require.EqualValues(t, len(references), f.awaitExport(export, imagestate.ReasonExported).Succeeded)
}

func TestExportSpecIsValidated(t *testing.T) {
	s := kubetest.Start(t)
	export := &v1alpha1.ClusterImageExport{ObjectMeta: metav1.ObjectMeta{Name: "checked"}}
	for _, basePath := range []string{"/", "../up", "/a/../../b", "a//b", "/docker", "Imagevault/holds"} {
		export.Spec.Archives = &v1alpha1.Archives{BasePath: basePath}
		assert.True(t, apierrors.IsInvalid(s.Create(t.Context(), export)), basePath)
	}
	export.Spec.Archives.BasePath = "/docker-exports/2027/"
	s.Add(t, export)
	export.Spec.Namespaces = []v1alpha1.NamespaceName{"shop"}
	assert.ErrorContains(t, s.Update(t.Context(), export), "immutable")
}

func TestSnapshotJobOfTheLastReleaseIsAwaitedAndItsPartWrittenAgain(t *testing.T) {
	f := newReadyFixture(t, nil)
	export := f.addExport("nightly", v1alpha1.ClusterImageExportSpec{AdditionalImages: []string{f.addExported("registry.test/app:1").Spec.Image}})
	old := f.nextJob(wire.WriteSnapshot)
	kubetest.Edit(t, f, old.Job, func(job *batchv1.Job) {
		job.Annotations["imagevault.dev/images"] = fmt.Sprintf("nightly %s 0 0", export.UID)
	})
	f.addExported("registry.test/later:1")
	require.Len(t, f.jobs(), 1, "two Jobs must not write one snapshot")

	old.answerVerdicts("s")
	f.nextJob(wire.WriteSnapshot).answerVerdicts("s")
	require.EqualValues(t, 1, f.awaitExport(export, imagestate.ReasonExported).Succeeded)
}

func TestExportIsDeletedWhenTheClockPassesItsTimeToLive(t *testing.T) {
	f := newReadyFixture(t, nil)
	export := f.addExport("empty", v1alpha1.ClusterImageExportSpec{Namespaces: []v1alpha1.NamespaceName{"none"}, TTLSecondsAfterFinished: new(int32(3600))})
	f.awaitExport(export, "NothingMatched")
	f.stop()
	f.clock = clocktesting.NewFakeClock(time.Now().Add(2 * time.Hour))
	f.start()
	f.awaitGone(export)
}
