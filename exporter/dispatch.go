package exporter

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// dispatch spreads the due images over the free Job slots.
func (p *pass) dispatch(ctx context.Context, waiting []*v1alpha1.ClusterImage) error {
	taken, err := p.shares(ctx)
	for items := p.dueItems(waiting); err == nil && p.store.Ready() && p.freeSlots() > 0; {
		if items = p.startable(items, taken); len(items) == 0 {
			break
		}
		p.lead(items, taken)
		var batch []item
		slots, job := p.slotsFor(items[0].class), newJobName(work.Export)
		batch, items = nextBatch(items, min((len(items)+slots-1)/slots, maxBatch))
		err = p.export(ctx, job, batch)
		for _, it := range batch {
			taken.add(it.image, job)
		}
	}
	return err
}

func (p *pass) export(ctx context.Context, job string, batch []item) error {
	registries, err := p.registriesFor(ctx, batch[0].ref)
	if err != nil {
		return err
	}
	images := make([]work.Image, len(batch))
	for i, it := range batch {
		// In this order, a Secret that changes in between causes one try too many and not one too few.
		if batch[i].means, err = p.meansOf(ctx, it.image, p.store); err != nil {
			return err
		}
		logins, err := p.logins(ctx, it.ref, secretsOf(it.image, p.store))
		if err != nil {
			return err
		}
		images[i] = work.Image{Reference: it.ref.String(), Logins: logins}
		images[i].Digest, images[i].Running = wantedDigest(it.image)
	}
	claimed, err := p.claim(ctx, batch, job)
	order := work.Order{Task: work.Export, Registries: registries}
	for _, platform := range p.store.Spec.Platforms {
		order.Platforms = append(order.Platforms, string(platform))
	}
	var names []string
	for i, it := range batch {
		if claimed[i] {
			order.Images, names = append(order.Images, images[i]), append(names, it.image.Name)
		}
	}
	if len(names) > 0 {
		p.launch(ctx, job, order, names)
	}
	return err
}

// claim writes the Job's name into each image before the Job exists. The write fails for an image
// that the cache had wrong, so none is exported twice.
func (p *pass) claim(ctx context.Context, batch []item, job string) ([]bool, error) {
	claimed := make([]bool, len(batch))
	var writes errgroup.Group
	writes.SetLimit(parallelWrites)
	for i, it := range batch {
		writes.Go(func() error {
			image := it.image.DeepCopy()
			markClaimed(image, job, p.now)
			image.Status.TriedWith, image.Status.ChosenPlatforms = it.means, p.store.Spec.Platforms
			err := kube.PatchStatus(ctx, p.client, it.image, image)
			claimed[i] = err == nil
			return kube.IgnoreStale(err)
		})
	}
	return claimed, writes.Wait()
}
