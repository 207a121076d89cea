package main

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/webhook"
)

const (
	storedImage  = "r.test/stored:1"
	newImage     = "r.test/new:1"
	sidecarImage = "r.test/sidecar:1"

	sidecarDenied = `Error creating: admission webhook "default.validate.imagevault.dev" denied the request: ImagePolicy default admits only ` +
		`images that are backed up: ` + sidecarImage + ` is Pending: its export starts now (see: imagevault status -n shop)`
	callFailed    = `Error creating: Internal error occurred: failed calling webhook "default.validate.imagevault.dev": no endpoints available`
	quotaExceeded = `Error creating: pods "web-1" is forbidden: exceeded quota: pods`
)

// heldBackJSON is what a script reads of the report.
type heldBackJSON struct {
	Complete bool
	HeldBack []struct {
		Workload, Reason string
		Pods             int
		Images           []string
	}
	RecentlyDenied []struct{ Image string }
	Forbidden      []string
}

func (in *strictInstallation) read(args ...string) (report heldBackJSON) {
	in.t.Helper()
	text, err := json.Marshal(in.report(args...))
	require.NoError(in.t, err)
	require.NoError(in.t, json.Unmarshal(text, &report))
	return report
}

// expectHeldBack wants exactly these workloads, and incomplete coverage if there are any.
func (in *strictInstallation) expectHeldBack(want ...string) {
	in.t.Helper()
	report := in.read()
	var got []string
	for _, each := range report.HeldBack {
		got = append(got, fmt.Sprint(each.Workload, " ", each.Reason, " ", each.Pods, " ", each.Images))
	}
	assert.Equal(in.t, want, got)
	assert.False(in.t, len(want) > 0 && report.Complete, "coverage is complete")
}

func (r heldBackJSON) recentlyDenied() (images []string) {
	for _, each := range r.RecentlyDenied {
		images = append(images, each.Image)
	}
	return images
}

func TestStatusNamesAStatefulSetWhosePodIsDenied(t *testing.T) {
	in := newStrictInstallation(t)
	in.Add(t, podOf(in.shop, storedImage))
	set := in.addStatefulSet("db", newImage, 1)

	report := in.report()
	assert.Equal(t, webhook.Tally{Images: 2, BackedUp: 1, Missing: 1}, report.Total)
	assert.Equal(t, map[string]string{newImage: "NotRecorded"}, report.reasons())
	in.expectHeldBack("StatefulSet/db Denied 1 [r.test/new:1]")
	assert.True(t, in.report("-n", in.Namespace(t, nil)).Complete)

	in.setManagerReady(0, time.Now())
	text, err := in.status("-n", in.shop)
	assert.ErrorIs(t, err, errIncomplete)
	assert.Contains(t, text, "Workloads that imagevault is holding back: 1.")
	assert.Regexp(t, "(?m)^"+in.shop+" +StatefulSet/db +1 +Denied +r.test/new:1$", text)
	assert.Contains(t, text, "Bring the manager back")

	in.addAwaited(newImage, in.shop, time.Now())
	kubetest.Edit(t, in, set, func(set *appsv1.StatefulSet) { set.Spec.Template.Spec.Containers[0].Image = storedImage })
	assert.True(t, in.report().Complete)
}

func TestStatusNamesEveryKindOfControllerThatIsDenied(t *testing.T) {
	in := newStrictInstallation(t)
	_, web := in.addDeployment("web", newImage, 3)
	in.addPodOf("ReplicaSet", web, "web-1", storedImage)
	in.addWorkload(in.replicaSet("bare", "${IMAGE}"))
	in.addWorkload(&corev1.ReplicationController{ObjectMeta: in.named("old"), Spec: corev1.ReplicationControllerSpec{Template: new(templateOf("old", newImage))}})
	in.addDaemonSet("agent", 0, appsv1.DaemonSetStatus{DesiredNumberScheduled: 3, CurrentNumberScheduled: 1})
	in.addDaemonSet("surging", 1, appsv1.DaemonSetStatus{DesiredNumberScheduled: 3, CurrentNumberScheduled: 3})
	in.addJob("migrate", func(job *batchv1.Job) {
		job.Spec.Parallelism = new(int32(5))
		job.Spec.Completions = new(int32(2))
	})
	in.addJob("nightly-1", ofNightlyCronJob)
	in.addJob("nightly-2", ofNightlyCronJob)
	in.start(in.addPodOf("StatefulSet", in.addStatefulSet("db", newImage, 2), "db-0", storedImage))

	in.expectHeldBack(
		"CronJob/nightly Denied 2 [r.test/new:1]",
		"DaemonSet/agent Denied 2 [r.test/new:1]",
		"DaemonSet/surging Denied 1 [r.test/new:1]",
		"Deployment/web Denied 2 [r.test/new:1]",
		"Job/migrate Denied 2 [r.test/new:1]",
		"ReplicaSet/bare Denied 1 [${IMAGE}]",
		"ReplicationController/old Denied 1 [r.test/new:1]",
		"StatefulSet/db Denied 1 [r.test/new:1]",
	)
}

