package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/distinct"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
)

// Find returns the image that ref resolves to, after checking that its manifests, blobs and links are
// all present. A tag resolves to the held digest that it points to. A digest is found if any hold in
// its repository reaches it. If several holds keep the image, the result is their union.
func (s *Store) Find(ctx context.Context, ref imageref.Ref) (Image, error) {
	return search{lookup{s, ref}, s.NewHoldIndex()}.image(ctx)
}

// Find is Store.Find for a run that looks for many images.
func (x *HoldIndex) Find(ctx context.Context, ref imageref.Ref) (Image, error) {
	if x.snapshot != "" {
		if image, found, err := x.findByOneHold(ctx, ref); found || err != nil {
			return image, err
		}
	}
	image, err := search{lookup{x.store, ref}, x}.image(ctx)
	if ref.Digest != "" && errors.Is(err, ErrNotFound) { // its hold may be newer than the listing
		return x.store.Find(ctx, ref)
	}
	return image, err
}

// search finds the image of one reference through its holds.
type search struct {
	lookup
	index *HoldIndex
}

func (l search) image(ctx context.Context) (Image, error) {
	hold, err := l.mergedHold(ctx)
	if err != nil {
		return Image{}, err
	}
	return l.imageOf(ctx, hold)
}

// imageOf returns what a hold keeps of the reference's image.
func (l lookup) imageOf(ctx context.Context, hold Hold) (image Image, err error) {
	image = Image{Public: hold.Public, Incomplete: hold.Incomplete}
	if image.Graph, err = l.graph(ctx, cmp.Or(l.ref.Digest, hold.Digest), hold.Omitted); err != nil {
		return Image{}, err
	}
	if err := l.store.CheckBlobs(ctx, l.ref, image.Blobs); err != nil {
		return Image{}, err
	}
	err = l.addAttachments(ctx, &image, hold.Attachments)
	return image, err
}

// Salvage is like Find for a digest that has no hold any more but has not been pruned. Without the hold,
// the image has no attachments and does not count as public, and the children that are not stored are Missing.
func (s *Store) Salvage(ctx context.Context, ref imageref.Ref, platforms []string) (Image, error) {
	l := lookup{s, ref}
	root, err := l.manifest(ctx, ref.Digest)
	if err != nil {
		return Image{}, err
	}
	fetch := func(ctx context.Context, d digest.Digest) (*manifest.Manifest, error) {
		m, err := l.manifest(ctx, d)
		if errors.Is(err, ErrNotFound) {
			return nil, manifest.AsMissing(err)
		}
		return m, err
	}
	graph, err := manifest.LoadPlatforms(ctx, root, fetch, platforms, func(digest.Digest) bool { return false })
	if err == nil {
		err = graph.CheckMissing(platforms)
	}
	if err != nil {
		return Image{}, err
	}
	return Image{Graph: graph}, s.CheckBlobs(ctx, ref, graph.Blobs)
}

// Reach reads a hold's manifests and returns everything that it keeps. It does not check the blobs.
// If Lacks is true of the error, the contents are incomplete and must not be the basis of a deletion.
func (s *Store) Reach(ctx context.Context, hold Hold) (Contents, error) {
	l := lookup{s, hold.Reference}
	graph, err := l.graph(ctx, hold.Digest, hold.Omitted)
	if err != nil {
		return Contents{}, err
	}
	image := Image{Graph: graph}
	err = image.attach(ctx, hold.Attachments, func(ctx context.Context, a manifest.Attachment) (*manifest.Graph, error) {
		if !a.IsList() {
			return l.graph(ctx, a.Digest, nil)
		}
		// Load a list of referrers without its children, which together may exceed the limits of a graph.
		list, err := l.manifest(ctx, a.Digest)
		return manifest.Alone(list), err
	})
	if err != nil {
		return Contents{}, err
	}
	return image.Contents(hold.Reference), image.Damage
}

// lookup reads the manifests of one reference.
type lookup struct {
	store *Store
	ref   imageref.Ref
}

func (l lookup) manifest(ctx context.Context, d digest.Digest) (*manifest.Manifest, error) {
	return l.store.Manifest(ctx, l.ref, d)
}

func (l lookup) graph(ctx context.Context, d digest.Digest, omitted []digest.Digest) (*manifest.Graph, error) {
	return loadGraph(ctx, l.manifest, d, omitted)
}

// loadGraph fetches a manifest and its descendants, except the omitted ones.
func loadGraph(ctx context.Context, fetch manifest.Fetch, d digest.Digest, omitted []digest.Digest) (*manifest.Graph, error) {
	root, err := fetch(ctx, d)
	if err != nil {
		return nil, err
	}
	return manifest.LoadPart(ctx, root, fetch, func(_ *manifest.Manifest, child ocispec.Descriptor) bool {
		return slices.Contains(omitted, child.Digest)
	})
}

