package exporter

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/wire"
)

// scheduleFixture has an hourly schedule of two exported images, and a clock that only the test moves.
type scheduleFixture struct {
	*fixture
	schedule *v1alpha1.ExportSchedule
	fake     *clocktesting.FakeClock
	// hour is the last full hour on that clock.
	hour time.Time
}

func newScheduleFixture(t *testing.T, name string, change func(*v1alpha1.ExportScheduleSpec)) *scheduleFixture {
	f := &scheduleFixture{fixture: newReadyFixture(t, nil)}
	f.install()
	images := []string{"registry.test/app:v1", "registry.test/db:v1"}
	for _, image := range images {
		f.addExported(image)
	}
	f.schedule = &v1alpha1.ExportSchedule{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.ExportScheduleSpec{
		Schedule: "@hourly", Template: v1alpha1.ClusterImageExportSpec{Namespaces: []v1alpha1.NamespaceName{"empty"}, AdditionalImages: images},
	}}
	change(&f.schedule.Spec)
	f.stop()
	// On a clock that is ahead of the API server's, every Job would look stuck.
	f.hour = time.Now().UTC().Truncate(time.Hour).AddDate(0, -1, 0)
	f.fake = clocktesting.NewFakeClock(f.hour)
	f.clock = f.fake
	f.startWithLastRunAt(f.hour)
	return f
}

// startWithLastRunAt creates the schedule and starts the manager. Without an earlier run, the schedule would count
// from its creation, which is in the clock's future.
func (f *scheduleFixture) startWithLastRunAt(at time.Time) {
	f.Add(f.t, f.schedule)
	kubetest.EditStatus(f.t, f, f.schedule, func(schedule *v1alpha1.ExportSchedule) {
		schedule.Status.LastScheduleTime = &metav1.Time{Time: at}
		schedule.Status.LastSuccessfulTime = &metav1.Time{Time: at}
	})
	f.start()
}

// pass moves the clock to a quarter past a later hour. The manager's timers are real, so it touches the schedule.
func (f *scheduleFixture) pass(hours int) {
	f.hour = f.hour.Add(time.Duration(hours) * time.Hour)
	f.fake.SetTime(f.hour.Add(15 * time.Minute))
	kubetest.Edit(f.t, f, f.schedule, func(schedule *v1alpha1.ExportSchedule) {
		schedule.Annotations = map[string]string{"hour": f.hour.String()}
	})
}

func (f *scheduleFixture) edit(change func(*v1alpha1.ExportScheduleSpec)) {
	kubetest.Edit(f.t, f, f.schedule, func(schedule *v1alpha1.ExportSchedule) { change(&schedule.Spec) })
}

func (f *scheduleFixture) await(reason, says string) v1alpha1.ExportScheduleStatus {
	f.t.Helper()
	return kubetest.Await(f.t, f, f.schedule, func(schedule *v1alpha1.ExportSchedule) bool {
		ready := kube.Ready(schedule.Status.Conditions)
		return ready.Reason == reason && ready.ObservedGeneration == schedule.Generation && strings.Contains(ready.Message, says)
	}).Status
}

// finishRun plays the Job that writes the next snapshot.
func (f *scheduleFixture) finishRun(verdicts string) *v1alpha1.ClusterImageExport {
	f.t.Helper()
	write := f.nextJob(wire.WriteSnapshot)
	write.answerVerdicts(verdicts)
	like := &v1alpha1.ClusterImageExport{ObjectMeta: metav1.ObjectMeta{Name: write.order.Snapshot.Name}}
	return kubetest.Await(f.t, f, like, func(export *v1alpha1.ClusterImageExport) bool { return export.Status.CompletionTime != nil })
}

func (f *scheduleFixture) awaitSuccess(run *v1alpha1.ClusterImageExport) {
	f.t.Helper()
	kubetest.Await(f.t, f, f.schedule, func(schedule *v1alpha1.ExportSchedule) bool {
		return schedule.Status.LastSnapshot == run.Name && schedule.Status.LastSuccessfulTime.Equal(run.Status.CompletionTime)
	})
}

// requireExports checks which exports exist and are not being deleted.
func (f *scheduleFixture) requireExports(want ...*v1alpha1.ClusterImageExport) {
	f.t.Helper()
	var list v1alpha1.ClusterImageExportList
	require.NoError(f.t, f.List(f.t.Context(), &list))
	var wanted, found []string
	for _, export := range want {
		wanted = append(wanted, export.Name)
	}
	for _, export := range list.Items {
		if export.DeletionTimestamp == nil {
			found = append(found, export.Name)
		}
	}
	require.ElementsMatch(f.t, wanted, found)
}