func TestStatusLeavesOutWorkloadsThatWantNoPodOrLackOneForAnotherReason(t *testing.T) {
	in := newStrictInstallation(t)
	in.addStatefulSet("zero", newImage, 0)
	in.addPodOf("StatefulSet", in.addStatefulSet("ordered", newImage, 2), "ordered-0", storedImage)
	partitioned := in.addStatefulSet("partitioned", newImage, 1)
	kubetest.Edit(t, in, partitioned, func(set *appsv1.StatefulSet) { set.Spec.UpdateStrategy.RollingUpdate.Partition = new(int32(1)) })
	kubetest.EditStatus(t, in, partitioned, func(set *appsv1.StatefulSet) {
		set.Status = appsv1.StatefulSetStatus{CurrentRevision: "a", UpdateRevision: "b"}
	})
	in.addDaemonSet("everywhere", 0, appsv1.DaemonSetStatus{DesiredNumberScheduled: 2, CurrentNumberScheduled: 2})
	in.addJob("suspended", func(job *batchv1.Job) { job.Spec.Suspend = new(true) })
	in.addJob("elsewhere", func(job *batchv1.Job) { job.Spec.ManagedBy = new("kueue.x-k8s.io/multikueue") })
	kubetest.EditStatus(t, in, in.addJob("succeeded", func(*batchv1.Job) {}), func(job *batchv1.Job) { job.Status.Succeeded = 1 })
	kubetest.EditStatus(t, in, in.addJob("failed", func(*batchv1.Job) {}), func(job *batchv1.Job) {
		job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobFailureTarget, Status: corev1.ConditionTrue}}
	})
	in.addStatefulSet("starting", storedImage, 1)
	in.failCreate(in.addStatefulSet("quota", newImage, 1), quotaExceeded, time.Now())

	corrected, _ := in.addDeployment("corrected", newImage, 1)
	deleted, _ := in.addDeployment("deleted", newImage, 1)
	deleting := in.addJob("deleting", func(*batchv1.Job) {})
	in.expectHeldBack("Deployment/corrected Denied 1 [r.test/new:1]", "Deployment/deleted Denied 1 [r.test/new:1]", "Job/deleting Denied 1 [r.test/new:1]")

	// The old ReplicaSets still ask for their pods, and a finalizer keeps the Job.
	kubetest.Edit(t, in, corrected, func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = storedImage })
	require.NoError(t, in.Delete(t.Context(), deleted))
	require.NoError(t, in.Delete(t.Context(), deleting, client.PropagationPolicy(metav1.DeletePropagationForeground)))
	in.expectHeldBack()
	in.editPolicy(func(spec *v1alpha1.ImagePolicySpec) { spec.CaptureTemplates = new(false) })
	assert.True(t, in.report().Complete)
}

