package exporter

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// missesForLoss is how many checks in a row a registry must leave unanswered.
const missesForLoss = 3

// losses has the reason for each verdict, and words for when the report had no room for the Job's own.
var losses = map[work.Verdict]work.Fault{
	work.SourceLacks:   {Reason: work.NotFound, Message: "its registry no longer has it"},
	work.SourceRefuses: {Reason: "Unauthorized", Message: "its registry refuses every login that imagevault has for it"},
	work.SourceSilent:  {Reason: "Unreachable", Message: "its registry does not answer"},
}

// answerSourceCheck takes in a page. One that was cut short is done again, unless that would only end the same way.
func (p *pass) answerSourceCheck(ctx context.Context, r *run, end *ending) error {
	status := &p.store.Status.SourceCheck
	if status.Current == nil || status.Current.Job != r.job.Name {
		return nil
	}
	if end.blameless() {
		status.Current = nil
		return nil
	}
	err := eachImage(ctx, r, func(ctx context.Context, index int, subject string) error {
		name, digest, _ := strings.Cut(subject, "@")
		verdict, cached := end.report.VerdictOn(index), &v1alpha1.ClusterImage{}
		if verdict == work.NotReached || verdict == work.SourceHas &&
			p.client.Get(ctx, client.ObjectKey{Name: name}, cached) == nil && !cached.LastCopy() && cached.Status.SourceMisses == nil {
			return nil // the usual case costs no request
		}
		answer, _ := end.answerOn(index)
		return p.changeImage(ctx, name, func(image *v1alpha1.ClusterImage) {
			if p.holds(image) && image.Status.Digest == digest && !r.job.CreationTimestamp.Before(image.Status.ExportedAt) {
				markSource(image, verdict, answer.Fault, r.job.Name)
			}
		})
	})
	if err == nil {
		status.Last, status.Current = status.Current, nil
	}
	return err
}

func markSource(image *v1alpha1.ClusterImage, verdict work.Verdict, fault *work.Fault, job string) {
	loss, lost := losses[verdict]
	if !lost {
		clearLastCopy(image)
		return
	}
	if verdict == work.SourceSilent && (image.LastCopy() || countMiss(image, job) < missesForLoss) {
		return
	}
	if fault != nil {
		loss.Message = fault.Message
	}
	markLastCopy(image, loss)
}

// countMiss counts an answer that is read twice once.
func countMiss(image *v1alpha1.ClusterImage, job string) int32 {
	switch misses := image.Status.SourceMisses; {
	case misses == nil:
		image.Status.SourceMisses = &v1alpha1.SourceMisses{Count: 1, Job: job}
	case misses.Job != job:
		misses.Count, misses.Job = misses.Count+1, job
	}
	return image.Status.SourceMisses.Count
}

// markSourceOfExport takes in what an export has learnt about the source on its way.
func markSourceOfExport(image *v1alpha1.ClusterImage, answer work.Answer) {
	switch {
	case answer.Digest == "":
	case answer.Fault != nil && answer.Fault.Reason == work.NotFound:
		markLastCopy(image, *answer.Fault)
	case answer.Fault == nil, answer.Digest != image.Status.Digest:
		clearLastCopy(image)
	}
}

// markLastCopy keeps the first words for a cause, so that the same result is not written again.
func markLastCopy(image *v1alpha1.ClusterImage, loss work.Fault) {
	image.Status.SourceMisses = nil
	if was := meta.FindStatusCondition(image.Status.Conditions, v1alpha1.ConditionLastCopy); was == nil || was.Reason != loss.Reason {
		meta.SetStatusCondition(&image.Status.Conditions, metav1.Condition{
			Type: v1alpha1.ConditionLastCopy, Status: metav1.ConditionTrue, Reason: loss.Reason,
			Message: "The store may have the last copy, which imagevault restore brings back: " + sentence(loss.Message),
		})
	}
}

func clearLastCopy(image *v1alpha1.ClusterImage) {
	image.Status.SourceMisses = nil
	meta.RemoveStatusCondition(&image.Status.Conditions, v1alpha1.ConditionLastCopy)
}

func (p *pass) announceLastCopy(before, image *v1alpha1.ClusterImage) {
	if image.LastCopy() && !before.LastCopy() {
		condition := meta.FindStatusCondition(image.Status.Conditions, v1alpha1.ConditionLastCopy)
		kube.Event(p.events, image, corev1.EventTypeWarning, v1alpha1.ConditionLastCopy, condition.Message)
	}
}
