package exporter

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/work"
)

// run is a Job with its pod, if it has one.
type run struct {
	job *batchv1.Job
	pod *corev1.Pod
}

// ending is how a run ended: with a report, or with the reason that there is none.
type ending struct {
	report *work.Report
	death  *work.Fault
	// disrupted says that the cluster took the pod away, through no fault of the work.
	disrupted bool
}

// answerOn returns what the Job said of the image at an index of its order.
func (e *ending) answerOn(index int) (work.Answer, bool) {
	if e.report != nil {
		for _, answer := range e.report.Answers {
			if answer.Index == index {
				return answer, true
			}
		}
	}
	return work.Answer{}, false
}

// blameless reports whether the cluster or the store cut the work short, so that it is worth doing again as it was.
func (e *ending) blameless() bool { return e.disrupted || e.report != nil && e.report.Fault != nil }

// runs lists the store's Jobs. A cache could miss the newest, or have a pod older than its Job.
func (p *pass) runs(ctx context.Context) ([]*run, error) {
	ofStore := []client.ListOption{client.InNamespace(p.Namespace), client.MatchingLabels{labelStoreUID: string(p.store.UID)}}
	var jobs batchv1.JobList
	if err := p.live.List(ctx, &jobs, ofStore...); err != nil || len(jobs.Items) == 0 {
		return nil, err
	}
	var pods corev1.PodList
	if err := p.live.List(ctx, &pods, ofStore...); err != nil {
		return nil, err
	}
	runs := make([]*run, len(jobs.Items))
	for i := range jobs.Items {
		runs[i] = &run{job: &jobs.Items[i]}
		for j := range pods.Items {
			if metav1.IsControlledBy(&pods.Items[j], runs[i].job) {
				runs[i].pod = &pods.Items[j]
			}
		}
	}
	return runs, nil
}

func (r *run) task() work.Task { return work.Task(r.job.Labels[labelTask]) }

func (r *run) images() []string { return strings.Fields(r.job.Annotations[annotationImages]) }

// current reports whether the Job was made with the settings that the store has now.
func (p *pass) current(r *run) bool {
	return r.job.Annotations[annotationSettings] == p.access.settings
}

// state is that of our own container, whatever else was injected into the pod.
func (r *run) state() corev1.ContainerState {
	if r.pod != nil {
		for _, status := range r.pod.Status.ContainerStatuses {
			if status.Name == containerName {
				return status.State
			}
		}
	}
	return corev1.ContainerState{}
}

// ending is nil while the Job may still answer. It does not wait for the Job's Complete condition,
// which comes seconds after the termination message.
func (r *run) ending() *ending {
	if exit := r.state().Terminated; exit != nil {
		report, err := work.DecodeReport([]byte(exit.Message))
		if err == nil {
			return &ending{report: &report, disrupted: r.disrupted()}
		}
		if exit.ExitCode == 0 {
			return r.died("JobFailed", err.Error())
		}
		if r.outOfMemory() {
			return r.died(v1alpha1.ReasonOutOfMemory, "it ran out of memory; raise spec.job.resources on the ImageStore")
		}
		return r.died("JobFailed", fmt.Sprintf("it exited with code %d: %.400s", exit.ExitCode, exit.Message))
	}
	if end := r.finalCondition(); end != nil {
		return r.died("JobFailed", end.Message)
	}
	return nil
}

// failure says why a task that succeeds or fails as a whole did not succeed, if it is known.
func (r *run) failure(end *ending) *work.Fault {
	switch {
	case r.timedOut():
		return overdue()
	case end.report != nil:
		return end.report.Failure
	}
	return end.death
}

// notInReason matches what a kubelet may write and a condition may not, as in "OutOfephemeral-storage".
var notInReason = regexp.MustCompile(`[^A-Za-z]`)

func (r *run) died(reason, cause string) *ending {
	if r.timedOut() {
		return &ending{death: overdue()}
	}
	if r.pod != nil && r.pod.Status.Reason != "" {
		reason, cause = notInReason.ReplaceAllString(r.pod.Status.Reason, ""), r.pod.Status.Message
	}
	return &ending{death: noAnswer(reason, cause), disrupted: r.disrupted()}
}

func noAnswer(reason, cause string) *work.Fault {
	return &work.Fault{Reason: reason, Message: "The Job ended without an answer: " + cause}
}

func overdue() *work.Fault {
	return noAnswer(batchv1.JobReasonDeadlineExceeded, "it ran past its deadline; raise spec.job.activeDeadlineSeconds on the ImageStore")
}

func (r *run) finalCondition() *batchv1.JobCondition {
	for i, condition := range r.job.Status.Conditions {
		if condition.Status == corev1.ConditionTrue && (condition.Type == batchv1.JobFailed || condition.Type == batchv1.JobComplete) {
			return &r.job.Status.Conditions[i]
		}
	}
	return nil
}

func (r *run) timedOut() bool {
	return slices.ContainsFunc(r.job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Reason == batchv1.JobReasonDeadlineExceeded
	})
}

func (r *run) disrupted() bool {
	if r.timedOut() {
		return false
	}
	return r.pod == nil || r.pod.DeletionTimestamp != nil || r.turnedAway() || slices.ContainsFunc(r.pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
	})
}

// turnedAway reports whether the kubelet refused the pod, for want of room.
func (r *run) turnedAway() bool {
	return r.pod.Status.Phase == corev1.PodFailed && strings.HasPrefix(r.pod.Status.Reason, "OutOf")
}
