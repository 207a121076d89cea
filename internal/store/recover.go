package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
)

// Recovery writes lost and damaged holds again from what the store has. It needs no registry.
type Recovery struct {
	Store *Store
	// Recovered is called with each hold that is written.
	Recovered func(Hold)
	// Pointed is called with each tag that had lost its own link, and the digest that was chosen for it.
	Pointed func(imageref.Ref, digest.Digest)
}

// Run goes on past an image that cannot be held, and names each in its error.
func (r Recovery) Run(ctx context.Context) error {
	return r.Store.Write(ctx, func(ctx context.Context) error {
		a, err := auditHolds(ctx, r.Store.backend)
		if err != nil {
			return err
		}
		return errors.Join(r.replaceDamaged(ctx, a), r.holdLost(ctx, a), r.holdListed(ctx, a))
	})
}

func (r Recovery) replaceDamaged(ctx context.Context, a *holdAudit) (failures error) {
	_, damage := r.Store.Holds(ctx)
	if damage != nil && !Lacks(damage) {
		return damage
	}
	for _, damaged := range damagedHolds(damage) {
		hold := damaged.image
		if hold.Digest == "" {
			failures = errors.Join(failures, damaged)
			continue
		}
		hold.Holder = cmp.Or(hold.Holder, CommandLine)
		if err := r.hold(ctx, a, hold); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%w; export it again, or delete %s/%s to give it up", err, damaged.location, damaged.key))
		} else if holdKey(hold) != damaged.key {
			failures = errors.Join(failures, r.Store.backend.Delete(ctx, damaged.key))
		}
	}
	return failures
}

// holdLost gives each lost image to the command line, since nothing says who held it.
func (r Recovery) holdLost(ctx context.Context, a *holdAudit) (failures error) {
	for _, image := range a.lost {
		if !image.repository.named() {
			failures = errors.Join(failures, fmt.Errorf("cannot hold %s, whose name is not in the store: export it as REPOSITORY@DIGEST, which needs no registry", image))
			continue
		}
		failures = errors.Join(failures, r.hold(ctx, a, Hold{Reference: image.Reference, Digest: image.Digest, Holder: CommandLine}))
	}
	return failures
}

// holdListed gives snapshots the holds that they have lost, whoever else holds the images.
func (r Recovery) holdListed(ctx context.Context, a *holdAudit) error {
	lost, failures := lostSnapshotHolds(ctx, r.Store, a.holds)
	for _, l := range lost {
		failures = errors.Join(failures, r.hold(ctx, a, l.hold()))
	}
	return failures
}

func (r Recovery) hold(ctx context.Context, a *holdAudit, hold Hold) error {
	if held, err := r.Store.Held(ctx, hold.Reference, hold.Digest, hold.Holder); err != nil || held.Digest != "" {
		return err
	}
	if err := r.commit(ctx, a, hold); err != nil {
		return fmt.Errorf("cannot hold %s %s: %w", hold.Reference, hold.Digest, err)
	}
	r.Recovered(hold)
	return nil
}

