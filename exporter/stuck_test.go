package exporter

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/storestate"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/test/wire"
)

// forbidPods plays the quota controller too, and returns once the API server refuses the Job's pod.
func (j job) forbidPods() (lift func()) {
	f, none := j.f, corev1.ResourceList{corev1.ResourcePods: resource.MustParse("0")}
	quota := &corev1.ResourceQuota{ObjectMeta: f.named("none"), Spec: corev1.ResourceQuotaSpec{Hard: none}}
	f.Add(f.t, quota)
	kubetest.EditStatus(f.t, f, quota, func(quota *corev1.ResourceQuota) { quota.Status = corev1.ResourceQuotaStatus{Hard: none, Used: none} })
	kubetest.Eventually(f.t, "the quota holds", func() bool { return j.tryPod(nil) != nil })
	return func() {
		require.NoError(f.t, f.Delete(f.t.Context(), quota))
		kubetest.Eventually(f.t, "the quota is gone", func() bool { return j.tryPod(nil) == nil })
	}
}

func (j job) tryPod(change func(*corev1.PodSpec)) error {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: j.Namespace, GenerateName: j.Name + "-"}, Spec: *j.Spec.Template.Spec.DeepCopy()}
	if change != nil {
		change(&pod.Spec)
	}
	return j.f.Create(j.f.t.Context(), pod, client.DryRunAll)
}

// refuse reports the API server's own refusal as the Job controller does.
func (j job) refuse(change func(*corev1.PodSpec)) {
	err := j.tryPod(change)
	require.Error(j.f.t, err)
	j.f.warn(j.Job, "FailedCreate", "Error creating: "+err.Error())
}

// warn replaces the namespace's events, whose times are too coarse to order within a test.
func (f *fixture) warn(about client.Object, reason, message string) {
	require.NoError(f.t, f.DeleteAllOf(f.t.Context(), &corev1.Event{}, client.InNamespace(f.namespace)))
	f.Add(f.t, &corev1.Event{
		ObjectMeta: f.named("warning"), Type: corev1.EventTypeWarning, Reason: reason, Message: message, LastTimestamp: metav1.Now(),
		InvolvedObject: corev1.ObjectReference{Namespace: f.namespace, Name: about.GetName(), UID: about.GetUID()},
	})
}

func (f *fixture) awaitJobs(reason string) *v1alpha1.ImageStore {
	f.t.Helper()
	return kubetest.Await(f.t, f, f.store, func(store *v1alpha1.ImageStore) bool {
		healthy := meta.FindStatusCondition(store.Status.Conditions, v1alpha1.ConditionJobsHealthy)
		return healthy != nil && healthy.Reason == reason
	})
}

// requireEvents waits for as many events on an object as there are reasons.
func (f *fixture) requireEvents(about client.Object, reasons ...string) {
	f.t.Helper()
	var seen []string
	kubetest.Eventually(f.t, "there are enough events", func() bool {
		var events corev1.EventList
		require.NoError(f.t, f.List(f.t.Context(), &events, client.MatchingFields{"involvedObject.uid": string(about.GetUID())}))
		seen = nil
		for _, event := range events.Items {
			seen = append(seen, event.Reason)
			if event.Series != nil {
				seen = append(seen, event.Reason+" again")
			}
		}
		return len(seen) >= len(reasons)
	})
	require.ElementsMatch(f.t, reasons, seen)
}

func ourContainer(state corev1.ContainerState) corev1.PodStatus {
	return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: jobs.ContainerName, State: state}}}
}

func TestJobWithNoPodSaysSoUntilItRuns(t *testing.T) {
	f := newReadyFixture(t, limit(1))
	image := f.addImage("registry.test/app:1")
	export := f.nextJob(wire.Export)
	lift := export.forbidPods()
	export.refuse(nil)

	require.Contains(t, kube.Ready(f.awaitImage(image, "QuotaExceeded").Status.Conditions).Message, "exceeded quota: none")
	require.True(t, f.awaitJobs("QuotaExceeded").Ready())
	behind := f.addImage("registry.test/behind:1")
	f.awaitImage(behind, "QuotaExceeded")
	kubetest.AwaitMetrics(t, f.metrics, `imagevault_store_condition{condition="JobsHealthy",store="default"} 0`)

	lift()
	export.run(ourContainer(corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}))
	f.awaitJobs("JobsRun")
	f.awaitImage(behind, imagestate.ReasonPending)
	require.Zero(t, f.awaitImage(image, imagestate.ReasonExporting).Status.Attempts)
	f.requireEvents(image, "QuotaExceeded")
	f.requireEvents(f.store, "Probed", "QuotaExceeded", v1alpha1.ConditionJobsHealthy)
}

