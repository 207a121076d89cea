package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/distinct"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
)

// Image is the stored part of a manifest graph, together with its signatures and other attachments.
type Image struct {
	*manifest.Graph
	// Attached leaves out the lists of referrers, which Commit generates. Of the attachments that share
	// a tag, the newest is first.
	Attached []Attached
	// Public is true if the image could be pulled without credentials. Find takes it from the newest hold.
	Public bool
	// New tells Commit that the writer has found the top manifest missing from the store, which saves it a round trip.
	New bool
	// Incomplete is set by Find, if a hold says so.
	Incomplete bool
	// Damage names the attachments that were left out because they are missing or damaged. The image
	// itself is usable.
	Damage error
}

// Attached is an attachment with its manifests.
type Attached struct {
	manifest.Attachment
	*manifest.Graph
}

// Contents is everything that a hold keeps in its repository, without duplicates.
type Contents struct {
	// Manifests has children before their parents.
	Manifests []*manifest.Manifest
	Blobs     []ocispec.Descriptor
	// Tags are the tags as this hold wrote them. A later export may have moved them.
	Tags map[string]digest.Digest
}

// Contents returns what a hold on the image under ref keeps.
func (i Image) Contents(ref imageref.Ref) Contents {
	c := Contents{Manifests: i.Manifests(), Blobs: slices.Clone(i.Blobs), Tags: map[string]digest.Digest{}}
	for _, attached := range i.Attached {
		c.Manifests = append(c.Manifests, attached.Manifests()...)
		c.Blobs = append(c.Blobs, attached.Blobs...)
		if attached.Tag != "" && c.Tags[attached.Tag] == "" {
			c.Tags[attached.Tag] = attached.Digest
		}
	}
	// The tag in TAG@DIGEST is only a comment, and must not move the stored tag.
	if ref.Digest == "" {
		c.Tags[ref.Tag] = i.Root.Digest
	}
	c.Manifests = distinct.By(c.Manifests, func(m *manifest.Manifest) digest.Digest { return m.Digest })
	c.Blobs = distinct.By(c.Blobs, func(blob ocispec.Descriptor) digest.Digest { return blob.Digest })
	return c
}

// attach loads attachments and adds them to the image. Those that are missing or damaged go in Damage.
func (i *Image) attach(ctx context.Context, attachments []manifest.Attachment, load func(context.Context, manifest.Attachment) (*manifest.Graph, error)) error {
	graphs := make([]*manifest.Graph, len(attachments))
	damage := make([]error, len(attachments))
	err := objects.Parallel(ctx, len(attachments), func(ctx context.Context, n int) (err error) {
		if graphs[n], err = load(ctx, attachments[n]); Lacks(err) {
			damage[n] = fmt.Errorf("attachment %s: %w", attachments[n].Digest, err)
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	for n, attachment := range attachments {
		if damage[n] == nil {
			i.Attached = append(i.Attached, Attached{attachment, graphs[n]})
		}
	}
	i.Damage = errors.Join(append(damage, i.Damage)...)
	return nil
}

// Size returns the total bytes of the manifests and blobs.
func (c Contents) Size() (size int64) {
	for _, m := range c.Manifests {
		size += int64(len(m.Body))
	}
	for _, blob := range c.Blobs {
		size += blob.Size
	}
	return size
}

// hasManifest reports whether d is one of the manifests.
func (c Contents) hasManifest(d digest.Digest) bool {
	return slices.ContainsFunc(c.Manifests, func(m *manifest.Manifest) bool { return m.Digest == d })
}