// commit keeps every platform and attachment that is there. The hold gets the time of the image's link,
// so that it does not pass for newer than later exports, and it moves no tag.
func (r Recovery) commit(ctx context.Context, a *holdAudit, hold Hold) error {
	s, ref := r.Store, hold.Reference
	root, err := s.Manifest(ctx, ref, hold.Digest)
	if err != nil {
		return err
	}
	links := a.repositories[hold.imageID().repositoryHash]
	if links == nil {
		return errors.New("it was stored after the recovery began: run imagevault recover again")
	}
	fetch := func(ctx context.Context, d digest.Digest) (*manifest.Manifest, error) { return s.Manifest(ctx, ref, d) }
	graph, err := manifest.LoadPart(ctx, root, fetch, func(_ *manifest.Manifest, child ocispec.Descriptor) bool {
		_, linked := links.manifests[child.Digest]
		return !linked
	})
	if err != nil {
		return err
	}
	hold.Omitted = graph.Omitted
	hold.Time = links.manifests[hold.Digest].written.UTC()
	if hold.Platforms, err = graph.Platforms(func(config ocispec.Descriptor) (io.ReadCloser, error) { return s.OpenBlob(ctx, config) }); err != nil {
		return err
	}
	if hold.Attachments, err = r.attachments(ctx, ref, links, graph); err != nil {
		return err
	}
	arrival, err := s.Receive(ctx, s, hold, func(ctx context.Context, blobs []ocispec.Descriptor) error { return s.checkBlobs(ctx, ref, blobs) })
	if err != nil {
		return err
	}
	if ref.Digest != "" {
		return arrival.Commit(ctx, false)
	}
	current, err := s.Tagged(ctx, ref)
	if Lacks(err) {
		current, err = r.pointTag(ctx, a, links, hold)
	}
	if err != nil {
		return err
	}
	// Setting a tag to the digest that it has puts that digest back into its history.
	return arrival.Commit(ctx, current == hold.Digest)
}

// pointTag gives a tag that has lost its own link the newest digest in its history that is held or lost.
func (r Recovery) pointTag(ctx context.Context, a *holdAudit, links *repositoryLinks, hold Hold) (digest.Digest, error) {
	ref := hold.Reference
	newest := cmp.Or(links.newest(ref.Tag, func(link manifestLink) bool {
		mark := imageID{links.hash, hold.imageID().referenceHash, link.digest}.referenceMark()
		_, linked := links.manifests[link.digest]
		return linked && (a.held[mark] || !a.explains(mark, link))
	}), hold.Digest)
	if err := r.Store.putTags(ctx, ref, map[string]digest.Digest{ref.Tag: newest}); err != nil {
		return "", err
	}
	r.Pointed(ref, newest)
	return newest, nil
}

// attachments finds those of a graph by their tags, and then those of the attachments.
func (r Recovery) attachments(ctx context.Context, ref imageref.Ref, links *repositoryLinks, graph *manifest.Graph) (found []manifest.Attachment, _ error) {
	var subjects []digest.Digest
	for _, m := range graph.Manifests() {
		subjects = append(subjects, m.Digest)
	}
	for i := 0; i < len(subjects); i++ {
		for _, tag := range append(manifest.CosignTags(subjects[i]), manifest.FallbackTag(subjects[i])) {
			tagged, err := r.taggedAttachments(ctx, ref, links, subjects[i], tag)
			if err != nil && !Lacks(err) {
				return nil, err
			}
			for _, attachment := range tagged {
				if found = append(found, attachment); !slices.Contains(subjects, attachment.Digest) {
					subjects = append(subjects, attachment.Digest)
				}
			}
		}
	}
	return found, nil
}

// taggedAttachments returns the referrers that a fallback tag lists, or all that a tag of cosign has
// meant, with its current digest first.
func (r Recovery) taggedAttachments(ctx context.Context, ref imageref.Ref, links *repositoryLinks, subject digest.Digest, tag string) (found []manifest.Attachment, _ error) {
	for _, link := range links.tags {
		if link.tag == tag {
			found = append(found, manifest.Attachment{Subject: subject, Digest: link.digest, Tag: tag})
		}
	}
	if len(found) == 0 {
		return nil, nil
	}
	current, err := r.Store.Tagged(ctx, withTag(ref, tag))
	if Lacks(err) {
		current = links.newest(tag, func(manifestLink) bool { return true })
	} else if err != nil {
		return nil, err
	}
	if tag != manifest.FallbackTag(subject) {
		return append([]manifest.Attachment{{Subject: subject, Digest: current, Tag: tag}}, found...), nil // Receive drops the repeat
	}
	list, err := r.Store.Manifest(ctx, ref, current)
	if err != nil {
		return nil, err
	}
	var referrers []manifest.Attachment
	for _, child := range list.Children {
		referrers = append(referrers, manifest.Attachment{Subject: subject, Digest: child.Digest})
	}
	return referrers, nil
}