func newStoreReconcile(store *v1alpha1.ImageStore, now time.Time) *storeReconcile {
	return &storeReconcile{loop: &loop{cluster: &task.Cluster{}}, store: &task.Store{ImageStore: store, Timer: kube.Timer{Now: now}}, refused: &refusals{}}
}

func TestEachCauseOfAStuckJobIsNamed(t *testing.T) {
	f := newFixture(t, nil)
	probe := f.nextJob(wire.Probe)
	f.awaitStore(storestate.ReasonProbing)
	f.stop()
	after := func(wait time.Duration) *storeReconcile {
		p := newStoreReconcile(f.awaitStore(storestate.ReasonProbing), probe.CreationTimestamp.Add(wait))
		p.jobs = &jobs.Client{Installation: jobs.Installation{Namespace: f.namespace}, Live: f}
		return p
	}
	r := &jobs.Job{Object: probe.Job}
	expect := func(wait time.Duration, reason, saying string) {
		t.Helper()
		p := after(wait)
		p.store.Active = []*jobs.Job{r}
		require.NoError(t, p.updateJobsHealthy(t.Context(), nil))
		ready := kube.Ready(p.store.Status.Conditions)
		assert.Equal(t, reason, ready.Reason)
		assert.Contains(t, ready.Message, saying)
		assert.Equal(t, reason != storestate.ReasonProbing, p.store.JobsStuck() != nil)
		assert.True(t, p.store.Next.After(p.store.Now), "it looks again")
	}
	expect(time.Minute, storestate.ReasonProbing, "")
	expect(3*time.Minute, "JobNotStarted", "names no cause")
	probe.refuse(func(pod *corev1.PodSpec) { pod.SecurityContext.RunAsUser = new(int64(0)) })
	expect(time.Second, storestate.ReasonProbing, "")
	expect(time.Minute, "PodSecurity", "runAsUser=0")
	probe.refuse(func(pod *corev1.PodSpec) { pod.PriorityClassName = "typo" })
	expect(time.Minute, "PodRefused", "no PriorityClass with name typo")

	r.Pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "pod", UID: "pod"}}
	for reason, message := range map[string]string{
		"Unschedulable": "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector.",
		"ClaimUnbound":  "0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims.",
	} {
		r.Pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: message}}
		expect(time.Minute, reason, message)
	}
	for reason, waiting := range map[string]corev1.ContainerStateWaiting{
		"JobImageMissing": {Reason: "ImagePullBackOff", Message: `Back-off pulling image "system.test/imagevault:dev"`},
		"JobNotStarted":   {Reason: "CreateContainerConfigError", Message: `secret "proxy" not found`},
	} {
		r.Pod.Status = ourContainer(corev1.ContainerState{Waiting: &waiting})
		expect(time.Minute, reason, waiting.Message)
	}
	r.Pod.Status = ourContainer(corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}})
	expect(time.Minute, storestate.ReasonProbing, "")
	f.warn(r.Pod, "FailedAttachVolume", `Multi-Attach error for volume "disk"`)
	expect(time.Minute, "JobNotStarted", "Multi-Attach")

	for wait, replaced := range map[time.Duration]bool{29 * time.Minute: false, 31 * time.Minute: true} {
		p := after(wait)
		access := jobs.Access{Fingerprint: probe.Annotations["imagevault.dev/settings"]}
		require.Equal(t, replaced, p.jobs.Outcome(t.Context(), r, access, &p.store.Timer) != nil, "a stuck Job must not live to meet its deadline")
	}
}

func TestEvictionAndLackOfMemoryShowUntilAJobAnswers(t *testing.T) {
	f := newReadyFixture(t, nil)
	image := f.addImage("registry.test/app:1")
	f.nextJob(wire.Export).exit(corev1.ContainerStateTerminated{ExitCode: 137}, corev1.PodCondition{
		Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "EvictionByEvictionAPI", Message: "Eviction API: evicting",
	})
	require.Contains(t, jobsTrouble(f.awaitJobs(v1alpha1.ReasonEvicted)).Message, "Eviction API: evicting")

	killed := corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled"}
	f.nextJob(wire.Export).exit(killed)
	f.awaitJobs(v1alpha1.ReasonOutOfMemory)
	f.requestAgain(f.awaitImage(image, v1alpha1.ReasonOutOfMemory), "again")
	f.nextJob(wire.Export).exit(killed)

	f.requestAgain(image, "once more")
	f.nextJob(wire.Export).succeed()
	f.awaitJobs("JobsRun")
	reasons := []string{v1alpha1.ReasonEvicted, v1alpha1.ReasonOutOfMemory}
	f.requireEvents(image, slices.Concat(reasons, []string{imagestate.ReasonExported})...)
	f.requireEvents(f.store, slices.Concat(reasons, []string{"Probed", v1alpha1.ConditionJobsHealthy})...)

	doomed := f.addImage("registry.test/huge:1")
	f.nextJob(wire.Export).exit(corev1.ContainerStateTerminated{ExitCode: 137, Reason: "Error"})
	f.awaitJobs(v1alpha1.ReasonOutOfMemory)
	f.awaitImage(doomed, v1alpha1.ReasonOutOfMemory)
	require.NoError(t, f.Delete(t.Context(), doomed))
	f.awaitJobs("Idle")
}