func TestStatusJudgesTemplatesAsTheManagerDoes(t *testing.T) {
	policy := func(change func(*v1alpha1.ImagePolicySpec)) func(*strictInstallation) {
		return func(in *strictInstallation) { in.editPolicy(change) }
	}
	admitting := map[string]func(*strictInstallation){
		"Capture":         policy(func(spec *v1alpha1.ImagePolicySpec) { spec.Mode = v1alpha1.ModeCapture }),
		"Wait with gates": policy(func(spec *v1alpha1.ImagePolicySpec) { spec.Mode = v1alpha1.ModeWait }),
		"pod selector":    policy(func(spec *v1alpha1.ImagePolicySpec) { spec.PodSelector = *selectorOf("other") }),
		"exception": policy(func(spec *v1alpha1.ImagePolicySpec) {
			spec.Exceptions = []v1alpha1.Exception{{Image: newImage, Reason: "It is urgent."}}
		}),
		"exempt namespace": func(in *strictInstallation) { in.addManagerFlag("--exempt-namespaces=other," + in.shop) },
		"already running": func(in *strictInstallation) {
			pod := podOf(in.shop, newImage)
			in.Add(in.t, pod)
			in.start(pod)
		},
		"store unavailable": func(in *strictInstallation) {
			in.editPolicy(func(spec *v1alpha1.ImagePolicySpec) { spec.WhenStoreUnavailable = v1alpha1.OutageAdmit })
			in.setStore("first", metav1.ConditionFalse, "The bucket is gone.")
		},
		"bypass": func(in *strictInstallation) {
			kubetest.Edit(in.t, in, in.webhooks, func(c *admissionv1.ValidatingWebhookConfiguration) {
				c.Annotations = map[string]string{"imagevault.dev/bypasses": `{"` + in.shop + `":{"reason":"hotfix","expires":"2999-01-01T00:00:00Z"}}`}
			})
		},
		"no webhook": func(in *strictInstallation) {
			kubetest.Edit(in.t, in, in.webhooks, func(c *admissionv1.ValidatingWebhookConfiguration) { c.Webhooks = nil })
		},
	}
	for name, admit := range admitting {
		t.Run(name, func(t *testing.T) {
			in := newStrictInstallation(t)
			in.addStatefulSet("db", newImage, 1)
			in.expectHeldBack("StatefulSet/db Denied 1 [r.test/new:1]")
			admit(in)
			in.expectHeldBack()
		})
	}
	t.Run("Wait without gates", func(t *testing.T) {
		in := newStrictInstallation(t)
		in.editPolicy(func(spec *v1alpha1.ImagePolicySpec) { spec.Mode = v1alpha1.ModeWait })
		in.addStatefulSet("db", newImage, 1)
		in.addJob("bound", func(job *batchv1.Job) { job.Spec.Template.Spec.NodeName = "node" })
		in.expectHeldBack("Job/bound Denied 1 [r.test/new:1]")
		in.addManagerFlag("--patch-pods=false")
		in.expectHeldBack("Job/bound Denied 1 [r.test/new:1]", "StatefulSet/db Denied 1 [r.test/new:1]")
	})
	t.Run("pinned like its siblings", func(t *testing.T) {
		in := newStrictInstallation(t)
		_, set := in.addDeployment("web", newImage, 2)
		in.start(in.addPodOf("ReplicaSet", set, "web-1", newImage+"@"+newDigest.String()))
		in.expectHeldBack("Deployment/web Denied 1 [r.test/new:1]")
		in.editPolicy(func(spec *v1alpha1.ImagePolicySpec) { spec.PinDigests = true })
		in.expectHeldBack()
	})
}

func TestStatusGroupsGatedPodsByWorkload(t *testing.T) {
	in := newStrictInstallation(t)
	in.editPolicy(func(spec *v1alpha1.ImagePolicySpec) { spec.Mode = v1alpha1.ModeWait })
	gate := corev1.PodSchedulingGate{Name: v1alpha1.SchedulingGate}
	_, web := in.addDeployment("web", newImage, 3)
	in.addPodOf("ReplicaSet", web, "web-1", newImage, gate)
	in.addPodOf("ReplicaSet", web, "web-2", newImage, gate)
	in.addPodOf("ReplicaSet", web, "web-3", newImage, corev1.PodSchedulingGate{Name: "example.com/other"})
	in.addPodOf("Job", in.addJob("nightly-1", ofNightlyCronJob), "nightly-1-a", newImage, gate)
	in.expectHeldBack("CronJob/nightly Gated 1 [r.test/new:1]", "Deployment/web Gated 2 [r.test/new:1]")

	in.addRecord(newImage, exportedAs(newDigest))
	in.expectHeldBack("CronJob/nightly Gated 1 []", "Deployment/web Gated 2 []")
	text, _ := in.status()
	assert.Contains(t, text, "The manager has not lifted the scheduling gate yet")
}

func TestStatusFindsADeniedSidecarInTheControllersFailure(t *testing.T) {
	in := newStrictInstallation(t)
	_, web := in.addDeployment("web", storedImage, 1)
	kubetest.EditStatus(t, in, web, func(set *appsv1.ReplicaSet) {
		set.Status.Conditions = []appsv1.ReplicaSetCondition{{
			Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue, Reason: "FailedCreate", Message: sidecarDenied,
		}}
	})
	db, cache := in.addStatefulSet("db", storedImage, 1), in.addStatefulSet("cache", storedImage, 1)
	for _, set := range []client.Object{db, cache} {
		in.failCreate(set, quotaExceeded, time.Now().Add(-time.Minute))
		in.failCreate(set, sidecarDenied, time.Now())
	}
	in.expectHeldBack("Deployment/web Denied 1 [r.test/sidecar:1]", "StatefulSet/cache Denied 1 [r.test/sidecar:1]", "StatefulSet/db Denied 1 [r.test/sidecar:1]")
	assert.Equal(t, map[string]string{sidecarImage: "NotRecorded"}, in.report().reasons())

	// The condition keeps its first message, whatever fails later.
	in.failCreate(web, quotaExceeded, time.Now())
	kubetest.Edit(t, in, cache, func(set *appsv1.StatefulSet) { set.Spec.Template.Annotations = map[string]string{"inject": "false"} })
	in.expectHeldBack("StatefulSet/db Denied 1 [r.test/sidecar:1]")

	in.addRecord(sidecarImage, exportedAs(newDigest))
	assert.True(t, in.report().Complete)
}

