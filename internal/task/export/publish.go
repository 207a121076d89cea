package export

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	// showInterval is the least time between two writes of what an image waits for, or of its progress.
	showInterval = 5 * time.Second
	// maxProgressDelay bounds the time between two writes of an image's progress, which doubles with each.
	maxProgressDelay = time.Minute
)

// publisher writes what one running Job has logged into the status of its images.
type publisher struct {
	*follower
	job, store string
	subjects   []jobs.Subject
	log        *jobLog
	// paces has one for each subject.
	paces []pace
}

// pace spaces out the writes of one image's progress.
type pace struct {
	next  time.Time
	delay time.Duration
}

// take reports whether a write is due now, and if so counts it.
func (p *pace) take(now time.Time) bool {
	if now.Before(p.next) {
		return false
	}
	p.delay = min(max(2*p.delay, showInterval), maxProgressDelay)
	p.next = now.Add(p.delay)
	return true
}

func newPublisher(f *follower, job metav1.Object, log *jobLog) *publisher {
	subjects := jobs.SubjectsOf(job)
	return &publisher{follower: f, job: job.GetName(), store: job.GetAnnotations()[jobs.AnnotationStore], subjects: subjects, log: log, paces: make([]pace, len(subjects))}
}

// run writes final events as they are signalled, and the others at intervals. A write that fails is tried again then.
func (p *publisher) run(ctx context.Context, finals <-chan struct{}) {
	ticker := time.NewTicker(showInterval)
	defer ticker.Stop()
	for {
		var all bool
		select {
		case <-ctx.Done():
			return
		case <-finals:
		case <-ticker.C:
			all = true
		}
		if err := p.publish(ctx, all); err != nil && ctx.Err() == nil {
			ctrl.LoggerFrom(ctx).Error(err, "Cannot record what a Job has logged; will try again", "job", p.job)
		}
	}
}

func (p *publisher) publish(ctx context.Context, all bool) error {
	s := &task.Store{ImageStore: &v1alpha1.ImageStore{}, Timer: kube.Timer{Now: p.Clock.Now()}, Cluster: p.Cluster}
	if err := p.Client.Get(ctx, client.ObjectKey{Name: p.store}, s.ImageStore); err != nil {
		return client.IgnoreNotFound(err)
	}
	events, recorded := p.log.snapshot()
	var writes errgroup.Group
	writes.SetLimit(task.ParallelWrites)
	for index := range p.subjects {
		switch event, logged := events[index]; {
		case event.Final() && !recorded.Has(index):
			writes.Go(func() error { return p.recordFinal(ctx, s, event) })
		case all && logged && !event.Final():
			writes.Go(func() error { return p.show(ctx, event) })
		}
	}
	return writes.Wait()
}

func (p *publisher) recordFinal(ctx context.Context, s *task.Store, event work.Event) error {
	_, err := takeBack(ctx, s, p.meters, p.subjects[event.Index].Name, p.job, event.Answer, func(image *v1alpha1.ClusterImage) {
		applyFinal(image, event, s.Now)
	})
	if err == nil {
		p.log.markRecorded(event.Index)
	}
	return err
}

// show makes no request unless the image's status changes.
func (p *publisher) show(ctx context.Context, event work.Event) error {
	cached := &v1alpha1.ClusterImage{}
	if err := p.Client.Get(ctx, client.ObjectKey{Name: p.subjects[event.Index].Name}, cached); err != nil {
		return client.IgnoreNotFound(err)
	}
	progressDue := event.TotalBytes > 0 && p.paces[event.Index].take(time.Now())
	_, _, err := p.Writer().Update(ctx, cached, func(image *v1alpha1.ClusterImage) error {
		imagestate.JobWaits(image, p.job, event.Waiting, p.Clock.Now())
		if progressDue {
			imagestate.JobProgressed(image, p.job, event.DoneBytes, event.TotalBytes)
		}
		return nil
	})
	return client.IgnoreNotFound(err)
}
