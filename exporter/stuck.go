package exporter

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// judgeJobs says on the store and its images what keeps Jobs from their work. It leaves Ready true,
// since only a Job that is tried can show that the trouble is over.
func (p *pass) judgeJobs(ctx context.Context, ended []*run) error {
	var stuck, mishap *work.Fault
	for _, r := range p.active {
		fault := p.hindrance(ctx, r)
		if err := p.tellImages(ctx, r, fault); err != nil {
			return err
		}
		stuck = cmp.Or(stuck, fault)
	}
	for _, r := range ended {
		mishap = cmp.Or(mishap, r.mishap())
	}
	if stuck != nil && kube.Ready(p.store.Status.Conditions).Reason == reasonProbing {
		p.setReady(metav1.ConditionUnknown, stuck.Reason, stuck.Message)
	}
	running := slices.ContainsFunc(p.active, func(r *run) bool { return r.state().Running != nil })
	switch {
	case mishap != nil:
		p.setCondition(v1alpha1.ConditionJobsHealthy, metav1.ConditionFalse, mishap.Reason, mishap.Message)
	case slices.ContainsFunc(ended, (*run).answered), running && p.store.JobsStuck() != nil:
		p.setCondition(v1alpha1.ConditionJobsHealthy, metav1.ConditionTrue, "JobsRun", "Jobs start and answer.")
	case stuck != nil && !running:
		p.setCondition(v1alpha1.ConditionJobsHealthy, metav1.ConditionFalse, stuck.Reason, stuck.Message)
	case len(p.active)+len(ended) == 0 && jobsTrouble(p.store) != nil && p.due(p.refusals.of(p.store.UID).last.Add(refusalPatience)):
		return p.forgetTroubleIfIdle(ctx)
	}
	return nil
}

func (p *pass) forgetTroubleIfIdle(ctx context.Context) error {
	waiting, err := p.images(ctx, indexQueued, p.store.Name)
	if err == nil && len(waiting) == 0 {
		p.setCondition(v1alpha1.ConditionJobsHealthy, metav1.ConditionTrue, "Idle", "No work is waiting for a Job.")
	}
	return err
}

func (r *run) answered() bool {
	end := r.ending()
	return end != nil && end.report != nil
}

// tellImages shows a fault, or that it is over, on the images that a Job has. One that is Exported
// or Failed keeps its result.
func (p *pass) tellImages(ctx context.Context, r *run, fault *work.Fault) error {
	if r.task() != work.Export || p.now.Sub(r.job.CreationTimestamp.Time) < causePatience {
		return nil
	}
	reason := cmp.Or(fault, &work.Fault{Reason: imagestate.ReasonExporting}).Reason
	outdated := func(image *v1alpha1.ClusterImage) bool {
		return image.Status.Job == r.job.Name && !imagestate.HasResult(image) && kube.Ready(image.Status.Conditions).Reason != reason
	}
	return eachImage(ctx, r, func(ctx context.Context, _ int, name string) error {
		cached := &v1alpha1.ClusterImage{}
		if err := p.client.Get(ctx, client.ObjectKey{Name: name}, cached); err != nil || !outdated(cached) {
			return client.IgnoreNotFound(err)
		}
		return p.changeImage(ctx, name, func(image *v1alpha1.ClusterImage) {
			if outdated(image) {
				imagestate.JobSeen(image, fault, p.now)
			}
		})
	})
}

// startsTooLate reports whether a Job has spent half its time waiting. Left alone it would meet its
// deadline, and its images would take the blame.
func (p *pass) startsTooLate(r *run) bool {
	half := time.Duration(min(*r.job.Spec.ActiveDeadlineSeconds, 24*hourInSeconds)) * time.Second / 2
	return r.starting() && p.due(r.job.CreationTimestamp.Add(half))
}

// stranded reports whether a pod has outlived its grace period. If its node is dead, the Job would
// keep its images and its slot for good, whatever its deadline.
func (p *pass) stranded(r *run) bool {
	return r.pod != nil && r.pod.DeletionTimestamp != nil && p.due(r.pod.DeletionTimestamp.Time)
}

// announceMishap tells why an image goes back to the queue, which its status shows for only a moment.
func (p *pass) announceMishap(r *run, image *v1alpha1.ClusterImage) {
	if fault := r.mishap(); fault != nil && image != nil && !imagestate.HasResult(image) {
		kube.Event(p.events, image, corev1.EventTypeWarning, fault.Reason, fault.Message)
	}
}

func (p *pass) announceJobs() {
	switch was, is := jobsTrouble(p.saved), jobsTrouble(p.store); {
	case is != nil && (was == nil || was.Reason != is.Reason):
		kube.Event(p.events, p.store, corev1.EventTypeWarning, is.Reason, is.Message)
	case is == nil && was != nil:
		kube.Event(p.events, p.store, corev1.EventTypeNormal, v1alpha1.ConditionJobsHealthy, "No Job is in trouble any more.")
	}
}

// jobsTrouble returns the condition JobsHealthy if it is false.
func jobsTrouble(store *v1alpha1.ImageStore) *metav1.Condition {
	if healthy := meta.FindStatusCondition(store.Status.Conditions, v1alpha1.ConditionJobsHealthy); healthy != nil && healthy.Status == metav1.ConditionFalse {
		return healthy
	}
	return nil
}
