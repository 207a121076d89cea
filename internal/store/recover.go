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
}

// Run goes on past an image that cannot be held, and names each in its error.
func (r Recovery) Run(ctx context.Context) error {
	return r.Store.Write(ctx, func(ctx context.Context) error {
		a, err := auditHolds(ctx, r.Store.backend)
		if err != nil {
			return err
		}
		return errors.Join(r.replaceDamaged(ctx, a), r.holdLost(ctx, a))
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

// holdLost gives each lost image to the command line, since nothing says who held it, and to the
// snapshots that list it.
func (r Recovery) holdLost(ctx context.Context, a *holdAudit) (failures error) {
	recovered := map[imageref.Ref]bool{}
	for _, image := range a.lost {
		if !image.repository.named() {
			failures = errors.Join(failures, fmt.Errorf("cannot hold %s, whose name is not in the store: export it as REPOSITORY@DIGEST, which needs no registry", image))
			continue
		}
		err := r.hold(ctx, a, Hold{Reference: image.Reference, Digest: image.Digest, Holder: CommandLine})
		recovered[image.Reference.At(image.Digest)] = err == nil
		failures = errors.Join(failures, err)
	}
	if len(recovered) == 0 {
		return failures
	}
	snapshots, err := r.Store.Snapshots(ctx)
	failures = errors.Join(failures, err)
	for _, snapshot := range snapshots {
		images, err := r.Store.SnapshotImages(ctx, snapshot)
		failures = errors.Join(failures, err)
		for _, image := range images {
			for _, ref := range image.Held() {
				if recovered[ref] {
					failures = errors.Join(failures, r.hold(ctx, a, Hold{Reference: ref, Digest: ref.Digest, Holder: snapshot.Holder}))
				}
			}
		}
	}
	return failures
}

func (r Recovery) hold(ctx context.Context, a *holdAudit, hold Hold) error {
	if held, err := r.Store.Held(ctx, hold.Reference, hold.Digest, hold.Holder); err != nil || held.Digest != "" {
		return err
	}
	if err := r.commit(ctx, a.repositories[hold.imageID().repositoryHash], hold); err != nil {
		return fmt.Errorf("cannot hold %s %s: %w", hold.Reference, hold.Digest, err)
	}
	r.Recovered(hold)
	return nil
}

// commit keeps every platform and attachment that is there. The hold gets the time of the image's link,
// so that it does not pass for newer than later exports, and it moves no tag.
func (r Recovery) commit(ctx context.Context, links *repositoryLinks, hold Hold) error {
	s, ref := r.Store, hold.Reference
	root, err := s.Manifest(ctx, ref, hold.Digest)
	if err != nil {
		return err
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
	if hold.Attachments, err = r.attachments(ctx, links, graph); err != nil {
		return err
	}
	arrival, err := s.Receive(ctx, s, hold, func(ctx context.Context, blobs []ocispec.Descriptor) error { return s.checkBlobs(ctx, ref, blobs) })
	if err != nil {
		return err
	}
	tagLost := false
	if ref.Digest == "" {
		_, err := s.Tagged(ctx, ref)
		if tagLost = Lacks(err); err != nil && !tagLost {
			return err
		}
	}
	return arrival.Commit(ctx, tagLost)
}

// attachments finds those of a graph by their tags, and then those of the attachments.
func (r Recovery) attachments(ctx context.Context, links *repositoryLinks, graph *manifest.Graph) (found []manifest.Attachment, _ error) {
	var subjects []digest.Digest
	for _, m := range graph.Manifests() {
		subjects = append(subjects, m.Digest)
	}
	for i := 0; i < len(subjects); i++ {
		for _, tag := range append(manifest.CosignTags(subjects[i]), manifest.FallbackTag(subjects[i])) {
			tagged, err := r.taggedAttachments(ctx, links, subjects[i], tag)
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
func (r Recovery) taggedAttachments(ctx context.Context, links *repositoryLinks, subject digest.Digest, tag string) (found []manifest.Attachment, _ error) {
	for _, link := range links.tags {
		if link.tag == tag {
			found = append(found, manifest.Attachment{Subject: subject, Digest: link.digest, Tag: tag})
		}
	}
	if len(found) == 0 {
		return nil, nil
	}
	current, err := r.Store.Tagged(ctx, withTag(links.ref, tag))
	if err != nil {
		return nil, err
	}
	if tag != manifest.FallbackTag(subject) {
		return append([]manifest.Attachment{{Subject: subject, Digest: current, Tag: tag}}, found...), nil // Receive drops the repeat
	}
	list, err := r.Store.Manifest(ctx, links.ref, current)
	if err != nil {
		return nil, err
	}
	var referrers []manifest.Attachment
	for _, child := range list.Children {
		referrers = append(referrers, manifest.Attachment{Subject: subject, Digest: child.Digest})
	}
	return referrers, nil
}
