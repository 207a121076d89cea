package transfer

import (
	"context"
	"slices"

	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
)

// Running is the digest that a node reported for a tag. The tag need never have pointed to it: it may be
// one platform of the tag's index, or a twin. A twin is another image with the same config, which a
// container runtime treats as the same image.
type Running struct {
	Digest digest.Digest
	// OtherName, if set, is another reference that the digest may belong to. It names the digest's repository.
	OtherName imageref.Ref
}

// at returns the reference under which the digest can be found.
func (r Running) at(tag imageref.Ref) imageref.Ref {
	if r.OtherName.Path != "" {
		return r.OtherName.At(r.Digest)
	}
	return tag.At(r.Digest)
}

// ExportRunning exports a tag as the image that a node runs. It prefers the tag's digest in the store or
// in the registry, if that is the running image, contains it or is its twin. It takes the node's own
// digest only if the tag has moved and the digest belongs to no other name. Otherwise the tag stays as
// this holder has it.
func (e *Exporter) ExportRunning(ctx context.Context, tag imageref.Ref, running Running, credentials []distribution.Credential) (Exported, error) {
	stored, err := readTag(ctx, e.Store.NewHoldIndex(), tag, e.Holder)
	if err != nil {
		return Exported{}, err
	}
	if stored.graph != nil && stored.graph.Has(running.Digest) {
		return e.ExportAs(ctx, tag, stored.graph.Root.Digest, credentials)
	}
	isRunning := func(child ocispec.Descriptor) bool { return child.Digest == running.Digest }
	current, tagErr := e.Source.Resolve(ctx, tag, credentials)
	switch {
	case tagErr == nil && (current.Root.Digest == running.Digest || slices.ContainsFunc(current.Root.Children, isRunning)):
		return e.copyOrFallBack(ctx, tag, current, credentials)
	case tagErr != nil && !distribution.Gone(tagErr):
		return Exported{}, tagErr
	case tagErr != nil && fault.ReasonOf(tagErr) != distribution.NotFound: // without the registry, a twin cannot be ruled out
		return e.adopt(ctx, tag, tag, tagErr)
	}
	chosen, err := e.chooseDigest(ctx, stored, current, running, credentials)
	if err != nil {
		return Exported{}, err
	}
	if current != nil && (chosen == "" || chosen == current.Root.Digest) {
		return e.copyOrFallBack(ctx, tag, current, credentials)
	}
	return e.ExportAs(ctx, tag, chosen, credentials)
}

// chooseDigest picks the tag's digest when the running one matches neither the store's nor the registry's.
// current is nil if the registry has no such tag. An empty result leaves the choice to the registry.
func (e *Exporter) chooseDigest(ctx context.Context, stored storedTag, current *source.Image, running Running, credentials []distribution.Credential) (digest.Digest, error) {
	ran, err := storedGraph(ctx, e.Store.Find, running.at(stored.ref))
	if ran == nil && err == nil {
		// The credentials are for the tag's repository, so look there even for an image of another one.
		ran, err = e.loadUpstream(ctx, stored.ref.At(running.Digest), credentials)
	}
	if err != nil || ran == nil {
		return stored.own(), err
	}
	if areTwins(stored.graph, ran) {
		return stored.graph.Root.Digest, nil
	}
	if current != nil {
		upstream, err := e.loadPresent(ctx, stored.ref, current)
		switch {
		case err != nil:
			return "", err
		case areTwins(upstream, ran):
			return current.Root.Digest, nil
		case ran.Root.Config != nil && current.Root.Config == nil && !stored.had(running.Digest):
			return stored.own(), nil // it may be one platform of an index that the tag has left
		}
	}
	return stored.runningOrOwn(ctx, running)
}

