package exporter

import (
	"context"
	"slices"

	"github.com/opencontainers/go-digest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
)

// indexDigest indexes ClusterImages by digestKey, for each digest that they name, store or run.
const indexDigest = "exporter.digest"

func digestKey(store string, ref imageref.Ref, d digest.Digest) string {
	return store + " " + ref.At(d).String()
}

func digestKeys(object client.Object) (keys []string) {
	image := object.(*v1alpha1.ClusterImage)
	ref, err := imageref.Parse(image.Spec.Image)
	if err != nil {
		return nil
	}
	digests := []digest.Digest{ref.Digest, digest.Digest(image.Status.Digest)}
	if running := image.Status.Running; running != nil {
		digests = append(digests, digest.Digest(running.Digest))
	}
	for _, d := range digests {
		if d != "" {
			keys = append(keys, digestKey(image.Spec.Store, ref, d))
		}
	}
	return keys
}

// relatedTo lists the images of a store and a repository that name, store or run a digest. They belong to the cache.
func (e *env) relatedTo(ctx context.Context, store string, ref imageref.Ref, d digest.Digest) ([]v1alpha1.ClusterImage, error) {
	return e.images(ctx, indexDigest, digestKey(store, ref, d))
}

// otherName is another reference by which a node may have got the digest that it reports for a tag, or empty.
func (e *env) otherName(ctx context.Context, store string, tag imageref.Ref, reported digest.Digest) (string, error) {
	related, err := e.relatedTo(ctx, store, tag, reported)
	return imagestate.OtherName(tag, related), err
}

// recordLeftDigest gives the digest that a tag is about to leave a ClusterImage of its own, with which
// it is exported and verified, and ages like any other.
func (p *pass) recordLeftDigest(ctx context.Context, before, after *v1alpha1.ClusterImage) error {
	tag, err := imageref.Parse(before.Spec.Image)
	left := imagestate.Left(before, after, tag)
	if err != nil || left == "" || before.Status.Digest != "" && imagestate.OfEarlierStore(before, p.store) {
		return nil
	}
	related, err := p.relatedTo(ctx, p.store.Name, tag, left)
	// A digest that only ran under the tag may be a twin, which its own tag has stored.
	stores := func(other v1alpha1.ClusterImage) bool {
		return other.Status.Digest == left.String() && imagestate.Exported(&other, p.store) && !imagestate.Expired(&other)
	}
	if err != nil || before.Status.Digest == "" && slices.ContainsFunc(related, stores) {
		return err
	}
	return p.recordDigest(ctx, before, left)
}

// recordDigest gives a digest that ran under a tag a ClusterImage.
func (p *pass) recordDigest(ctx context.Context, before *v1alpha1.ClusterImage, d digest.Digest) error {
	tag, err := imageref.Parse(before.Spec.Image)
	if err != nil || d.Validate() != nil {
		return nil
	}
	own, err := p.writer().Ensure(ctx, p.store.Name, tag.At(d), origin(before))
	if err != nil {
		return err
	}
	_, _, err = p.writer().Update(ctx, own, func(own *v1alpha1.ClusterImage) error {
		imagestate.Inherited(own, before, tag, p.now)
		return nil
	})
	return err
}
