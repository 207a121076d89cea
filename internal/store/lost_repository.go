package store

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/manifest"
)

// attachmentTag matches cosign's tags and the fallback tag of the referrers API.
var attachmentTag = whole(`\w+-[0-9a-f]{64}(\.sig|\.att|\.sbom)?`)

// lostIn finds the digests of tags that nothing explains, and then the manifests that nothing explains
// and that are no part of another image.
func (a *holdAudit) lostIn(ctx context.Context, r *repositoryLinks) (lost []LostImage, _ error) {
	accounted := map[digest.Digest]bool{}
	for _, link := range r.tags {
		switch {
		case attachmentTag.MatchString(link.tag):
			accounted[link.digest] = true
		case r.named() && !a.explains(r.id(link).referenceMark(), link):
			accounted[link.digest] = true
			lost = append(lost, LostImage{withTag(r.ref, link.tag), link.digest, r, link})
		case r.manifests[link.digest].key == "":
			accounted[link.digest] = true // its own link is missing, but its children are still parts of it
		}
	}
	suspects := map[digest.Digest]bool{}
	for d, link := range r.manifests {
		if accounted[d] || a.explains(r.id(link).manifestMark(), link) {
			accounted[d] = true
		} else {
			suspects[d] = true
		}
	}
	if err := a.dropParts(ctx, slices.Collect(maps.Keys(accounted)), suspects); err != nil {
		return nil, err
	}
	for d := range suspects {
		image := LostImage{Digest: d, repository: r, link: r.manifests[d]}
		if r.named() {
			image.Reference = r.ref.At(d)
		}
		lost = append(lost, image)
	}
	return lost, nil
}

// dropParts removes children and attachments from the suspects. It reads each manifest once at most.
func (a *holdAudit) dropParts(ctx context.Context, accounted []digest.Digest, suspects map[digest.Digest]bool) error {
	if len(suspects) == 0 {
		return nil
	}
	seen := map[digest.Digest]bool{}
	visit := func(d digest.Digest, m *manifest.Manifest) (indexes []digest.Digest) {
		if isAttachment(m) {
			delete(suspects, d)
		}
		for _, child := range m.Children {
			delete(suspects, child.Digest)
			if child.MediaType != ocispec.MediaTypeImageManifest && !strings.HasSuffix(child.MediaType, ".manifest.v2+json") {
				indexes = append(indexes, child.Digest)
			}
		}
		return indexes
	}
	unreadable, err := walkManifests(ctx, a.backend, accounted, seen, visit)
	if unreadable {
		clear(suspects) // any of them may be a child of the manifest that cannot be read
	}
	if err == nil {
		_, err = walkManifests(ctx, a.backend, slices.Collect(maps.Keys(suspects)), seen, visit)
	}
	return err
}

// walkManifests visits manifests that have not been seen, and then those that the visits return. It
// passes over missing and damaged ones, and reports whether one of the first was among them.
func walkManifests(ctx context.Context, backend Backend, level []digest.Digest, seen map[digest.Digest]bool,
	visit func(digest.Digest, *manifest.Manifest) []digest.Digest) (unreadable bool, _ error) {
	for first := true; len(level) > 0; first = false {
		level = slices.DeleteFunc(level, func(d digest.Digest) bool {
			again := seen[d]
			seen[d] = true
			return again
		})
		var next []digest.Digest
		for batch := range slices.Chunk(level, 4*parallelCalls) { // bounds the manifests in memory
			found := make([]*manifest.Manifest, len(batch))
			err := inParallel(ctx, len(batch), func(ctx context.Context, i int) error {
				body, err := read(ctx, backend, blobKey(batch[i]))
				if err != nil && !Lacks(err) {
					return err
				}
				found[i], _ = manifest.Parse(batch[i], body)
				return nil
			})
			if err != nil {
				return false, err
			}
			for i, m := range found {
				if m != nil {
					next = append(next, visit(batch[i], m)...)
				} else if first {
					unreadable = true
				}
			}
		}
		level = next
	}
	return unreadable, nil
}

// isAttachment recognises one that has no tag: a referrer, a list of referrers, or an earlier
// signature or attestation of cosign.
func isAttachment(m *manifest.Manifest) bool {
	var fields struct{ Subject *ocispec.Descriptor }
	if json.Unmarshal(m.Body, &fields) == nil && fields.Subject != nil {
		return true
	}
	isReferrer := func(child ocispec.Descriptor) bool { return child.Platform == nil && child.ArtifactType != "" }
	isCosign := func(blob ocispec.Descriptor) bool {
		return strings.HasPrefix(blob.MediaType, "application/vnd.dev.cosign.") || strings.HasPrefix(blob.MediaType, "application/vnd.dsse.")
	}
	return slices.ContainsFunc(m.Children, isReferrer) || slices.ContainsFunc(m.Blobs, isCosign)
}
