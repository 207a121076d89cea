package export

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/queue"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

// Finish changes only the images that the Job still has, so an answer that is read twice counts once.
func (t *Task) Finish(ctx context.Context, s *task.Store, outcome *jobs.Outcome) error {
	result := jobs.ResultOf[Result](outcome)
	s.AfterDelete = append(s.AfterDelete, func() {
		t.meters.moved.WithLabelValues(s.Name).Add(float64(max(result.MovedBytes, 0)))
		t.meters.saved.WithLabelValues(s.Name).Add(float64(max(result.SavedBytes, 0)))
	})
	t.historyOf(s).ended(outcome.Name())
	events, recorded := t.follower.eventsOfEnded(ctx, outcome, result)
	// If the log says which images were under way, the others had no part in the Job's death.
	underWay := slices.ContainsFunc(slices.Collect(maps.Values(events)), func(event work.Event) bool { return event.Started })
	return task.EachSubject(ctx, outcome.Job, func(ctx context.Context, index int, subject jobs.Subject) error {
		if recorded.Has(index) {
			return nil
		}
		event := events[index]
		after, err := takeBack(ctx, s, t.meters, subject.Name, outcome.Name(), event.Answer, func(image *v1alpha1.ClusterImage) {
			if event.Final() || underWay && !event.Started {
				applyFinal(image, event, s.Now)
			} else {
				recordNoAnswer(s, image, outcome)
			}
		})
		// The status shows only for a moment why the image went back to the queue.
		if killed := outcome.Killed(); killed != nil && after != nil && !imagestate.HasResult(after) {
			s.Cluster.Announce(ctx, after, corev1.EventTypeWarning, killed.Reason, killed.Message)
		}
		return err
	})
}

// eventsOfEnded returns the last event about each image of an ended Job, from its report and its log, and the
// indexes of those that are recorded already. It reads the log again only if that may add something.
func (f *follower) eventsOfEnded(ctx context.Context, outcome *jobs.Outcome, result *Result) (map[int]work.Event, sets.Set[int]) {
	log := f.logOf(outcome.Job)
	for _, answer := range result.Answers {
		log.add(work.Event{Index: answer.Index, Answer: &answer, StoreID: outcome.Report.StoreID}, f.Clock.Now())
	}
	answersLost := func() bool { return log.answered() < len(result.Answers)+result.Omitted }
	if outcome.Report == nil || answersLost() {
		err := jobs.ReadEvents(ctx, f.pods, outcome.Job, func(event work.Event) { log.add(event, f.Clock.Now()) })
		if answersLost() {
			f.answersLost.Store(true)
			ctrl.LoggerFrom(ctx).Info("Cannot read all of a Job's answers from its log; those images are exported again, in smaller Jobs", "job", outcome.Name(), "cause", err)
		}
	}
	return log.snapshot()
}

// applyFinal requeues an image that has no answer.
func applyFinal(image *v1alpha1.ClusterImage, event work.Event, now time.Time) {
	if event.Answer != nil {
		imagestate.Answered(image, *event.Answer, event.StoreID, now)
	} else {
		imagestate.Unanswered(image, now)
	}
}

// takeBack applies a change that ends a Job's claim on an image, and returns the image. It returns nil, and changes
// nothing, if the Job no longer has the image. The answer may be nil.
func takeBack(ctx context.Context, s *task.Store, m meters, name, job string, answer *work.Answer, apply func(*v1alpha1.ClusterImage)) (*v1alpha1.ClusterImage, error) {
	var before, after *v1alpha1.ClusterImage
	change := func(image *v1alpha1.ClusterImage) error {
		after = nil
		if image.Status.Job != job {
			return nil
		}
		before, after = image.DeepCopy(), image
		apply(image)
		return recordOtherDigests(ctx, s, before, after, *cmp.Or(answer, &work.Answer{}))
	}
	cached := &v1alpha1.ClusterImage{}
	err := s.Cluster.Client.Get(ctx, client.ObjectKey{Name: name}, cached)
	if err == nil && cached.Status.Job == job {
		err = s.Cluster.UpdateKnownImage(ctx, cached, change)
	} else {
		err = s.Cluster.UpdateImage(ctx, name, change)
	}
	if err != nil || after == nil {
		return nil, err
	}
	// UpdateImage announces only a new reason.
	if ready := kube.Ready(after.Status.Conditions); after.Status.Attempts > before.Status.Attempts && ready.Reason == kube.Ready(before.Status.Conditions).Reason {
		ctrl.LoggerFrom(ctx).Info("An export failed again", "image", after.Spec.Image, "job", job, "reason", ready.Reason, "attempts", after.Status.Attempts)
	}
	if before.Status.Digest == "" && after.Status.Phase == v1alpha1.PhaseExported {
		m.delay.WithLabelValues(s.Name).Observe(s.Now.Sub(after.CreationTimestamp.Time).Seconds())
	}
	return after, nil
}