// loadUpstream returns nil if the registry does not have the image.
func (e *Exporter) loadUpstream(ctx context.Context, ref imageref.Ref, credentials []distribution.Credential) (*manifest.Graph, error) {
	image, err := e.Source.Resolve(ctx, ref, credentials)
	if fault.ReasonOf(err) == distribution.NotFound {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return e.loadPresent(ctx, ref, image)
}

// loadPresent loads the manifests of an image. It returns nil if too many are missing for the image to be exported.
func (e *Exporter) loadPresent(ctx context.Context, ref imageref.Ref, image *source.Image) (*manifest.Graph, error) {
	lacking := &gaps{image: image}
	graph, err := manifest.LoadPlatforms(ctx, image.Root, lacking.skipMissing(e.manifests(ref, image)), e.Platforms, func(digest.Digest) bool { return false })
	if err == nil {
		graph, err = lacking.remainder(ctx, graph, e.Platforms, store.Hold{})
	}
	if fault.ReasonOf(err) == distribution.NotFound {
		return nil, nil
	}
	return graph, err
}

// MeaningOf returns the digest that ExportRunning would choose, using only the store, for a running digest
// that is already stored. It is empty if the holder has nothing under the tag and the running digest
// cannot be used.
func MeaningOf(ctx context.Context, index *store.HoldIndex, tag imageref.Ref, running Running, holder string) (digest.Digest, error) {
	stored, err := readTag(ctx, index, tag, holder)
	if err != nil || stored.had(running.Digest) {
		return running.Digest, err
	}
	ran, err := storedGraph(ctx, index.Find, running.at(tag))
	switch {
	case err != nil:
		return "", err
	case areTwins(stored.graph, ran):
		return stored.graph.Root.Digest, nil
	case ran != nil && ran.Root.Config != nil && stored.graph != nil && stored.graph.Root.Config == nil:
		return stored.own(), nil // it may be one platform of an index that the tag has left
	}
	return stored.runningOrOwn(ctx, running)
}

// storedTag is what a store knows about a tag.
type storedTag struct {
	index  *store.HoldIndex
	ref    imageref.Ref
	holder string
	holds  []store.Hold
	// graph is the image that the tag points to, or nil.
	graph *manifest.Graph
}

func readTag(ctx context.Context, index *store.HoldIndex, tag imageref.Ref, holder string) (stored storedTag, err error) {
	stored = storedTag{index: index, ref: tag, holder: holder}
	if stored.holds, err = index.Store().HoldsOn(ctx, tag); err != nil {
		return storedTag{}, err
	}
	stored.graph, err = storedGraph(ctx, index.Find, tag)
	return stored, err
}

// own returns the digest of the holder's newest hold on the tag, or "".
func (t storedTag) own() digest.Digest { return NewestOf(t.holds, t.holder).Digest }

func (t storedTag) had(d digest.Digest) bool {
	return slices.ContainsFunc(t.holds, func(hold store.Hold) bool { return hold.Digest == d })
}

// runningOrOwn returns the running digest if the tag is known to have pointed to it, or if it belongs to
// no other name. Otherwise it returns the holder's own digest.
func (t storedTag) runningOrOwn(ctx context.Context, running Running) (digest.Digest, error) {
	if t.had(running.Digest) {
		return running.Digest, nil
	}
	ofOtherTag, err := t.index.IsTagged(ctx, t.ref.At(running.Digest))
	if err != nil {
		return "", err
	}
	if running.OtherName.Path != "" || ofOtherTag {
		return t.own(), nil
	}
	return running.Digest, nil
}

// NewestOf returns a holder's newest hold, or the zero Hold.
func NewestOf(holds []store.Hold, holder string) (newest store.Hold) {
	for _, hold := range holds {
		if hold.Holder == holder && hold.Time.After(newest.Time) {
			newest = hold
		}
	}
	return newest
}

// storedGraph returns an image's manifests, or nil if the store does not have all of the image.
func storedGraph(ctx context.Context, find func(context.Context, imageref.Ref) (store.Image, error), ref imageref.Ref) (*manifest.Graph, error) {
	image, err := find(ctx, ref)
	if store.Lacks(err) {
		return nil, nil
	}
	return image.Graph, err
}

// areTwins reports whether two images share a config, so that a node may report one for the other. Either
// may be nil.
func areTwins(a, b *manifest.Graph) bool {
	theirs := runnableConfigs(b)
	return slices.ContainsFunc(runnableConfigs(a), func(config digest.Digest) bool { return slices.Contains(theirs, config) })
}

// runnableConfigs returns the configs of a graph's images. It skips attestations and artifacts, since
// unrelated ones often share a config.
func runnableConfigs(graph *manifest.Graph) (configs []digest.Digest) {
	if graph == nil {
		return nil
	}
	runnable := map[digest.Digest]bool{graph.Root.Digest: true}
	for _, m := range slices.Backward(graph.Manifests()) { // parents first
		for _, child := range m.Children {
			runnable[child.Digest] = child.Platform == nil || child.Platform.OS != "unknown"
		}
		if runnable[m.Digest] && m.Config != nil && types.MediaType(m.Config.MediaType).IsConfig() {
			configs = append(configs, m.Config.Digest)
		}
	}
	return configs
}

func idsOf(graph *manifest.Graph) []digest.Digest {
	ids := runnableConfigs(graph)
	for _, m := range slices.Backward(graph.Manifests()) {
		ids = append(ids, m.Digest)
	}
	return ids
}

// IsDistinct reports whether an image needs an export of its own, when a node runs it under a tag but
// reports a digest in another repository. It does not if the stored tag contains it or is its twin, if
// this holder already has it under the reported name, or if neither the store nor the tag's repository has
// it.
func (e *Exporter) IsDistinct(ctx context.Context, tag, reported imageref.Ref, credentials []distribution.Credential) (bool, error) {
	stored, err := storedGraph(ctx, e.Store.Find, tag)
	if err != nil || stored != nil && stored.Has(reported.Digest) {
		return false, err
	}
	holds, err := e.Store.NewHoldIndex().HeldBy(ctx, reported, e.Holder)
	if err != nil {
		return false, err
	}
	ran, err := storedGraph(ctx, e.Store.Find, reported)
	if err != nil || ran != nil && len(holds) > 0 {
		return false, err
	}
	if ran == nil {
		// The credentials are for the tag's repository, so look for a copy of the image there.
		ran, err = e.loadUpstream(ctx, tag.At(reported.Digest), credentials)
	}
	return ran != nil && !areTwins(stored, ran), err
}
