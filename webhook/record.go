package webhook

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
)

// record brings an image's ClusterImages up to date with its pods and with what was sighted.
func (r *recorder) record(ctx context.Context, wanted *image, sighted []use) (err error) {
	byStore := map[string][]imagestate.Use{}
	for _, u := range sighted {
		byStore[u.store] = append(byStore[u.store], u.Use)
	}
	for _, p := range r.podsUsing(wanted.name) {
		for _, store := range r.storesFor(p, wanted.ref) {
			for _, s := range p.slots {
				if s.name == wanted.name {
					byStore[store] = append(byStore[store], useAt(p, s, store).Use)
				}
			}
		}
	}
	for store, uses := range byStore {
		err = errors.Join(err, r.recordIn(ctx, store, wanted, uses))
	}
	return err
}

func (r *recorder) recordIn(ctx context.Context, store string, wanted *image, uses []imagestate.Use) error {
	return r.update(ctx, store, wanted, uses, func(record *v1alpha1.ClusterImage) error {
		before := record.DeepCopy()
		if wanted.ref.Digest != "" {
			imagestate.RanAs(record, wanted.ref)
		}
		imagestate.Used(record, uses, time.Now())
		// The digests go first, so that a crash in between loses none.
		return cmp.Or(r.recordLeftDigest(ctx, before, record, wanted), r.recordOtherDigests(ctx, record, wanted, uses))
	})
}

// update changes an image's own record, which it creates if a use may bring one. If another
// reference's record covers the image, that one is only marked as used.
func (r *recorder) update(ctx context.Context, store string, wanted *image, uses []imagestate.Use, change func(*v1alpha1.ClusterImage) error) (err error) {
	record := r.recordOf(store, wanted)
	switch first := slices.IndexFunc(uses, r.mayRecord); {
	case record != nil && r.parse(record.Spec.Image).name != wanted.name:
		change = func(record *v1alpha1.ClusterImage) error {
			imagestate.Covers(record, time.Now())
			return nil
		}
	case record != nil:
	case first < 0:
		return nil
	default:
		if record, err = r.writer.Ensure(ctx, store, wanted.ref, uses[first].Namespace); err != nil {
			return err
		}
	}
	_, _, err = r.writer.Update(ctx, record, change)
	return err
}

// recordLeftDigest gives a record to a digest that ran, but that a newer one displaced before the tag's first export.
func (r *recorder) recordLeftDigest(ctx context.Context, before, after *v1alpha1.ClusterImage, tag *image) error {
	left := imagestate.Left(before, after, tag.ref)
	if left == "" {
		return nil
	}
	ran := imagestate.Use{Request: imagestate.Request{Namespace: before.Labels[v1alpha1.LabelFirstSeenIn]}, Observation: imagestate.Observation{Started: true}}
	return r.update(ctx, before.Spec.Store, r.parse(tag.ref.At(left).String()), []imagestate.Use{ran}, func(own *v1alpha1.ClusterImage) error {
		imagestate.Inherited(own, before, tag.ref, time.Now())
		return nil
	})
}

// recordOtherDigests gives a record to each digest that runs under a tag, unless the tag's own stands for it.
func (r *recorder) recordOtherDigests(ctx context.Context, record *v1alpha1.ClusterImage, tag *image, uses []imagestate.Use) (err error) {
	byDigest := map[digest.Digest][]imagestate.Use{}
	for _, u := range uses {
		if needsOwnRecord(record, tag, u) {
			byDigest[u.Digest] = append(byDigest[u.Digest], imagestate.Use{Request: u.Request, Observation: imagestate.Observation{Since: u.Since, Started: u.Started}})
		}
	}
	for d, uses := range byDigest {
		err = errors.Join(err, r.update(ctx, record.Spec.Store, r.parse(tag.ref.At(d).String()), uses, func(own *v1alpha1.ClusterImage) error {
			if slices.ContainsFunc(uses, func(u imagestate.Use) bool { return u.Started }) {
				imagestate.RanAs(own, tag.ref)
			}
			imagestate.Used(own, uses, time.Now())
			return nil
		}))
	}
	return err
}

// needsOwnRecord reports whether a pod runs a digest that the tag's record does not stand for.
func needsOwnRecord(record *v1alpha1.ClusterImage, tag *image, u imagestate.Use) bool {
	return u.Digest != "" && u.Digest != imagestate.StandsFor(record, tag.ref) &&
		(imagestate.InRepository(tag.ref, u.ReportedAs) || imagestate.VerdictOn(record, u.Digest) == v1alpha1.DigestDistinct)
}