// recordNoAnswer counts an attempt only if the image alone can be to blame.
func recordNoAnswer(s *task.Store, image *v1alpha1.ClusterImage, outcome *jobs.Outcome) {
	cause := outcome.NoReport
	if outcome.TimedOut() { // its report has only what it had finished by then
		cause = outcome.Failure()
	}
	switch {
	case imagestate.OnNode(image) && outcome.Report == nil: // or a node that ends every Job would be tried for ever
		imagestate.Failed(image, *cmp.Or(cause, &work.Fault{Reason: "JobNotStarted", Message: "The Job did not start."}), s.Status.ID, s.Now)
	case cause == nil || outcome.Disrupted && !outcome.TimedOut(), s.Has(image) && image.Status.StoreID != s.Status.ID: // the store has moved
		imagestate.Unanswered(image, s.Now)
	case len(outcome.Subjects()) == 1:
		imagestate.Failed(image, *cause, s.Status.ID, s.Now)
	default:
		imagestate.SharedJobDied(image, s.Now)
	}
}

// recordOtherDigests gives a ClusterImage to each digest that ran under a tag but that the tag does not stand for
// after this answer. With it, the digest is exported and verified, and expires like any other image.
func recordOtherDigests(ctx context.Context, s *task.Store, before, after *v1alpha1.ClusterImage, answer work.Answer) error {
	tag, err := imageref.Parse(before.Spec.Image)
	if err != nil {
		return nil
	}
	if answer.Distinct {
		if err := recordDigest(ctx, s, before, tag, digest.Digest(answer.Checked)); err != nil {
			return err
		}
	}
	left := imagestate.Left(before, after, tag)
	if left == "" || before.Status.Digest != "" && imagestate.OfEarlierStore(before, s.ImageStore) {
		return nil
	}
	related, err := s.Cluster.ImagesWithDigest(ctx, s.Name, tag, left)
	// A digest that only ran under the tag may belong to another tag of the same content, which has stored it.
	stores := func(other v1alpha1.ClusterImage) bool {
		return other.Status.Digest == left.String() && s.Has(&other) && !imagestate.Expired(&other)
	}
	if err != nil || before.Status.Digest == "" && slices.ContainsFunc(related, stores) {
		return err
	}
	return recordDigest(ctx, s, before, tag, left)
}

func recordDigest(ctx context.Context, s *task.Store, ofTag *v1alpha1.ClusterImage, tag imageref.Ref, d digest.Digest) error {
	if d.Validate() != nil {
		return nil
	}
	own, err := s.Cluster.Writer().Ensure(ctx, s.Name, tag.At(d), queue.Namespace(ofTag))
	if err != nil {
		return err
	}
	_, _, err = s.Cluster.Writer().Update(ctx, own, func(own *v1alpha1.ClusterImage) error {
		imagestate.Inherited(own, ofTag, tag, s.Now)
		return nil
	})
	return err
}

// Update implements task.Updater.
func (t *Task) Update(ctx context.Context, s *task.Store) error {
	t.meters.startAtZero(s.Name)
	for _, job := range s.ActiveOf(kind) {
		if err := showObstacle(ctx, s, job); err != nil {
			return err
		}
	}
	return endRefill(ctx, s)
}

// showObstacle shows on a Job's images why it cannot start, or that it now can. An image that is Exported or Failed keeps its result.
func showObstacle(ctx context.Context, s *task.Store, job *jobs.Job) error {
	if s.Now.Sub(job.Object.CreationTimestamp.Time) < jobs.DiagnoseAfter {
		return nil
	}
	reason := cmp.Or(job.Obstacle, &work.Fault{Reason: imagestate.ReasonExporting}).Reason
	outdated := func(image *v1alpha1.ClusterImage) bool {
		return image.Status.Job == job.Name() && !imagestate.HasResult(image) && kube.Ready(image.Status.Conditions).Reason != reason
	}
	return task.EachSubject(ctx, job, func(ctx context.Context, _ int, subject jobs.Subject) error {
		cached := &v1alpha1.ClusterImage{}
		if err := s.Cluster.Client.Get(ctx, client.ObjectKey{Name: subject.Name}, cached); err != nil || !outdated(cached) {
			return client.IgnoreNotFound(err)
		}
		return s.Cluster.UpdateImage(ctx, subject.Name, func(image *v1alpha1.ClusterImage) error {
			if outdated(image) {
				imagestate.JobSeen(image, job.Obstacle, s.Now)
			}
			return nil
		})
	})
}

// endRefill ends the condition Refilling once every image has been tried on the new store.
func endRefill(ctx context.Context, s *task.Store) error {
	if !s.Refilling() {
		return nil
	}
	images, err := s.Images(ctx, task.AllImages)
	if err == nil && !slices.ContainsFunc(images, func(image v1alpha1.ClusterImage) bool { return imagestate.OfEarlierStore(&image, s.ImageStore) }) {
		s.SetCondition(v1alpha1.ConditionRefilling, metav1.ConditionFalse, "Refilled", "Every image has been exported to this store, or has failed.")
	}
	return err
}
