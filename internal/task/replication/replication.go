// Package replication keeps a replica up to date with its source, in passes of one Job each, and says whether it has
// caught up. Repair is the Task for the other direction.
package replication

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/replica"
	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/storestate"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	// interval is the longest wait between passes. Only a pass finds what other clusters and the command line have written.
	interval = 15 * time.Minute
	// shortestInterval is the least wait after a failure, and for a short retention.
	shortestInterval = 10 * time.Second
	// settle lets changes that come together share a pass.
	settle = 3 * time.Second
	// proofLifetime is how long after its end a complete pass keeps CaughtUp true.
	proofLifetime = 2 * interval

	// maxKeep keeps an order within its limit.
	maxKeep = 35_000

	reasonBehind = "Behind"
)

var kind = task.Kind{Name: "replicate", Run: runner.WithOrder(run)}

// Task implements task.Task.
type Task struct{}

// Kinds implements task.Task.
func (Task) Kinds() []task.Kind { return []task.Kind{kind} }

// Update sets the condition CaughtUp.
func (Task) Update(ctx context.Context, s *task.Store) error {
	status := &s.Status.Replication
	if s.Replaced || status.Source != s.Spec.ReplicaOf {
		*status = v1alpha1.ReplicationStatus{Source: s.Spec.ReplicaOf}
	}
	if s.Spec.ReplicaOf == "" {
		meta.RemoveStatusCondition(&s.Status.Conditions, v1alpha1.ConditionCaughtUp)
		return nil
	}
	src, lag, err := sourceOf(ctx, s)
	if err != nil {
		return err
	}
	if lag == nil {
		lag = whyBehind(s, src)
	}
	caughtUp := metav1.Condition{
		Type: v1alpha1.ConditionCaughtUp, Status: metav1.ConditionTrue, ObservedGeneration: s.Generation, LastTransitionTime: metav1.NewTime(s.Now),
		Reason: "CaughtUp", Message: fmt.Sprintf("The last pass found all images and snapshots of ImageStore %s here.", s.Spec.ReplicaOf),
	}
	if lag != nil {
		caughtUp.Status = metav1.ConditionFalse
		caughtUp.Reason = lag.Reason
		caughtUp.Message = lag.Message
	}
	meta.SetStatusCondition(&s.Status.Conditions, caughtUp)
	return nil
}

// whyBehind returns nil only if a pass has proved that the replica is complete, and nothing has put that in doubt.
func whyBehind(s *task.Store, src *source) *work.Fault {
	last := s.Status.Replication.LastPass
	switch blocked := imagestate.Obstacle(s.ImageStore); {
	case blocked.Reason != "":
		return &work.Fault{Reason: blocked.Reason, Message: "This store " + blocked.Message}
	case !src.Ready() && !storestate.Full(src.ImageStore):
		return notReady(src.ImageStore)
	case last == nil || last.Settings != src.settings:
		return &work.Fault{Reason: reasonBehind, Message: "No pass has ended yet with the present settings of both stores."}
	case last.Reason != "":
		return &work.Fault{Reason: last.Reason, Message: last.Message}
	case !src.firstChangeSince(last.StartedAt.Time).IsZero():
		return &work.Fault{Reason: reasonBehind, Message: fmt.Sprintf("ImageStore %s has new images or snapshots, which the next pass copies.", src.Name)}
	case s.AwaitsRecheck() || s.Status.Verify.Current != nil && s.Status.Verify.Current.Damaged > 0:
		return &work.Fault{Reason: "Damaged", Message: "Verification has found damage here. After its round, a pass repairs that from the source."}
	case s.DueOrRequeue(last.FinishedAt.Add(proofLifetime)):
		return &work.Fault{Reason: reasonBehind, Message: "The next pass is overdue. See the condition JobsHealthy."}
	}
	return nil
}

// Plan starts a pass when one is due, and stops one whose settings no longer apply.
func (Task) Plan(ctx context.Context, s *task.Store, slots task.Slots) (plan task.Plan, err error) {
	var src *source
	if s.Spec.ReplicaOf != "" {
		if src, _, err = sourceOf(ctx, s); err != nil {
			return plan, err
		}
	}
	active := s.ActiveOf(kind)
	for _, job := range active {
		if src == nil || passOf(job).Settings != src.settings {
			plan.Stop = append(plan.Stop, task.Stop{Job: job, Why: "the settings of a store have changed"})
		}
	}
	if src == nil || len(active) > 0 || slots.Spare() <= 0 || !s.DueOrRequeue(nextPassAt(s, src)) {
		return plan, nil
	}
	order := Order{Recheck: s.AwaitsRecheck()}
	if order.Retention, err = retentionOf(ctx, s, src); err != nil {
		return plan, err
	}
	job := kind.NewJob(order, jobs.Subject{Name: src.settings, Version: s.Now.UTC().Format(time.RFC3339)})
	job.From = src.Peer
	return task.PlanOf(job), nil
}

