package exporter

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/work"
)

// sourced is an image whose source is checked. In the order of places, a registry's images are together.
type sourced struct {
	placed
	ref imageref.Ref
}

// checkSources gives the next page to a Job when it is due.
func (p *pass) checkSources(ctx context.Context) error {
	status := &p.store.Status.SourceCheck
	if !p.store.Ready() || !p.sourcesDue() || !p.mayStartChore(work.CheckSource) {
		return nil
	}
	images, err := p.imagesInUse(ctx)
	if err != nil {
		return err
	}
	if len(images) == 0 {
		status.Last, status.Current = &v1alpha1.SourcePage{StartedAt: metav1.NewTime(p.now)}, nil
		p.due(p.now.Add(p.store.Spec.SourceCheck.Interval.Duration))
		return nil
	}
	page := p.nextSourcePage(images)
	if len(page) == 0 {
		return nil // the end of a pause has the store looked at again
	}
	order, subjects, err := p.sourceOrder(ctx, page)
	if err != nil {
		return err
	}
	job := newJobName(work.CheckSource)
	status.Current = &v1alpha1.SourcePage{
		StartedAt: metav1.NewTime(p.now), Job: job, End: page[len(subjects)-1].place, Images: int32(len(subjects)), Total: int32(len(images)),
	}
	// Saved first, so that any manager knows the Job's answer for this page's.
	if err := p.save(ctx); err != nil {
		return err
	}
	p.launch(ctx, job, order, subjects)
	return nil
}

// sourcesDue follows each page with its share of the interval, so that all pages together fill one.
func (p *pass) sourcesDue() bool {
	status, interval := &p.store.Status.SourceCheck, p.store.Spec.SourceCheck.Interval
	if interval == nil || interval.Duration <= 0 {
		return false
	}
	if status.Last == nil {
		status.Last = &v1alpha1.SourcePage{StartedAt: metav1.NewTime(p.now)}
	}
	wait := interval.Duration
	if last := status.Last; last.Total > 0 {
		wait = wait / time.Duration(last.Total) * time.Duration(last.Images)
	}
	return p.due(status.Last.StartedAt.Add(wait))
}

func (p *pass) imagesInUse(ctx context.Context) (inUse []sourced, err error) {
	images, err := p.images(ctx, indexStore, p.store.Name)
	for i := range images {
		image := &images[i]
		if ref, err := imageref.Parse(image.Spec.Image); err == nil && p.holds(image) && !imagestate.OutOfUse(image, p.now) {
			inUse = append(inUse, sourced{placed{image, ref.Host + " " + image.Name}, ref})
		}
	}
	slices.SortFunc(inUse, func(a, b sourced) int { return cmp.Compare(a.place, b.place) })
	return inUse, err
}

// nextSourcePage keeps to one registry, passes over paused ones, and starts again after the last image.
func (p *pass) nextSourcePage(images []sourced) []sourced {
	images = slices.DeleteFunc(slices.Clone(images), func(image sourced) bool { return !imagestate.PausedUntil(p.store, image.ref.Host).IsZero() })
	done := p.store.Status.SourceCheck.Last.End
	page := images[max(slices.IndexFunc(images, func(image sourced) bool { return image.place > done }), 0):]
	if other := slices.IndexFunc(page, func(image sourced) bool { return image.ref.Host != page[0].ref.Host }); other >= 0 {
		page = page[:other]
	}
	return page[:min(len(page), work.MaxVerifyImages)]
}

// sourceOrder takes as much of the page as fits, with its logins, in half an order.
func (p *pass) sourceOrder(ctx context.Context, page []sourced) (order work.Order, subjects []string, err error) {
	order.Task = work.CheckSource
	if order.Registries, err = p.registriesFor(ctx, page[0].ref); err != nil {
		return work.Order{}, nil, err
	}
	for size := 0; len(page) > 0 && size < work.MaxOrderBytes/2; page = page[1:] {
		image := work.Image{Reference: page[0].ref.String(), Digest: page[0].Status.Digest}
		if image.Logins, err = p.logins(ctx, page[0].ref, secretsOf(page[0].ClusterImage, p.store), 0); err != nil {
			return work.Order{}, nil, err
		}
		encoded, _ := json.Marshal(image) // plain data always encodes
		size += len(encoded)
		order.Images, subjects = append(order.Images, image), append(subjects, page[0].Name+"@"+image.Digest)
	}
	return order, subjects, nil
}
