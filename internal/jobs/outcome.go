package jobs

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/work"
)

// exitKilled is the exit code after SIGKILL.
const exitKilled = 137

// Outcome is how a Job ended. Neither Report nor NoReport is set if the manager ended it before it started.
type Outcome struct {
	*Job
	Report *work.Report
	// NoReport says why the Job wrote no report.
	NoReport *work.Fault
	// Disrupted is true if the cluster took the pod away, through no fault of the work.
	Disrupted bool
}

// ResultOf decodes the part of the report that the kind of Job defines. Without a report, that is the zero value.
func ResultOf[T any](outcome *Outcome) *T {
	result := new(T)
	if outcome.Report == nil || json.Unmarshal([]byte(outcome.state().Terminated.Message), result) != nil {
		return new(T)
	}
	return result
}

// Interrupted reports whether the cluster or the store cut the work short, so that it is worth doing again as it was.
func (o *Outcome) Interrupted() bool { return o.Disrupted || o.Report != nil && o.Report.Fault != nil }

// Failure says why a Job that succeeds or fails as a whole did not succeed, if that is known.
func (o *Outcome) Failure() *work.Fault {
	switch {
	case o.TimedOut():
		return deadlineExceeded()
	case o.Report != nil:
		return o.Report.Failure
	}
	return o.NoReport
}

// outcome is nil while the Job may still write a report. It does not wait for the Job's Complete condition,
// which comes seconds after the termination message.
func (j *Job) outcome() *Outcome {
	if exit := j.state().Terminated; exit != nil {
		// After any other exit the message may be the end of the log, which quotes registries.
		if exit.ExitCode == 0 {
			report, err := work.DecodeReport([]byte(exit.Message))
			if err != nil {
				return j.died("JobFailed", err.Error())
			}
			return &Outcome{Job: j, Report: &report, Disrupted: j.disrupted()}
		}
		if j.outOfMemory() {
			return j.died(v1alpha1.ReasonOutOfMemory, "it ran out of memory; raise spec.job.resources on the ImageStore")
		}
		return j.died("JobFailed", fmt.Sprintf("it exited with code %d: %.400s", exit.ExitCode, work.WithoutEvents(exit.Message)))
	}
	if end := j.finalCondition(); end != nil {
		return j.died("JobFailed", end.Message)
	}
	return nil
}

// notInReason matches what a kubelet may write and a condition may not, as in "OutOfephemeral-storage".
var notInReason = regexp.MustCompile(`[^A-Za-z]`)

func (j *Job) died(reason, cause string) *Outcome {
	if j.TimedOut() {
		return &Outcome{Job: j, NoReport: deadlineExceeded()}
	}
	if j.Pod != nil && j.Pod.Status.Reason != "" {
		reason = notInReason.ReplaceAllString(j.Pod.Status.Reason, "")
		cause = j.Pod.Status.Message
	}
	return &Outcome{Job: j, NoReport: noAnswer(reason, cause), Disrupted: j.disrupted()}
}

func noAnswer(reason, cause string) *work.Fault {
	return &work.Fault{Reason: reason, Message: "The Job ended without an answer: " + cause}
}

func deadlineExceeded() *work.Fault {
	return noAnswer(batchv1.JobReasonDeadlineExceeded, "it ran past its deadline; raise spec.job.activeDeadlineSeconds on the ImageStore")
}

// Killed says that an ended Job was evicted or ran out of memory, or is nil.
func (j *Job) Killed() *work.Fault {
	if j.outOfMemory() {
		return &work.Fault{Reason: v1alpha1.ReasonOutOfMemory, Message: "A Job ran out of memory. Raise spec.job.resources on the ImageStore."}
	}
	if cause, evicted := j.eviction(); evicted {
		return jobFault(v1alpha1.ReasonEvicted, "was evicted", cause, "If this recurs, raise spec.job.resources or set spec.job.priorityClassName on the ImageStore.")
	}
	return nil
}

// outOfMemory takes any unexplained SIGKILL for the kernel's, since containerd often misses the notice of it.
func (j *Job) outOfMemory() bool {
	exit := j.state().Terminated
	if exit == nil {
		return false
	}
	explained := j.disrupted() || j.TimedOut() || j.Pod.Status.Reason != ""
	return exit.Reason == "OOMKilled" || exit.Reason == "Error" && exit.ExitCode == exitKilled && !explained
}

func (j *Job) eviction() (cause string, evicted bool) {
	// An evicted pod goes within seconds, and a drain may have taken the manager too. Since the
	// process ends cleanly on SIGTERM, the Job may count it either way.
	if j.Pod == nil {
		return "its pod is gone, so it may also have been deleted", j.Object.Status.Failed+j.Object.Status.Succeeded > 0 && !j.TimedOut()
	}
	cause = j.Pod.Status.Message
	evicted = j.Pod.Status.Reason == v1alpha1.ReasonEvicted || j.rejectedByKubelet()
	for _, condition := range j.Pod.Status.Conditions {
		if condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue {
			cause = cmp.Or(cause, condition.Message)
			evicted = true
		}
	}
	return cause, evicted
}
