package exporter

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/queue"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/wire"
)

func (l *podLog) tell(event work.Event) { fmt.Fprintln(l, event.Line()) }

func stored(index int) work.Event {
	return work.Event{Index: index, StoreID: storeID, Answer: &work.Answer{Index: index, Digest: someDigest}}
}

func manyReferences(count int) (references []string) {
	for n := range count {
		references = append(references, fmt.Sprintf("registry.test/app:%d", n))
	}
	return references
}

func runningSince(since time.Time) corev1.PodStatus {
	return ourContainer(corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(since)}})
}

// withLog puts the Job's pod, once it has one, on a node that serves the returned log.
func (j job) withLog() *podLog {
	output := &podLog{}
	j.Spec.Template.Spec.NodeName = j.f.addNode(output)
	return output
}

func (j job) image(index int) *v1alpha1.ClusterImage {
	return &v1alpha1.ClusterImage{ObjectMeta: metav1.ObjectMeta{Name: j.subjects()[index].Name}}
}

func TestRunningJobsLogBecomesStatus(t *testing.T) {
	f := newReadyFixture(t, limit(1))
	f.addBacklog(manyReferences(3)...)
	j := f.nextJob(wire.Export)
	output := j.withLog()
	j.run(runningSince(time.Now()))

	output.tell(stored(99))
	output.tell(work.Event{Index: 1, Started: true, DoneBytes: 1 << 28, TotalBytes: 1 << 30})
	output.tell(work.Event{Index: 2, Returned: true})
	output.tell(stored(0))
	require.Equal(t, storeID, f.awaitImage(j.image(0), imagestate.ReasonExported).Status.StoreID)
	require.Zero(t, f.awaitImage(j.image(2), imagestate.ReasonPending).Status.Attempts)
	kubetest.Await(t, f, j.image(1), func(image *v1alpha1.ClusterImage) bool { return image.Status.Progress == "25% of 1.0 GiB" })

	output.tell(stored(1))
	require.Empty(t, f.awaitImage(j.image(1), imagestate.ReasonExported).Status.Progress)
}

func TestAnswersThatTheReportOmitsComeFromTheLog(t *testing.T) {
	f := newReadyFixture(t, limit(1))
	images := f.addBacklog(manyReferences(40)...)
	j := f.nextJob(wire.Export)
	require.Len(t, j.order.Images, len(images))
	output := j.withLog()
	for index := range images {
		output.tell(stored(index))
	}
	output.ended.Store(true)
	j.succeed()
	for _, image := range images {
		f.awaitImage(image, imagestate.ReasonExported)
	}
}

func TestJobsAreSmallOnceALogIsLost(t *testing.T) {
	f := newReadyFixture(t, limit(1))
	images := f.addBacklog(manyReferences(2*queue.SmallBatch + 8)...)
	f.nextJob(wire.Export).succeed()
	small := f.nextJob(wire.Export)
	require.LessOrEqual(t, len(small.order.Images), queue.SmallBatch)
	small.succeed()
	f.nextJob(wire.Export).succeed()
	for _, image := range images {
		f.awaitImage(image, imagestate.ReasonExported)
	}
}

func TestDeadJobIsolatesOnlyTheImagesThatWereUnderWay(t *testing.T) {
	f := newReadyFixture(t, limit(1))
	f.addBacklog(manyReferences(3)...)
	j := f.nextJob(wire.Export)
	output := j.withLog()
	output.tell(stored(0))
	output.tell(work.Event{Index: 1, Started: true})
	output.ended.Store(true)
	j.exit(corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled"})
	f.awaitImage(j.image(0), imagestate.ReasonExported)
	for index, isolated := range []bool{false, true, false} {
		image := kubetest.Await(t, f, j.image(index), func(image *v1alpha1.ClusterImage) bool { return image.Status.Job != j.Name })
		require.Equal(t, isolated, image.Status.Isolated, index)
	}
}

func TestEndOfACrashedJobsLogIsNoReport(t *testing.T) {
	f := newReadyFixture(t, nil)
	image := f.addImage("registry.test/app:1")
	quoted, err := wire.Report{StoreID: storeID, Answers: []work.Answer{{Digest: someDigest}}}.Encode()
	require.NoError(t, err)
	f.nextJob(wire.Export).exit(corev1.ContainerStateTerminated{ExitCode: 2, Message: string(quoted)})
	require.Empty(t, f.awaitImage(image, "JobFailed").Status.Digest)
}