func TestStatusNamesWorkloadsForWhichTheWebhookCannotBeCalled(t *testing.T) {
	in := newStrictInstallation(t)
	in.setManagerReady(0, time.Now().Add(-time.Hour))
	db := in.addStatefulSet("db", storedImage, 1)
	in.failCreate(db, callFailed+"\n\x1b[2J", time.Now().Add(-time.Minute))
	in.failCreate(in.addStatefulSet("other", storedImage, 1), `failed calling webhook "validate.example.com": no endpoints available`, time.Now())
	in.expectHeldBack("StatefulSet/db WebhookFailed 1 []")
	text, _ := in.status()
	assert.Contains(t, text, "no endpoints available  [2J")

	in.setManagerReady(1, time.Now().Add(-30*time.Second))
	assert.True(t, in.report().Complete, "the failure is from before the manager came back")
	in.failCreate(db, callFailed, time.Now().Add(-10*time.Second))
	in.expectHeldBack("StatefulSet/db WebhookFailed 1 []")

	kubetest.EditStatus(t, in, in.addPodOf("StatefulSet", db, "db-0", storedImage), func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
	assert.True(t, in.report().Complete, "a pod has been admitted since the failure")
}

func TestStatusListsRecentlyDeniedImagesThatNoWorkloadExplains(t *testing.T) {
	in := newStrictInstallation(t)
	in.addAwaited(newImage, in.shop, time.Now())
	in.addAwaited("r.test/forgotten:1", in.shop, time.Now().Add(-time.Hour))
	in.addAwaited("r.test/other:1", "other", time.Now())
	assert.Equal(t, []string{newImage, "r.test/other:1"}, in.read().recentlyDenied())
	assert.Equal(t, []string{newImage}, in.read("-n", in.shop).recentlyDenied())
	text, err := in.status()
	require.NoError(t, err)
	assert.Regexp(t, "Recently denied.*\n.*\nr.test/new:1 +default +Pending", text)

	in.addStatefulSet("db", newImage, 1)
	assert.Equal(t, []string{"r.test/other:1"}, in.read().recentlyDenied())
}

func TestStatusReportsWithoutTheRightToListWorkloads(t *testing.T) {
	in := newStrictInstallation(t)
	const user = "auditor"
	in.addForTest(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: user}, Rules: []rbacv1.PolicyRule{
		{Verbs: []string{"list"}, APIGroups: []string{""}, Resources: []string{"pods", "namespaces"}},
		{Verbs: []string{"list"}, APIGroups: []string{"imagevault.dev"}, Resources: []string{"imagepolicies", "imagestores", "clusterimages"}},
		{Verbs: []string{"list"}, APIGroups: []string{"apps"}, Resources: []string{"deployments"}, ResourceNames: []string{kube.Name}},
		{Verbs: []string{"get"}, APIGroups: []string{admissionv1.GroupName}, Resources: []string{"validatingwebhookconfigurations"}},
	}})
	in.addForTest(&rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: user},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: user},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	})
	in.addStatefulSet("db", newImage, 1)
	var text string
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var err error
		text, err = in.status("--as", user)
		assert.NoError(t, err)
	}, 30*time.Second, 100*time.Millisecond)
	assert.Regexp(t, "You may not list .*statefulsets.*events", text)
	assert.Regexp(t, "You may not list .*cronjobs, nodes, so their images are not counted", text)
	assert.NotContains(t, text, "pause image")

	in.addAwaited(newImage, in.shop, time.Now())
	report := in.read("--as", user)
	assert.False(t, report.Complete)
	assert.Equal(t, []string{newImage}, report.recentlyDenied())
	assert.Equal(t, []string{"deployments", "replicasets", "replicationcontrollers", "statefulsets", "daemonsets", "jobs", "events"}, report.Forbidden)
}

func TestStatusReadsWorkloadsPastTheFirstPage(t *testing.T) {
	in := newStrictInstallation(t)
	t.Cleanup(func() {
		assert.NoError(t, in.DeleteAllOf(context.Background(), &appsv1.ReplicaSet{}, client.InNamespace(in.shop)))
	})
	const workloads = 501
	var creations errgroup.Group
	creations.SetLimit(16)
	for i := range workloads {
		creations.Go(func() error { return in.Create(t.Context(), in.replicaSet(fmt.Sprint("web-", i), newImage)) })
	}
	require.NoError(t, creations.Wait())
	assert.Equal(t, workloads, len(in.read().HeldBack))
}