func (f *scheduleFixture) playDrop(run *v1alpha1.ClusterImageExport) {
	f.t.Helper()
	drop := f.nextJob(wire.DropSnapshot)
	require.Equal(f.t, run.Status.Snapshot.Holder, drop.order.Snapshot.Holder)
	drop.answer(wire.Report{StoreID: storeID})
	f.awaitGone(run)
	f.nextJob(wire.Prune).answer(wire.Report{StoreID: storeID})
}

func TestScheduleRunsOnceAfterDowntimeAndNeverOverlaps(t *testing.T) {
	f := newScheduleFixture(t, "hourly", func(spec *v1alpha1.ExportScheduleSpec) { spec.Template.ActiveDeadlineSeconds = 2 * 3600 })
	f.await("Scheduled", f.hour.Add(time.Hour).Format(time.RFC3339))

	f.stop()
	f.pass(200)
	f.start()
	assert.Equal(t, "hourly", f.nextJob(wire.WriteSnapshot).order.Snapshot.Schedule)
	started := f.hour
	f.pass(1)
	status := f.await("RunOverdue", "hourly"+started.Format("-20060102-150405"))
	assert.Equal(t, started, status.LastScheduleTime.UTC())
	assert.Empty(t, status.LastSnapshot)
	kubetest.AwaitMetrics(t, f.metrics, fmt.Sprintf(`imagevault_schedule_overdue_seconds{schedule="hourly"} %d`, 200*3600+15*60))
	first := f.finishRun("ss")
	second := f.finishRun("ss")
	f.awaitSuccess(second)
	f.requireExports(first, second)
	kubetest.AwaitMetrics(t, f.metrics, `imagevault_schedule_overdue_seconds{schedule="hourly"} 0`,
		fmt.Sprintf(`imagevault_schedule_last_success_timestamp_seconds{schedule="hourly"} %g`, float64(f.fake.Now().Unix())))

	f.edit(func(spec *v1alpha1.ExportScheduleSpec) { spec.Suspend = true })
	f.pass(3)
	f.edit(func(spec *v1alpha1.ExportScheduleSpec) { spec.Template.Excludes = []v1alpha1.Glob{"*/db"} })
	f.await("Suspended", "")
	f.requireExports(first, second)
	f.edit(func(spec *v1alpha1.ExportScheduleSpec) { spec.Suspend = false })
	third := f.finishRun("s")
	f.awaitSuccess(third)
	f.requireExports(first, second, third)

	f.pass(1)
	stuck := f.nextJob(wire.WriteSnapshot)
	f.pass(5)
	f.await("RunFailed", stuck.order.Snapshot.Name+" failed: The snapshot was not written in time")
	kubetest.Await(t, f, f.schedule, func(schedule *v1alpha1.ExportSchedule) bool {
		return schedule.Status.LastScheduleTime.Time.Equal(f.hour)
	})
}

func TestScheduleDeletesOnlyItsOwnReplacedSnapshots(t *testing.T) {
	f := newScheduleFixture(t, strings.Repeat("a.", 126)+"z", func(spec *v1alpha1.ExportScheduleSpec) { spec.KeepLast = new(int32(1)) })
	take := func(verdicts string) *v1alpha1.ClusterImageExport {
		f.pass(1)
		return f.finishRun(verdicts)
	}
	good := take("ss")
	f.awaitSuccess(good)
	assert.Empty(t, good.OwnerReferences, "the garbage collector would delete it with the schedule")
	assert.Equal(t, v1alpha1.DeletionRetain, good.Spec.DeletionPolicy)

	partial := take("sd")
	assert.Equal(t, good.Name, f.await("SnapshotIncomplete", "registry.test/db:v1").LastSnapshot)
	f.requireExports(good, partial)
	later := take("sd")
	f.playDrop(partial)
	f.requireExports(good, later)

	// A backup tool puts the run back with its status and a new UID, and someone else borrows the label.
	f.stop()
	require.NoError(t, f.Delete(t.Context(), later))
	restored := later.DeepCopy()
	restored.ObjectMeta = metav1.ObjectMeta{Name: later.Name, Labels: later.Labels, Annotations: later.Annotations}
	foreign := &v1alpha1.ClusterImageExport{ObjectMeta: metav1.ObjectMeta{Name: "by-hand", Labels: good.Labels}, Spec: good.Spec}
	for _, export := range []*v1alpha1.ClusterImageExport{restored, foreign} {
		f.Add(t, export)
		kubetest.EditStatus(t, f, export, func(export *v1alpha1.ClusterImageExport) { export.Status = later.Status })
	}
	f.start()
	newest := take("ss")
	drop := f.nextJob(wire.DropSnapshot)
	assert.Equal(t, good.Status.Snapshot.Holder, drop.order.Snapshot.Holder)
	drop.answer(wire.Report{Failure: &work.Fault{Reason: "AccessDenied", Message: "may not delete"}})
	f.await("DeletionFailed", "may not delete")
	f.requireExports(restored, foreign, newest)

	// Its namesake, as after a restore of the whole cluster, starts a history of its own.
	f.stop()
	require.NoError(t, f.Delete(t.Context(), f.schedule))
	f.schedule = &v1alpha1.ExportSchedule{ObjectMeta: metav1.ObjectMeta{Name: f.schedule.Name}, Spec: f.schedule.Spec}
	f.startWithLastRunAt(f.hour.Add(-time.Hour))
	f.await("RequestFailed", "already exists")
	own := take("ss")
	f.awaitSuccess(own)
	f.requireExports(restored, foreign, newest, own)
}

