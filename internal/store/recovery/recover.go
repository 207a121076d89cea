package recovery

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
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/internal/scan"
)

// Progress is told of each change that Recover makes.
type Progress struct {
	// Recovered is called with each hold that is written.
	Recovered func(store.Hold)
	// Pointed is called with each tag whose current link was lost, and the digest that was chosen for it.
	Pointed func(imageref.Ref, digest.Digest)
}

// Recover rebuilds lost and damaged holds from the store's links, without any registry. It continues
// past an image that it cannot hold, and names each of those in its error.
func Recover(ctx context.Context, s *store.Store, progress Progress) error {
	return s.Write(ctx, func(w *store.Writer) error {
		audit, err := RunAudit(ctx, s)
		if err != nil {
			return err
		}
		r := recoverer{store: s, writer: w, audit: audit, progress: progress}
		return errors.Join(r.replaceDamaged(ctx), r.holdLost(ctx), r.holdForSnapshots(ctx))
	})
}

// recoverer is one run of Recover.
type recoverer struct {
	store    *store.Store
	writer   *store.Writer
	audit    *Audit
	progress Progress
}

// replaceDamaged rewrites each hold whose content is invalid, from what its key reveals.
func (r recoverer) replaceDamaged(ctx context.Context) (failures error) {
	_, damage := r.store.Holds(ctx)
	if damage != nil && !store.Lacks(damage) {
		return damage
	}
	for _, damaged := range store.DamagedHolds(damage) {
		hold := damaged.Hold
		if hold.Digest == "" {
			failures = errors.Join(failures, damaged)
			continue
		}
		hold.Holder = cmp.Or(hold.Holder, store.CommandLine)
		if err := r.recoverHold(ctx, hold); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%w; export it again, or delete %s/%s to give it up", err, r.store.Backend(), damaged.Key))
		} else if hold.Key() != damaged.Key {
			failures = errors.Join(failures, r.store.Backend().Delete(ctx, damaged.Key))
		}
	}
	return failures
}

// holdLost holds each lost image for the command line, since nothing records who held it.
func (r recoverer) holdLost(ctx context.Context) (failures error) {
	for _, image := range r.audit.Lost {
		if !image.repository.Named() {
			failures = errors.Join(failures, fmt.Errorf("cannot hold %s, whose name is not in the store: export it as REPOSITORY@DIGEST, which needs no registry", image))
			continue
		}
		failures = errors.Join(failures, r.recoverHold(ctx, store.Hold{Reference: image.Reference, Digest: image.Digest, Holder: store.CommandLine}))
	}
	return failures
}

// holdForSnapshots rewrites the holds that snapshots have lost, even if others hold the same images.
func (r recoverer) holdForSnapshots(ctx context.Context) error {
	lost, failures := lostSnapshotHolds(ctx, r.store, r.audit.holds)
	for _, l := range lost {
		failures = errors.Join(failures, r.recoverHold(ctx, l.hold()))
	}
	return failures
}

// recoverHold writes a hold, unless a valid one exists.
func (r recoverer) recoverHold(ctx context.Context, hold store.Hold) error {
	if held, err := r.store.Held(ctx, hold.Reference, hold.Digest, hold.Holder); err != nil || held.Digest != "" {
		return err
	}
	if err := r.commit(ctx, hold); err != nil {
		return fmt.Errorf("cannot hold %s %s: %w", hold.Reference, hold.Digest, err)
	}
	r.progress.Recovered(hold)
	return nil
}

