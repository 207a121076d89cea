// Package sourcecheck asks registries, a page of images at a time, whether they still have what is stored.
package sourcecheck

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/credentials"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

var kind = task.Kind{Name: "source", Effect: task.Preemptible, Run: runner.WithOrder(run)}

// Task implements task.Task.
type Task struct{}

// Kinds implements task.Task.
func (Task) Kinds() []task.Kind { return []task.Kind{kind} }

// entry is an image whose source is checked.
type entry struct {
	*v1alpha1.ClusterImage
	ref imageref.Ref
	// cursor sorts the images, those of one registry together. The status keeps that of a page's last image.
	cursor string
}

// Plan gives the next page to a Job when it is due.
func (Task) Plan(ctx context.Context, s *task.Store, slots task.Slots) (task.Plan, error) {
	if slots.Free <= 0 || !pageIsDue(s) || slots.Spare() <= 0 || len(s.ActiveOf(kind)) > 0 {
		return task.Plan{}, nil
	}
	images, err := imagesInUse(ctx, s)
	if err != nil {
		return task.Plan{}, err
	}
	status := &s.Status.SourceCheck
	if len(images) == 0 {
		status.Last = &v1alpha1.SourcePage{StartedAt: metav1.NewTime(s.Now)}
		status.Current = nil
		s.RequeueAt(s.Now.Add(s.Spec.SourceCheck.Interval.Duration))
		return task.Plan{}, nil
	}
	page, err := nextPage(ctx, s, images)
	if err != nil || len(page) == 0 {
		return task.Plan{}, err // the end of a pause causes another reconcile
	}
	job, err := newJob(ctx, s, page)
	if err != nil {
		return task.Plan{}, err
	}
	taken := len(job.Subjects)
	status.Current = &v1alpha1.SourcePage{
		StartedAt: metav1.NewTime(s.Now), Job: job.Name, End: page[taken-1].cursor, Images: int32(taken), Total: int32(len(images)),
	}
	return task.PlanOf(job), nil
}

// pageIsDue follows each page with its share of the interval, so that all pages together fill one.
func pageIsDue(s *task.Store) bool {
	status, interval := &s.Status.SourceCheck, s.Spec.SourceCheck.Interval
	if interval == nil || interval.Duration <= 0 {
		return false
	}
	if status.Last == nil {
		status.Last = &v1alpha1.SourcePage{StartedAt: metav1.NewTime(s.Now)}
	}
	wait := interval.Duration
	if last := status.Last; last.Total > 0 {
		wait = wait / time.Duration(last.Total) * time.Duration(last.Images)
	}
	return s.DueOrRequeue(status.Last.StartedAt.Add(wait))
}

func imagesInUse(ctx context.Context, s *task.Store) (inUse []entry, err error) {
	images, err := s.Images(ctx, task.AllImages)
	for i := range images {
		image := &images[i]
		if ref, err := imageref.Parse(image.Spec.Image); err == nil && s.Has(image) && !imagestate.OutOfUse(image, s.Now) {
			inUse = append(inUse, entry{ClusterImage: image, ref: ref, cursor: ref.Host + " " + image.Name})
		}
	}
	slices.SortFunc(inUse, func(a, b entry) int { return cmp.Compare(a.cursor, b.cursor) })
	return inUse, err
}

// nextPage keeps to one registry, skips paused images, and starts again after the last image.
func nextPage(ctx context.Context, s *task.Store, all []entry) ([]entry, error) {
	var images []entry
	for _, image := range all {
		if paused, err := s.Paused(ctx, image.ClusterImage); err != nil {
			return nil, err
		} else if !paused {
			images = append(images, image)
		}
	}
	done := s.Status.SourceCheck.Last.End
	page := images[max(slices.IndexFunc(images, func(image entry) bool { return image.cursor > done }), 0):]
	if other := slices.IndexFunc(page, func(image entry) bool { return image.ref.Host != page[0].ref.Host }); other >= 0 {
		page = page[:other]
	}
	return page[:min(len(page), work.MaxVerifyImages)], nil
}

// newJob takes as much of the page as fits, with its credentials, in half an order.
func newJob(ctx context.Context, s *task.Store, page []entry) (_ task.Job, err error) {
	var order Order
	if order.Registries, err = s.Cluster.Credentials.Registries(ctx, s.ImageStore, page[0].ref); err != nil {
		return task.Job{}, err
	}
	var subjects []jobs.Subject
	for size := 0; len(page) > 0 && size < work.MaxOrderBytes/2; page = page[1:] {
		image := Image{Reference: page[0].ref.String(), Digest: page[0].Status.Digest}
		secrets := credentials.SecretsOf(page[0].ClusterImage, s.ImageStore)
		if image.LoginID, err = s.Cluster.Credentials.LoginID(ctx, s.Name, page[0].ref, secrets); err != nil {
			return task.Job{}, err
		}
		if image.Credentials, err = s.Cluster.Credentials.For(ctx, s.Name, page[0].ref, secrets, 0); err != nil {
			return task.Job{}, err
		}
		encoded, _ := json.Marshal(image) // plain data always encodes
		size += len(encoded)
		order.Images = append(order.Images, image)
		subjects = append(subjects, jobs.Subject{Name: page[0].Name, Version: image.Digest})
	}
	return kind.NewJob(order, subjects...), nil
}

// Finish records a page. One that was interrupted is done again.
func (Task) Finish(ctx context.Context, s *task.Store, outcome *jobs.Outcome) error {
	status := &s.Status.SourceCheck
	if status.Current == nil || status.Current.Job != outcome.Name() {
		return nil
	}
	if outcome.Interrupted() {
		status.Current = nil
		return nil
	}
	findings := jobs.ResultOf[work.Findings](outcome)
	err := task.EachSubject(ctx, outcome.Job, func(ctx context.Context, index int, subject jobs.Subject) error {
		verdict := findings.VerdictOn(index)
		cached := &v1alpha1.ClusterImage{}
		if verdict == work.NotReached || verdict == work.SourceHas &&
			s.Cluster.Client.Get(ctx, client.ObjectKey{Name: subject.Name}, cached) == nil && !cached.LastCopy() && cached.Status.SourceMisses == nil {
			return nil // the usual case costs no request
		}
		return s.Cluster.UpdateImage(ctx, subject.Name, func(image *v1alpha1.ClusterImage) error {
			if s.Has(image) && image.Status.Digest == subject.Version && !outcome.Object.CreationTimestamp.Before(image.Status.ExportedAt) {
				imagestate.SourceChecked(image, verdict, findings.FaultOn(index), outcome.Name(), s.Now)
			}
			return nil
		})
	})
	if err == nil {
		status.Last = status.Current
		status.Current = nil
	}
	return err
}
