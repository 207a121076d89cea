// Package retention releases the holds of expired images, and then prunes the data that nothing holds.
package retention

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/storestate"
	"github.com/imagevault/imagevault/internal/task"
)

const maxReleaseImages = 200

// The kinds of Job, which the deletion of a store uses too.
var (
	Release = task.Kind{Name: "release", Effect: task.ReleasesImages, Run: runner.WithOrder(releaseAndMakeRoom)}
	Prune   = task.Kind{Name: "prune", Effect: task.Prunes, Run: runPrune}
)

// Task implements task.Task.
type Task struct{}

// Kinds implements task.Task.
func (Task) Kinds() []task.Kind { return []task.Kind{Release, Prune} }

// Plan releases expired images and then prunes, one Job at a time. It also does so in a store that is full.
func (Task) Plan(ctx context.Context, s *task.Store, slots task.Slots) (task.Plan, error) {
	if slots.Spare() <= 0 && slots.FreeWhileNotReady <= 0 || !MayDelete(s) {
		return task.Plan{}, nil
	}
	images, err := releasable(ctx, s)
	switch {
	case err != nil:
		return task.Plan{}, err
	case len(images) > 0:
		s.Status.PruneOwed = true
		job := Release.NewJob(nil)
		job.Claim = func(ctx context.Context, request *jobs.Request) (bool, error) {
			return claim(ctx, s, request, images[:min(len(images), maxReleaseImages)])
		}
		return task.PlanOf(job), nil
	case s.Status.PruneOwed:
		return planPrune(ctx, s)
	}
	return task.Plan{}, nil
}

// MayDelete reports whether no other Job deletes from the store, and the delay after a failed one is over.
// If only that delay is in the way, it asks for a reconcile at its end.
func MayDelete(s *task.Store) bool {
	next := s.Status.NextPruneAt
	return (s.Ready() || storestate.Full(s.ImageStore)) && (next == nil || s.DueOrRequeue(next.Time)) && len(s.ActiveWith(task.ReleasesImages, task.ReleasesSnapshot, task.Prunes)) == 0
}

// claim takes Exported away before the Job exists. That write fails for an image that has just been used again.
func claim(ctx context.Context, s *task.Store, request *jobs.Request, images []v1alpha1.ClusterImage) (start bool, failure error) {
	order := ReleaseOrder{Full: storestate.Full(s.ImageStore)}
	for i := range images {
		image := images[i].DeepCopy()
		imagestate.Releasing(image, request.Name, s.Spec.Retention.UnusedFor.Duration, s.Now)
		err := kube.PatchStatus(ctx, s.Cluster.Client, &images[i], image)
		if failure = errors.Join(failure, kube.IgnoreStale(err)); err == nil {
			order.Images = append(order.Images, Image{Reference: image.Spec.Image})
			request.Subjects = append(request.Subjects, jobs.Subject{Name: image.Name})
		}
	}
	request.Order = order
	return len(order.Images) > 0, failure
}

// planPrune waits for images that were wanted again during their release. They can take their data back
// from the store, with no registry, for as long as it is there.
func planPrune(ctx context.Context, s *task.Store) (task.Plan, error) {
	queued, err := s.Images(ctx, task.QueuedImages)
	wantedAgain := func(image v1alpha1.ClusterImage) bool {
		return image.Status.Digest != "" && !imagestate.HasResult(&image)
	}
	if err != nil || slices.ContainsFunc(queued, wantedAgain) {
		return task.Plan{}, err
	}
	return task.PlanOf(Prune.NewJob(nil)), nil
}

// Succeeded reports whether a release or a prune has done all its work, on the store as it is set up now.
func Succeeded(s *task.Store, outcome *jobs.Outcome) bool {
	return !outcome.Interrupted() && outcome.HasSettingsOf(s.Access) && outcome.Failure() == nil
}

// Finish implements task.Task.
func (Task) Finish(ctx context.Context, s *task.Store, outcome *jobs.Outcome) error {
	if !Succeeded(s, outcome) {
		if !outcome.Interrupted() && outcome.HasSettingsOf(s.Access) {
			backOff(s, outcome)
		}
		return nil
	}
	s.Status.NextPruneAt = nil
	if outcome.Kind() == Release.Name {
		return deleteReleased(ctx, s, outcome.Job)
	}
	s.Status.PruneOwed = false
	s.Status.NextProbeAt = nil // a store that was full may have room now
	freed := humanize.IBytes(uint64(max(jobs.ResultOf[PruneResult](outcome).FreedBytes, 0)))
	s.SetCondition(v1alpha1.ConditionPruned, metav1.ConditionTrue, "Pruned", fmt.Sprintf("Job %s freed %s.", outcome.Name(), freed))
	return nil
}

// backOff delays the next release or prune, the more the longer they have been failing.
func backOff(s *task.Store, failed *jobs.Outcome) {
	failure := failed.Failure()
	s.SetCondition(v1alpha1.ConditionPruned, metav1.ConditionFalse, failure.Reason, fmt.Sprintf("A Job to %s failed: %s", failed.Kind(), kube.Sentence(failure.Message)))
	failingFor := s.Now.Sub(meta.FindStatusCondition(s.Status.Conditions, v1alpha1.ConditionPruned).LastTransitionTime.Time)
	s.Status.NextPruneAt = &metav1.Time{Time: s.Now.Add(min(max(failingFor, 30*time.Second), 24*time.Hour))}
}

// deleteReleased deletes a Job's ClusterImages. Any that is in use again stays, and is exported again once the Job is gone.
func deleteReleased(ctx context.Context, s *task.Store, job *jobs.Job) error {
	return task.EachSubject(ctx, job, func(ctx context.Context, _ int, subject jobs.Subject) error {
		var image v1alpha1.ClusterImage
		if err := s.Cluster.Live.Get(ctx, client.ObjectKey{Name: subject.Name}, &image); err != nil || image.Status.Job != job.Name() || !imagestate.Expired(&image) {
			return client.IgnoreNotFound(err)
		}
		return deleteUnlessChanged(ctx, s, &image)
	})
}

func deleteUnlessChanged(ctx context.Context, s *task.Store, image *v1alpha1.ClusterImage) error {
	err := s.Cluster.Client.Delete(ctx, image.DeepCopy(), client.Preconditions{ResourceVersion: &image.ResourceVersion})
	if err == nil {
		ctrl.LoggerFrom(ctx).Info("Deleted an expired ClusterImage", "clusterImage", image.Name, "image", image.Spec.Image)
	}
	return kube.IgnoreStale(err)
}
