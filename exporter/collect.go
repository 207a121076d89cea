package exporter

import (
	"context"
	"fmt"
	"time"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	// startPatience is how long a Job may take to start before the manager looks for its order.
	startPatience = 10 * time.Second
	// parallelWrites bounds the status writes of one pass that are in flight.
	parallelWrites = 8
)

// collect sorts the store's Jobs into active and ended ones, and takes in what the latter said.
func (p *pass) collect(ctx context.Context) (ended []*run, err error) {
	runs, err := p.runs(ctx)
	if err != nil {
		return nil, err
	}
	for _, r := range runs {
		end := r.ending()
		if end == nil && p.stranded(r) {
			end = r.died("JobFailed", "its pod did not stop") // disrupted, unless its deadline was the cause
		} else if end == nil && p.pointless(ctx, r) {
			end = &ending{disrupted: true}
		}
		if end == nil {
			p.active = append(p.active, r)
			continue
		}
		if end.report != nil && end.report.Pause != nil {
			p.pause(*end.report.Pause)
		}
		if p.current(r) {
			p.learnAboutStore(r, end)
		}
		if err := p.takeAnswers(ctx, r, end); err != nil {
			return nil, err
		}
		ended = append(ended, r)
	}
	return ended, nil
}

// pointless reports whether a Job that has not started never should or never will: its settings
// were replaced, it has waited too long, or the manager died before it wrote the order.
func (p *pass) pointless(ctx context.Context, r *run) bool {
	switch {
	case r.state().Running != nil:
		return false
	case !p.current(r):
		return true
	case !p.due(r.job.CreationTimestamp.Add(startPatience)):
		return false
	case p.startsTooLate(r):
		return true
	}
	return apierrors.IsNotFound(p.live.Get(ctx, client.ObjectKeyFromObject(r.job), &corev1.Secret{}))
}

func (p *pass) learnAboutStore(r *run, end *ending) {
	switch {
	case end.report != nil && end.report.Fault != nil && !end.disrupted:
		p.storeFails(*end.report.Fault)
	case r.task() != work.Probe:
	case end.report != nil && end.report.Fault == nil && end.report.StoreID != "":
		p.storeWorks(end.report.StoreID)
	case end.death != nil && !end.disrupted:
		p.storeFails(*end.death)
	}
}

// takeAnswers hands an ended Job to its task. It is called again if the pass fails before the Job is deleted.
func (p *pass) takeAnswers(ctx context.Context, r *run, end *ending) error {
	switch r.task() {
	case work.Export:
		return p.answerExport(ctx, r, end)
	case work.Release:
		return p.answerRelease(ctx, r, end)
	case work.WriteSnapshot, work.DropSnapshot:
		return p.answerSnapshot(ctx, r, end)
	case work.Prune:
		p.answerPrune(r, end)
	case work.CheckSource:
		return p.answerSourceCheck(ctx, r, end)
	case work.CheckPresence, work.CheckContent:
		return p.answerVerification(ctx, r, end)
	}
	return nil
}

// eachImage calls answer for a few of a Job's images at a time.
func eachImage(ctx context.Context, r *run, answer func(ctx context.Context, index int, image string) error) error {
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(parallelWrites)
	for index, image := range r.images() {
		writes.Go(func() error { return answer(ctx, index, image) })
	}
	return writes.Wait()
}

// answerExport changes the images that the Job still has, so an answer that is read twice counts once.
func (p *pass) answerExport(ctx context.Context, r *run, end *ending) error {
	return eachImage(ctx, r, func(ctx context.Context, index int, name string) error {
		var changed *v1alpha1.ClusterImage
		err := p.changeImageOrFail(ctx, name, func(image *v1alpha1.ClusterImage) error {
			if image.Status.Job != r.job.Name {
				return nil
			}
			before := image.DeepCopy()
			changed = image
			p.applyEnding(image, index, r, end)
			if answer, _ := end.answerOn(index); answer.Distinct {
				if err := p.recordDigest(ctx, before, digest.Digest(answer.Checked)); err != nil {
					return err
				}
			}
			return p.recordLeftDigest(ctx, before, image)
		})
		if err == nil {
			p.announceMishap(r, changed)
		}
		return err
	})
}

func (p *pass) applyEnding(image *v1alpha1.ClusterImage, index int, r *run, end *ending) {
	if answer, ok := end.answerOn(index); ok {
		imagestate.Answered(image, answer, end.report.StoreID, p.now)
		return
	}
	if end.death == nil && r.timedOut() {
		end = &ending{death: overdue()} // it answered for what it had finished by then
	}
	switch {
	case end.death == nil || end.disrupted:
		imagestate.Unanswered(image, p.now)
	case len(r.images()) == 1:
		imagestate.Failed(image, *end.death, p.store.Status.ID, p.now)
	default:
		imagestate.SharedJobDied(image, p.now)
	}
}

// changeImage changes the status of an image as the API server has it, unless it is gone.
func (p *pass) changeImage(ctx context.Context, name string, change func(*v1alpha1.ClusterImage)) error {
	return p.changeImageOrFail(ctx, name, func(image *v1alpha1.ClusterImage) error {
		change(image)
		return nil
	})
}

func (p *pass) changeImageOrFail(ctx context.Context, name string, change func(*v1alpha1.ClusterImage) error) error {
	current := &v1alpha1.ClusterImage{}
	if err := p.live.Get(ctx, client.ObjectKey{Name: name}, current); err != nil {
		return client.IgnoreNotFound(err)
	}
	before, after, err := p.writer().Update(ctx, current, change)
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("update ClusterImage %s: %w", name, err)
	}
	p.announce(before, after)
	p.announceLastCopy(before, after)
	p.timeFirstExport(before, after)
	return nil
}

// announce emits an event if the image has come to a new result.
func (p *pass) announce(before, image *v1alpha1.ClusterImage) {
	was, is := kube.Ready(before.Status.Conditions), kube.Ready(image.Status.Conditions)
	switch {
	case was.Reason == is.Reason && before.Status.Digest == image.Status.Digest:
	case is.Reason == imagestate.ReasonExported:
		kube.Event(p.events, image, corev1.EventTypeNormal, is.Reason, is.Message)
	case is.Reason != imagestate.ReasonPending && is.Reason != imagestate.ReasonExporting:
		kube.Event(p.events, image, corev1.EventTypeWarning, is.Reason, is.Message)
	}
}