// commit writes a hold that keeps every platform and attachment that is linked. The hold gets the time of
// the image's link, so that it does not seem newer than later exports. No tag moves.
func (r recoverer) commit(ctx context.Context, hold store.Hold) error {
	s := r.store
	ref := hold.Reference
	root, err := s.Manifest(ctx, ref, hold.Digest)
	if err != nil {
		return err
	}
	links := r.audit.repositories[hold.ID().RepositoryHash]
	if links == nil {
		return errors.New("it was stored after the recovery began: run imagevault recover again")
	}
	fetch := func(ctx context.Context, d digest.Digest) (*manifest.Manifest, error) { return s.Manifest(ctx, ref, d) }
	graph, err := manifest.LoadPart(ctx, root, fetch, func(_ *manifest.Manifest, child ocispec.Descriptor) bool {
		_, linked := links.Manifests[child.Digest]
		return !linked
	})
	if err != nil {
		return err
	}
	hold.Omitted = graph.Omitted
	hold.Time = links.Manifests[hold.Digest].Written.UTC()
	if hold.Platforms, err = graph.Platforms(func(config ocispec.Descriptor) (io.ReadCloser, error) { return s.OpenBlob(ctx, config) }); err != nil {
		return err
	}
	if hold.Attachments, err = r.attachments(ctx, ref, links, graph); err != nil {
		return err
	}
	incoming, err := r.writer.Receive(ctx, s, hold, func(ctx context.Context, blobs []ocispec.Descriptor) error { return s.CheckBlobs(ctx, ref, blobs) })
	if err != nil {
		return err
	}
	if ref.Digest != "" {
		return incoming.Commit(ctx, false)
	}
	current, err := s.Tagged(ctx, ref)
	if store.Lacks(err) {
		current, err = r.pointTag(ctx, links, hold)
	}
	if err != nil {
		return err
	}
	// Setting a tag to its current digest moves nothing, but restores that entry of its history.
	return incoming.Commit(ctx, current == hold.Digest)
}

// pointTag repairs a tag whose current link is lost. It picks the newest digest in the tag's history that
// is held or lost, as opposed to released.
func (r recoverer) pointTag(ctx context.Context, links *scan.Repository, hold store.Hold) (digest.Digest, error) {
	ref := hold.Reference
	newest := cmp.Or(links.Newest(ref.Tag, func(link scan.Link) bool {
		mark := layout.ID(ref, link.Digest).ReferenceMark()
		_, linked := links.Manifests[link.Digest]
		return linked && (r.audit.held[mark] || !r.audit.explains(mark, link))
	}), hold.Digest)
	if err := r.writer.SetTag(ctx, ref, newest); err != nil {
		return "", err
	}
	r.progress.Pointed(ref, newest)
	return newest, nil
}

// attachments finds a graph's attachments through their tags, including the attachments of attachments.
func (r recoverer) attachments(ctx context.Context, ref imageref.Ref, links *scan.Repository, graph *manifest.Graph) (found []manifest.Attachment, _ error) {
	var subjects []digest.Digest
	for _, m := range graph.Manifests() {
		subjects = append(subjects, m.Digest)
	}
	for i := 0; i < len(subjects); i++ {
		for _, tag := range append(manifest.CosignTags(subjects[i]), manifest.FallbackTag(subjects[i])) {
			tagged, err := r.taggedAttachments(ctx, ref, links, subjects[i], tag)
			if err != nil && !store.Lacks(err) {
				return nil, err
			}
			for _, attachment := range tagged {
				found = append(found, attachment)
				if !slices.Contains(subjects, attachment.Digest) {
					subjects = append(subjects, attachment.Digest)
				}
			}
		}
	}
	return found, nil
}

// taggedAttachments returns the referrers that a fallback tag lists or, for a cosign tag, every digest in
// its history with the current one first.
func (r recoverer) taggedAttachments(ctx context.Context, ref imageref.Ref, links *scan.Repository, subject digest.Digest, tag string) (found []manifest.Attachment, _ error) {
	for _, link := range links.History {
		if link.Tag == tag {
			found = append(found, manifest.Attachment{Subject: subject, Digest: link.Digest, Tag: tag})
		}
	}
	if len(found) == 0 {
		return nil, nil
	}
	current, err := r.store.Tagged(ctx, layout.WithTag(ref, tag))
	if store.Lacks(err) {
		current = links.Newest(tag, func(scan.Link) bool { return true })
	} else if err != nil {
		return nil, err
	}
	if tag != manifest.FallbackTag(subject) {
		return append([]manifest.Attachment{{Subject: subject, Digest: current, Tag: tag}}, found...), nil // Receive drops the duplicate
	}
	list, err := r.store.Manifest(ctx, ref, current)
	if err != nil {
		return nil, err
	}
	var referrers []manifest.Attachment
	for _, child := range list.Children {
		referrers = append(referrers, manifest.Attachment{Subject: subject, Digest: child.Digest})
	}
	return referrers, nil
}