func TestScheduleSaysWhatIsWrongWithIt(t *testing.T) {
	f := newScheduleFixture(t, "nightly", func(spec *v1alpha1.ExportScheduleSpec) { spec.Schedule = "0 2 * *" })
	f.await("InvalidSchedule", "expected exactly 5 fields")
	f.edit(func(spec *v1alpha1.ExportScheduleSpec) {
		*spec = v1alpha1.ExportScheduleSpec{Schedule: "@hourly", TimeZone: "Asia/Kolkatta"}
	})
	f.await("UnknownTimeZone", "Asia/Kolkatta")
	f.edit(func(spec *v1alpha1.ExportScheduleSpec) { spec.TimeZone = "Asia/Kolkata" })
	f.await("Scheduled", ":00:00+05:30")
	f.edit(func(spec *v1alpha1.ExportScheduleSpec) { spec.Template.Store = "absent" })
	f.await("StoreNotFound", "ImageStore absent")

	for spec, says := range map[string]string{
		`{schedule: "CRON_TZ=UTC @daily"}`:                                           "give the time zone in timeZone",
		`{schedule: "@daily", keepLast: 0}`:                                          "greater than or equal to 1",
		`{schedule: "@daily", keepLast: 1, template: {ttlSecondsAfterFinished: 60}}`: "set only one",
		`{schedule: "@daily", template: {ttlSecondsAfterFinished: 0}}`:               "at least 60",
	} {
		object := kubetest.Object(t, "", "{apiVersion: imagevault.dev/v1alpha1, kind: ExportSchedule, metadata: {name: refused}, spec: "+spec+"}")
		assert.ErrorContains(t, f.Create(t.Context(), object), says)
	}
}

func TestManagerWorksUntilTheScheduleCRDArrives(t *testing.T) {
	server := kubetest.Start(t)
	crd := &unstructured.Unstructured{}
	crd.SetAPIVersion("apiextensions.k8s.io/v1")
	crd.SetKind("CustomResourceDefinition")
	crd.SetName("exportschedules.imagevault.dev")
	require.NoError(t, server.Delete(t.Context(), crd))
	kubetest.Eventually(t, "the CRD is gone", func() bool { return server.Get(t.Context(), client.ObjectKeyFromObject(crd), crd) != nil })

	f := &scheduleFixture{fixture: newReadyFixture(t, nil)}
	f.addExported("registry.test/app:v1")
	kubetest.AwaitMetrics(t, f.metrics, `imagevault_images{phase="Exported",store="default"} 1`)

	_, err := envtest.InstallCRDs(server.Config, envtest.CRDInstallOptions{Paths: []string{lab.CRDs(t) + "/imagevault.dev_exportschedules.yaml"}, MaxTime: kubetest.Patience})
	require.NoError(t, err)
	f.schedule = &v1alpha1.ExportSchedule{ObjectMeta: metav1.ObjectMeta{Name: "often"}, Spec: v1alpha1.ExportScheduleSpec{
		Schedule: "@every 1s", Template: v1alpha1.ClusterImageExportSpec{Namespaces: []v1alpha1.NamespaceName{"empty"}},
	}}
	f.Add(t, f.schedule)
	f.await("RunFailed", "No workload in the chosen namespaces")
	kubetest.AwaitMetrics(t, f.metrics, `imagevault_schedule_last_success_timestamp_seconds{schedule="often"} 0`)
}
