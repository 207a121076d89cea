package store

import (
	"context"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
)

// linkListing has the manifests and tags of one repository. Unlike its holds, these do not multiply with snapshots.
type linkListing struct {
	manifests map[digest.Digest]bool
	// tags has the tags that have pointed to a digest.
	tags map[digest.Digest][]string
	// attached has what was ever under the tags of a subject's attachments, by the subject's fallback tag.
	attached map[string][]digest.Digest
}

func (x *HoldIndex) links(ctx context.Context, ref imageref.Ref) (*linkListing, error) {
	return x.linkListings.get(ref.Repository(), func() (*linkListing, error) {
		links := &linkListing{map[digest.Digest]bool{}, map[digest.Digest][]string{}, map[string][]digest.Digest{}}
		for listed, err := range x.store.backend.List(ctx, layout.ManifestsPrefix(ref)) {
			if err != nil {
				return nil, err
			}
			switch key, valid := layout.Parse(listed); {
			case valid && key.Kind == layout.KindManifestLink:
				links.manifests[key.Digest] = true
			case valid && key.Kind == layout.KindTagHistoryLink:
				links.tags[key.Digest] = append(links.tags[key.Digest], key.Tag)
				subject, _, _ := strings.Cut(key.Tag, ".")
				links.attached[subject] = append(links.attached[subject], key.Digest)
			}
		}
		return links, nil
	})
}

// exceeds reports whether the repository has a platform or an attachment of an image that its hold does not keep. If
// it has none, no other hold can keep more.
func (l *linkListing) exceeds(hold Hold, image Image) bool {
	isExtra := func(d digest.Digest) bool {
		return !slices.ContainsFunc(hold.Attachments, func(a manifest.Attachment) bool { return a.Digest == d })
	}
	return slices.ContainsFunc(image.Omitted, func(d digest.Digest) bool { return l.manifests[d] }) ||
		slices.ContainsFunc(image.Contents(hold.Reference).Manifests, func(m *manifest.Manifest) bool {
			return slices.ContainsFunc(l.attached[manifest.FallbackTag(m.Digest)], isExtra)
		})
}