func TestJobThatOutlivesItsDeadlineAndItsGraceHasFailed(t *testing.T) {
	f := newReadyFixture(t, retainForAnHour)
	f.expire(f.addExported("a.test/old:1"), time.Now())
	hung := f.nextJob(wire.Release)
	hung.run(ourContainer(corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}))
	kubetest.EditStatus(t, f, hung.Job, func(job *batchv1.Job) {
		job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobFailureTarget, Status: corev1.ConditionTrue, Reason: batchv1.JobReasonDeadlineExceeded}}
	})
	pod := &corev1.Pod{ObjectMeta: f.named(hung.Name)}
	require.NoError(t, kube.AddFinalizer(t.Context(), f, kubetest.Await(t, f, pod, func(*corev1.Pod) bool { return true })))
	require.NoError(t, f.Delete(t.Context(), pod))
	f.awaitStoreCondition(v1alpha1.ConditionPruned, batchv1.JobReasonDeadlineExceeded)
}

// limitJobs plays the quota controller too, with the given number of Jobs in use and no room for more.
func (f *fixture) limitJobs(count string) *corev1.ResourceQuota {
	full := corev1.ResourceList{"count/jobs.batch": resource.MustParse(count)}
	quota := &corev1.ResourceQuota{ObjectMeta: f.named("jobs"), Spec: corev1.ResourceQuotaSpec{Hard: full}}
	f.Add(f.t, quota)
	kubetest.EditStatus(f.t, f, quota, func(quota *corev1.ResourceQuota) { quota.Status = corev1.ResourceQuotaStatus{Hard: full, Used: full} })
	kubetest.Eventually(f.t, "the quota holds", func() bool {
		trial := &batchv1.Job{ObjectMeta: f.named("trial")}
		trial.Spec.Template.Spec = corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "c", Image: "i"}}}
		return apierrors.IsForbidden(f.Create(f.t.Context(), trial, client.DryRunAll))
	})
	return quota
}

func TestQuotaThatTheStoresOwnJobsFillIsNoFault(t *testing.T) {
	p := newStoreReconcile(&v1alpha1.ImageStore{}, time.Now())
	p.store.Active = []*jobs.Job{{}}
	storestate.Probed(p.store.ImageStore, storeID, "", nil, p.store.Now)
	for range 100 {
		p.store.Now = p.store.Now.Add(refusalDelay)
		p.jobRefused(apierrors.NewForbidden(batchv1.Resource("jobs"), "export", errors.New("exceeded quota: jobs, requested: count/jobs.batch=1")))
	}
	assert.True(t, p.store.Ready())
	assert.Nil(t, jobsTrouble(p.store.ImageStore))
}

func TestQuotaThatStillCountsADeletedJobIsNoFault(t *testing.T) {
	p := newStoreReconcile(&v1alpha1.ImageStore{}, time.Now())
	storestate.Probed(p.store.ImageStore, storeID, "", nil, p.store.Now)
	full := apierrors.NewForbidden(batchv1.Resource("jobs"), "export", errors.New("exceeded quota: jobs, requested: count/jobs.batch=1"))
	p.refused.jobEnded = p.store.Now
	p.jobRefused(full)
	assert.Nil(t, jobsTrouble(p.store.ImageStore))

	p.store.Now = p.store.Now.Add(quotaLag + time.Second)
	p.jobRefused(full)
	assert.NotNil(t, jobsTrouble(p.store.ImageStore))
}

func TestImageIsNotClaimedAgainWhileJobsAreRefused(t *testing.T) {
	f := newReadyFixture(t, nil)
	quota := f.limitJobs("0")
	image := f.awaitImage(f.addImage("registry.test/app:1"), "JobRefused")
	f.awaitStore("JobRefused") // after many tries
	history, err := client.NewWithWatch(f.Config, client.Options{Scheme: f.Scheme()})
	require.NoError(t, err)
	changes, err := history.Watch(t.Context(), &v1alpha1.ClusterImageList{}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: image.ResourceVersion}})
	require.NoError(t, err)
	defer changes.Stop()
	next := (<-changes.ResultChan()).Object.(*v1alpha1.ClusterImage)
	require.Equal(t, "StoreNotReady", kube.Ready(next.Status.Conditions).Reason)

	require.NoError(t, f.Delete(t.Context(), quota))
	f.passProbe(storeID)
	f.nextJob(wire.Export).succeed()
}