// mergedHold returns the union of the holds that keep the reference's image. Damaged holds do not count.
func (l search) mergedHold(ctx context.Context) (Hold, error) {
	holds, err := l.holdsOfImage(ctx)
	switch {
	case err != nil:
		return Hold{}, err
	case len(holds) == 0 && l.ref.Digest != "":
		return l.parentHold(ctx)
	case len(holds) == 0:
		return Hold{}, ErrNotFound
	}
	hold := mergeAttachments(holds)
	hold.Omitted, err = omittedByAll(holds, func(omitted []digest.Digest) (*manifest.Graph, error) { return l.graph(ctx, hold.Digest, omitted) })
	return hold, err
}

// holdsOfImage returns the holds on the digest that the reference resolves to. For a tag, it searches
// the repository's other references only if the tag's own holds omit platforms.
func (l search) holdsOfImage(ctx context.Context) ([]Hold, error) {
	if l.ref.Digest != "" {
		return l.holdsOfDigest(ctx, l.ref.Digest)
	}
	holds, err := l.store.HoldsOn(ctx, l.ref)
	if err != nil || len(holds) == 0 {
		return nil, err
	}
	holds = withDigest(holds, holds[0].Digest)
	if slices.ContainsFunc(holds, omitsNothing) {
		return holds, nil
	}
	others, err := l.holdsOfDigest(ctx, holds[0].Digest)
	return append(holds, others...), err
}

// holdsOfDigest returns the readable holds on d under any reference of the repository, newest first.
func (l search) holdsOfDigest(ctx context.Context, d digest.Digest) (holds []Hold, err error) {
	if l.index.snapshot != "" {
		holds, err = l.index.sinceLastSnapshot(ctx, l.ref.At(d))
	} else {
		holds, err = l.index.read(ctx, l.ref.At(d), nil)
	}
	slices.SortFunc(holds, newestFirst)
	return holds, ignoreDamage(err)
}

// parentHold returns the merged holds of an image that has the reference's digest as a child or an
// attachment.
func (l search) parentHold(ctx context.Context) (Hold, error) {
	if _, err := l.manifest(ctx, l.ref.Digest); err != nil {
		return Hold{}, err // no need to search
	}
	var parent Hold
	_, err := l.index.eachParent(ctx, l.ref, func(holds []Hold) bool {
		parent = holds[0]
		return false
	})
	if err != nil || parent.Digest == "" {
		return Hold{}, cmp.Or(err, ErrNotFound)
	}
	holds, err := l.holdsOfDigest(ctx, parent.Digest)
	if err != nil || len(holds) == 0 {
		return Hold{}, cmp.Or(err, ErrNotFound)
	}
	merged := mergeAttachments(holds)
	merged.Omitted = parent.Omitted
	return merged, nil
}

// addAttachments adds the candidates whose subject is in the image. It repeats that until nothing is
// added, since an attachment can be the subject of another.
func (l lookup) addAttachments(ctx context.Context, image *Image, candidates []manifest.Attachment) error {
	load := func(ctx context.Context, a manifest.Attachment) (*manifest.Graph, error) {
		graph, err := l.graph(ctx, a.Digest, nil)
		if err != nil {
			return nil, err
		}
		return graph, l.store.CheckBlobs(ctx, l.ref, graph.Blobs)
	}
	for {
		var matching, rest []manifest.Attachment
		contents := image.Contents(l.ref)
		for _, a := range candidates {
			if !a.IsList() && contents.hasManifest(a.Subject) {
				matching = append(matching, a)
			} else {
				rest = append(rest, a)
			}
		}
		if err := image.attach(ctx, matching, load); err != nil || len(matching) == 0 {
			return err
		}
		candidates = rest
	}
}

func withDigest(holds []Hold, d digest.Digest) []Hold {
	return slices.DeleteFunc(slices.Clone(holds), func(hold Hold) bool { return hold.Digest != d })
}

func omitsNothing(hold Hold) bool { return len(hold.Omitted) == 0 }

// mergeAttachments returns the first hold with the attachments of all of them.
func mergeAttachments(holds []Hold) Hold {
	merged := holds[0]
	for _, hold := range holds {
		merged.Incomplete = merged.Incomplete || hold.Incomplete
		merged.Attachments = distinct.By(slices.Concat(merged.Attachments, hold.Attachments), func(a manifest.Attachment) manifest.Attachment { return a })
	}
	return merged
}

// omittedByAll returns the children that none of a digest's holds keeps. Intersecting their Omitted
// lists would be wrong, because a hold that omits a nested index does not list that index's children.
func omittedByAll(holds []Hold, load func(omitted []digest.Digest) (*manifest.Graph, error)) ([]digest.Digest, error) {
	if slices.ContainsFunc(holds, omitsNothing) {
		return nil, nil
	}
	holds = distinct.By(holds, func(hold Hold) string { return fmt.Sprint(hold.Omitted) })
	if len(holds) == 1 {
		return holds[0].Omitted, nil
	}
	var omitted []digest.Digest
	var graphs []*manifest.Graph
	for _, hold := range holds {
		graph, err := load(hold.Omitted)
		if err != nil {
			return nil, err
		}
		omitted = append(omitted, hold.Omitted...)
		graphs = append(graphs, graph)
	}
	return slices.DeleteFunc(omitted, func(d digest.Digest) bool {
		return slices.ContainsFunc(graphs, func(graph *manifest.Graph) bool { return graph.Has(d) })
	}), nil
}
