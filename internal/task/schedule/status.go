package schedule

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	reasonSuspended = "Suspended"
	// maxDelay is how long a run may wait for the one before it, until the schedule says so.
	maxDelay = 10 * time.Minute
)

// updateStatus changes the status in memory. The error is that of creating or deleting runs, if any.
func (s *state) updateStatus(refused error) {
	status := &s.schedule.Status
	if len(s.runs) > 0 {
		status.LastScheduleTime = &metav1.Time{Time: s.lastScheduled()}
	}
	if slices.ContainsFunc(s.runs, func(r run) bool { return r.Name == status.LastSnapshot && r.storeReplaced() }) {
		status.LastSuccessfulTime = nil
		status.LastSnapshot = ""
	}
	if last, found := s.newest(run.complete); found && !last.Status.CompletionTime.Before(status.LastSuccessfulTime) {
		status.LastSuccessfulTime = last.Status.CompletionTime
		status.LastSnapshot = last.Name
	}
	if fault := s.fault(refused); fault != nil {
		kube.SetReady(&status.Conditions, s.schedule.Generation, metav1.ConditionFalse, fault.Reason, fault.Message, s.now)
		return
	}
	message := fmt.Sprintf("The next run is due at %s.", s.calendar.next(s.lastScheduled()).Format(time.RFC3339))
	kube.SetReady(&status.Conditions, s.schedule.Generation, metav1.ConditionTrue, "Scheduled", message, s.now)
}

func (s *state) newest(match func(run) bool) (run, bool) {
	if at := slices.IndexFunc(s.runs, match); at >= 0 {
		return s.runs[at], true
	}
	return run{}, false
}

// fault returns the most pressing reason why the schedule is not ready, or nil.
func (s *state) fault(refused error) *work.Fault {
	switch obstacle := imagestate.Obstacle(s.store); {
	case s.invalid != nil:
		return s.invalid
	case s.schedule.Spec.Suspend:
		return faultf(reasonSuspended, "No run starts until spec.suspend is set to false.")
	case refused != nil:
		return faultf("RequestFailed", "The manager could not %s", kube.Sentence(fmt.Sprintf("%.1024s", refused)))
	case obstacle.Reason != "":
		return faultf(obstacle.Reason, "ImageStore %s %s", s.schedule.Spec.Template.Store, obstacle.Message)
	}
	due := s.calendar.next(s.lastScheduled())
	if active, found := s.newest(run.active); found && s.now.Sub(due) > maxDelay {
		return faultf("RunOverdue", "The run that was due at %s waits until ClusterImageExport %s ends, reaches its deadline or is deleted. That says: %s",
			due.Format(time.RFC3339), active.Name, messageOf(active))
	}
	switch last, found := s.newest(run.ended); {
	case found && last.partial() && len(last.Status.FailedImages) > 0:
		first := last.Status.FailedImages[0]
		return faultf("SnapshotIncomplete", "Snapshot %s lacks %d of %d images, such as %s (%s), so it replaces no complete snapshot. "+
			"Fix or remove what refers to them, or add them to spec.template.excludes. See: kubectl describe clusterimageexport %[1]s",
			last.Name, last.Status.Failed, last.Status.Desired, first.Image, first.Reason)
	case found && !last.complete():
		return faultf("RunFailed", "ClusterImageExport %s failed: %s", last.Name, messageOf(last))
	}
	if stuck, found := s.newest(func(r run) bool { return r.deleting() && r.Status.Snapshot != nil && r.Status.Snapshot.Attempts > 0 }); found {
		return faultf("DeletionFailed", "Snapshot %s cannot be deleted: %s", stuck.Name, messageOf(stuck))
	}
	return nil
}

func messageOf(r run) string { return kube.Ready(r.Status.Conditions).Message }

func faultf(reason, format string, args ...any) *work.Fault {
	return &work.Fault{Reason: reason, Message: fmt.Sprintf(format, args...)}
}
