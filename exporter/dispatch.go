package exporter

import (
	"context"
	"slices"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// dispatch spreads the due images over the free Job slots.
func (p *pass) dispatch(ctx context.Context, waiting []*v1alpha1.ClusterImage) error {
	taken, err := p.shares(ctx)
	for items := p.dueItems(waiting); err == nil && p.store.Ready() && p.freeSlots() > 0; {
		if items = p.startable(items, taken); len(items) == 0 || p.stillRefused(ctx, work.Export) {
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
	order := work.Order{Task: work.Export, Registries: registries}
	for _, platform := range p.store.Spec.Platforms {
		order.Platforms = append(order.Platforms, string(platform))
	}
	claims := make([]claim, len(batch))
	for i, it := range batch {
		if claims[i], err = p.prepareClaim(ctx, it, job); err != nil {
			return err
		}
	}
	claims, err = p.writeClaims(ctx, claims)
	var names []string
	for _, c := range claims {
		order.Images = append(order.Images, c.order)
		names = append(names, c.claimed.Name)
	}
	if len(names) > 0 {
		p.launch(ctx, job, order, names)
	}
	return err
}

// claim gives one image to a Job.
type claim struct {
	cached, claimed *v1alpha1.ClusterImage
	order           work.Image
}

func (p *pass) prepareClaim(ctx context.Context, it item, job string) (claim, error) {
	// Fingerprint the Secrets before reading them, so that a change in between causes a needless retry and never a missed one.
	fingerprint, err := p.meansOf(ctx, it.image, p.store)
	if err != nil {
		return claim{}, err
	}
	c := claim{cached: it.image, claimed: it.image.DeepCopy()}
	imagestate.Claimed(c.claimed, p.store, job, fingerprint, p.now)
	c.order = imagestate.Order(c.claimed, it.ref, p.now)
	if c.order.Running && c.order.OtherName == "" {
		if c.order.OtherName, err = p.otherName(ctx, p.store.Name, it.ref, digest.Digest(c.order.Digest)); err != nil {
			return claim{}, err
		}
	}
	c.order.Logins, err = p.logins(ctx, it.ref, secretsOf(it.image, p.store), it.image.Status.Attempts)
	return c, err
}

// writeClaims writes the Job's name into each image before the Job exists, and returns the claims that
// held. The write fails for an image that the cache had wrong, so none is exported twice.
func (p *pass) writeClaims(ctx context.Context, claims []claim) ([]claim, error) {
	var writes errgroup.Group
	writes.SetLimit(parallelWrites)
	for i, c := range claims {
		writes.Go(func() error {
			err := kube.PatchStatus(ctx, p.client, c.cached, c.claimed)
			if err != nil {
				claims[i].claimed = nil
			}
			return kube.IgnoreStale(err)
		})
	}
	err := writes.Wait()
	return slices.DeleteFunc(claims, func(c claim) bool { return c.claimed == nil }), err
}
