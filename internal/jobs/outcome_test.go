package jobs

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

func ourContainer(state corev1.ContainerState) corev1.PodStatus {
	return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: ContainerName, State: state}}}
}

func TestALostPodCountsAsEvicted(t *testing.T) {
	for _, status := range []batchv1.JobStatus{{Failed: 1}, {Succeeded: 1}} {
		fault := (&Job{Object: &batchv1.Job{Status: status}}).Killed()
		require.NotNil(t, fault)
		assert.Equal(t, v1alpha1.ReasonEvicted, fault.Reason)
	}
}

func TestKubeletsEvictionIsNotTakenForLackOfMemory(t *testing.T) {
	status := ourContainer(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "Error"}})
	status.Reason = v1alpha1.ReasonEvicted
	assert.Equal(t, v1alpha1.ReasonEvicted, (&Job{Object: &batchv1.Job{}, Pod: &corev1.Pod{Status: status}}).Killed().Reason)
}

func TestOtherEndsAreNoKill(t *testing.T) {
	late := batchv1.JobStatus{Failed: 1, Conditions: []batchv1.JobCondition{{Reason: batchv1.JobReasonDeadlineExceeded}}}
	exited := func(code int32, deleted *metav1.Time) *corev1.Pod {
		exit := &corev1.ContainerStateTerminated{ExitCode: code, Reason: "Error"}
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: deleted}, Status: ourContainer(corev1.ContainerState{Terminated: exit})}
	}
	for name, r := range map[string]Job{
		"a crash":                    {Object: &batchv1.Job{}, Pod: exited(2, nil)},
		"killed on deletion":         {Object: &batchv1.Job{}, Pod: exited(137, new(metav1.Now()))},
		"killed at the deadline":     {Object: &batchv1.Job{Status: late}, Pod: exited(137, new(metav1.Now()))},
		"gone after the deadline":    {Object: &batchv1.Job{Status: late}},
		"replaced before it had one": {Object: &batchv1.Job{}},
	} {
		assert.Nil(t, r.Killed(), name)
	}
}

func TestKubeletsReasonBecomesAValidCondition(t *testing.T) {
	full := &Job{Object: &batchv1.Job{}, Pod: &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfephemeral-storage"}}}
	end := full.died("JobFailed", "")
	require.Equal(t, "OutOfephemeralstorage", end.NoReport.Reason)
	require.True(t, end.Disrupted, "a full node is not the image's fault")
}
