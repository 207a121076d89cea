// Package verify checks a store's images in rounds. A round first hashes as many as its budget allows, and then
// looks for every part of all of them, so that this second phase finds the damage marks of shared blobs. Last come
// the images that only snapshots keep or, in a replica, those of every holder.
package verify

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

const reasonSound = "Sound"

var (
	hashing  = task.Kind{Name: "verify", Effect: task.Preemptible, Run: runner.WithOrder(checkContent)}
	presence = task.Kind{Name: "check", Effect: task.Preemptible, Run: runner.WithOrder(checkPresence)}

	snapshotCheck = task.Kind{Name: "snapcheck", Effect: task.Preemptible, Run: runner.WithOrder(checkSnapshots)}
)

// Task implements task.Task.
type Task struct{}

// Kinds implements task.Task.
func (Task) Kinds() []task.Kind { return []task.Kind{hashing, presence, snapshotCheck} }

// Update forgets what was found in a store that has been replaced, and begins a round when one is due or requested.
func (Task) Update(_ context.Context, s *task.Store) error {
	status := &s.Status.Verify
	if s.Replaced && (status.Current != nil || status.Last != nil) {
		*status = v1alpha1.VerifyStatus{HandledRequest: status.HandledRequest}
		setVerified(s, metav1.ConditionUnknown, work.StoreChanged, "This is another or an emptied store, which no round has verified yet.")
	}
	if s.Replaced && s.Status.Previous.CopiedUntil != nil {
		status.IdleSince = &metav1.Time{Time: time.Unix(0, 0)} // after a move, a round is due at once
		status.AgeFrom = &metav1.Time{Time: s.Now}
	}
	if !s.Ready() {
		return nil
	}
	if status.IdleSince == nil {
		status.IdleSince = &metav1.Time{Time: s.Now}
	}
	if status.Current != nil || s.Spec.Suspend {
		return nil
	}
	var wait time.Duration
	request := s.Annotations[v1alpha1.AnnotationVerifyRequestedAt]
	if request != "" && request != status.HandledRequest {
		wait = time.Second // times are saved in seconds, and must tell this round's work from the last one's
	} else if interval := s.Spec.Verify.Interval; interval != nil {
		wait = interval.Duration
	}
	if wait > 0 && s.DueOrRequeue(status.IdleSince.Add(wait)) {
		status.HandledRequest = request
		status.Current = &v1alpha1.VerifyProgress{VerifyRound: v1alpha1.VerifyRound{StartedAt: metav1.NewTime(s.Now).Rfc3339Copy()}, Hashing: true}
	}
	return nil
}

// Plan gives the round's next page to a Job, or ends the round.
func (Task) Plan(ctx context.Context, s *task.Store, slots task.Slots) (task.Plan, error) {
	round := s.Status.Verify.Current
	if round == nil || slots.Spare() <= 0 || len(s.ActiveOf(hashing, presence, snapshotCheck)) > 0 {
		return task.Plan{}, nil
	}
	images, err := s.Images(ctx, task.AllImages)
	if err != nil {
		return task.Plan{}, err
	}
	page := nextPage(s.ImageStore, images)
	if len(page) == 0 && round.Hashing {
		round.Hashing = false
		round.Done = ""
		page = nextPage(s.ImageStore, images)
	}
	if len(page) == 0 {
		return planSnapshots(ctx, s, images)
	}
	var order Order
	var subjects []jobs.Subject
	for _, image := range page {
		order.Images = append(order.Images, Image{Reference: image.Spec.Image, Digest: image.Status.Digest})
		subjects = append(subjects, jobs.Subject{Name: image.Name, Version: image.Status.Digest})
	}
	kind := presence
	if round.Hashing {
		kind = hashing
	}
	job := kind.NewJob(order, subjects...)
	round.Job = job.Name
	round.JobEnd = page[len(page)-1].cursor
	return task.PlanOf(job), nil
}

func endRound(s *task.Store) {
	status := &s.Status.Verify
	last := status.Current.VerifyRound
	last.FinishedAt = &metav1.Time{Time: s.Now}
	status.Current = nil
	status.Last = &last
	if last.Unchecked > 0 {
		status.AgeFrom = &metav1.Time{Time: s.UnverifiedSince()}
	} else {
		status.AgeFrom = nil
	}
	status.IdleSince = last.FinishedAt
	summary := fmt.Sprintf("The round that ended at %s found %d images present, %d damaged and %d unreadable; it hashed %d (%s).",
		s.Now.UTC().Format(time.RFC3339), last.Present, last.Damaged, last.Unchecked, last.Hashed, humanize.IBytes(uint64(max(last.HashedBytes, 0))))
	switch {
	case last.Damaged > 0 && s.Spec.ReplicaOf != "":
		setVerified(s, metav1.ConditionFalse, "DamageFound", summary+" Those that the source has are copied again; status.verify.last.findings names them.")
	case slices.ContainsFunc(last.Findings, func(f v1alpha1.Finding) bool { return f.Reason == v1alpha1.ReasonSnapshotDamaged }):
		setVerified(s, metav1.ConditionFalse, "DamageFound", summary+
			" status.verify.last.findings names them. One that only a snapshot keeps is repaired from a replica, or else when you run imagevault export for it.")
	case last.Damaged > 0:
		setVerified(s, metav1.ConditionFalse, "DamageFound", summary+" Damaged images are exported again; status.verify.last.findings names them.")
	case last.Unchecked > 0:
		setVerified(s, metav1.ConditionUnknown, "Incomplete", summary+" See status.verify.last.findings.")
	default:
		setVerified(s, metav1.ConditionTrue, reasonSound, summary)
	}
}

// setVerified sets the condition, and emits an event once that is saved.
func setVerified(s *task.Store, status metav1.ConditionStatus, reason, message string) {
	if was := meta.FindStatusCondition(s.Status.Conditions, v1alpha1.ConditionVerified); was != nil && was.Message == message {
		return
	}
	s.SetCondition(v1alpha1.ConditionVerified, status, reason, message)
	s.AfterSave = append(s.AfterSave, func(ctx context.Context) error {
		eventType := corev1.EventTypeWarning
		if status == metav1.ConditionTrue {
			eventType = corev1.EventTypeNormal
		}
		s.Cluster.Announce(ctx, s.ImageStore, eventType, reason, message)
		return nil
	})
}