// passOf reads what Plan has noted in a Job's subject. The start is by the manager's clock, like the times of exports.
func passOf(job *jobs.Job) (pass v1alpha1.ReplicationPass) {
	for _, subject := range job.Subjects() {
		started, _ := time.Parse(time.RFC3339, subject.Version) // the zero time proves nothing
		pass = v1alpha1.ReplicationPass{Settings: subject.Name, StartedAt: metav1.NewTime(started)}
	}
	return pass
}

func nextPassAt(s *task.Store, src *source) time.Time {
	last := s.Status.Replication.LastPass
	if last == nil || last.Settings != src.settings {
		return s.Now
	}
	wait := interval
	switch {
	case last.Reason != "": // ever more slowly, the longer it lasts
		wait = last.FinishedAt.Sub(meta.FindStatusCondition(s.Status.Conditions, v1alpha1.ConditionCaughtUp).LastTransitionTime.Time) / 2
	case s.AwaitsRecheck():
		return s.Status.Verify.Last.FinishedAt.Add(settle)
	case s.Spec.Retention != nil:
		wait = s.Spec.Retention.UnusedFor.Duration
	}
	next := last.FinishedAt.Add(min(max(wait, shortestInterval), interval))
	if changed := src.firstChangeSince(last.StartedAt.Time); !changed.IsZero() && changed.Add(settle).Before(next) {
		return changed.Add(settle)
	}
	return next
}

// retentionOf returns nil if a pass is to release nothing. A replica's own ClusterImages would share their holds with
// the source's, so it releases nothing while it has any.
func retentionOf(ctx context.Context, s *task.Store, src *source) (*replica.Retention, error) {
	own, err := s.Images(ctx, task.AllImages)
	if err != nil || s.Spec.Retention == nil || len(own) > 0 || len(src.images)+len(src.exports) > maxKeep {
		return nil, err
	}
	retention := &replica.Retention{After: s.Spec.Retention.UnusedFor.Duration}
	for i := range src.images {
		image := &src.images[i]
		ref, err := imageref.Parse(image.Spec.Image)
		if d := digest.Digest(image.Status.Digest); err == nil && d.Validate() == nil {
			retention.Keep = append(retention.Keep, replica.HoldID(layout.Hold(ref, d, s.Cluster.Holder)))
		}
	}
	for i := range src.exports {
		retention.Keep = append(retention.Keep, replica.SnapshotID(src.exports[i].Status.Snapshot.Holder))
	}
	return retention, nil
}

// Finish records a pass, if the settings that it ran with still apply.
func (Task) Finish(ctx context.Context, s *task.Store, outcome *jobs.Outcome) error {
	result := jobs.ResultOf[Result](outcome)
	s.Status.PruneOwed = s.Status.PruneOwed || result.Released > 0
	pass := passOf(outcome.Job)
	src, _, err := sourceOf(ctx, s)
	if err != nil || src == nil || pass.Settings != src.settings {
		return err
	}
	status := &s.Status.Replication
	pass.FinishedAt = metav1.NewTime(s.Now)
	status.LastPass = &pass
	if result.Copied > 0 {
		status.LastCopyTime = &pass.FinishedAt
	}
	if result.Rechecked {
		status.LastRecheckTime = &pass.StartedAt
	}
	if result.Complete {
		status.LastSyncTime = &pass.StartedAt
		status.SourceID = src.Status.ID
		return retryStranded(ctx, s)
	}
	failure := cmp.Or(outcome.Failure(), &work.Fault{Reason: "Interrupted", Message: "its Job was stopped, or this store failed"})
	pass.Reason = failure.Reason
	pass.Message = fmt.Sprintf("The last pass from ImageStore %s was not complete: %s", src.Name, kube.Sentence(failure.Message))
	return nil
}

// retryStranded has the store's own images exported again that stayed behind in its previous location, which may be the source.
func retryStranded(ctx context.Context, s *task.Store) error {
	return retryWhere(ctx, s, func(image *v1alpha1.ClusterImage) bool {
		return image.Status.Phase == v1alpha1.PhaseFailed && image.Status.PreviousLocation != ""
	})
}

func retryWhere(ctx context.Context, s *task.Store, wanted func(*v1alpha1.ClusterImage) bool) error {
	images, err := s.Images(ctx, task.AllImages)
	for i := 0; err == nil && i < len(images); i++ {
		if wanted(&images[i]) {
			err = s.Cluster.UpdateImage(ctx, images[i].Name, func(image *v1alpha1.ClusterImage) error {
				imagestate.RetryNow(image, s.Now)
				return nil
			})
		}
	}
	return err
}
