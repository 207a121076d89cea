package transfer

import (
	"context"
	"slices"

	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
)

// Running is what a node reported for a tag. It identifies content on that node, and need not be a
// digest that the tag ever had: it may be one platform of the tag's index, or a twin, which is another
// image that shares a config with it.
type Running struct {
	Digest digest.Digest
	// OtherName, if set, is another reference that the digest may belong to. It names the digest's repository.
	OtherName imageref.Ref
}

// at is where the digest is to be found.
func (r Running) at(tag imageref.Ref) imageref.Ref {
	if r.OtherName.Path != "" {
		return r.OtherName.At(r.Digest)
	}
	return tag.At(r.Digest)
}

// ExportRunning makes a tag mean the image that a node runs, as the store or the registry has it under
// that tag. The node's own digest is taken only if the tag has moved on and no other name may explain it.
// Otherwise the tag stays as this holder has it.
func (e *Exporter) ExportRunning(ctx context.Context, tag imageref.Ref, running Running, logins []source.Login) (Exported, error) {
	stored, err := readTag(ctx, e.Store, tag, e.Holder)
	if err != nil {
		return Exported{}, err
	}
	if stored.graph != nil && stored.graph.Has(running.Digest) {
		return e.ExportAs(ctx, tag, stored.graph.Root.Digest, logins)
	}
	isRunning := func(child ocispec.Descriptor) bool { return child.Digest == running.Digest }
	current, tagErr := e.Source.Resolve(ctx, tag, logins)
	switch {
	case tagErr == nil && (current.Root.Digest == running.Digest || slices.ContainsFunc(current.Root.Children, isRunning)):
		return e.copyOrFallBack(ctx, tag, current, logins)
	case tagErr != nil && !source.Gone(tagErr):
		return Exported{}, tagErr
	case tagErr != nil && fault.ReasonOf(tagErr) != source.NotFound: // with no answer, a twin cannot be ruled out
		return e.adopt(ctx, tag, tag, tagErr)
	}
	chosen, err := e.chooseDigest(ctx, stored, current, running, logins)
	if err != nil {
		return Exported{}, err
	}
	if current != nil && (chosen == "" || chosen == current.Root.Digest) {
		return e.copyOrFallBack(ctx, tag, current, logins)
	}
	return e.ExportAs(ctx, tag, chosen, logins)
}

// chooseDigest is for a running digest that is neither the stored tag's nor the registry's. Current is
// nil if the registry has no such tag. An empty result leaves the choice to the registry.
func (e *Exporter) chooseDigest(ctx context.Context, stored storedTag, current *source.Image, running Running, logins []source.Login) (digest.Digest, error) {
	ran, err := storedGraph(ctx, e.Store, running.at(stored.ref))
	if ran == nil && err == nil {
		// The logins are for the tag's repository, so an image of another is looked for there, as a copy.
		ran, err = e.loadUpstream(ctx, stored.ref.At(running.Digest), logins)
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
	return stored.takeOrStay(ctx, running)
}

// loadUpstream returns nil if the registry does not have the image.
func (e *Exporter) loadUpstream(ctx context.Context, ref imageref.Ref, logins []source.Login) (*manifest.Graph, error) {
	image, err := e.Source.Resolve(ctx, ref, logins)
	if fault.ReasonOf(err) == source.NotFound {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return e.loadPresent(ctx, ref, image)
}

// loadPresent loads the manifests of an image. If one is missing there is nothing to compare, and it returns nil.
func (e *Exporter) loadPresent(ctx context.Context, ref imageref.Ref, image *source.Image) (*manifest.Graph, error) {
	graph, err := manifest.LoadPlatforms(ctx, image.Root, e.manifests(ref, image.Repository), e.Platforms, func(digest.Digest) bool { return false })
	if fault.ReasonOf(err) == source.NotFound {
		return nil, nil
	}
	return graph, err
}

// MeaningOf is the choice of ExportRunning for a digest that is stored already, made from the store
// alone. It is empty if the store has nothing under the tag, and the node's digest cannot be taken.
func MeaningOf(ctx context.Context, s *store.Store, tag imageref.Ref, running Running, holder string) (digest.Digest, error) {
	stored, err := readTag(ctx, s, tag, holder)
	if err != nil || stored.had(running.Digest) {
		return running.Digest, err
	}
	ran, err := storedGraph(ctx, s, running.at(tag))
	switch {
	case err != nil:
		return "", err
	case areTwins(stored.graph, ran):
		return stored.graph.Root.Digest, nil
	case ran != nil && ran.Root.Config != nil && stored.graph != nil && stored.graph.Root.Config == nil:
		return stored.own(), nil // it may be one platform of an index that the tag has left
	}
	return stored.takeOrStay(ctx, running)
}

// storedTag is what a store knows about a tag.
type storedTag struct {
	store  *store.Store
	ref    imageref.Ref
	holder string
	holds  []store.Hold
	// graph is the image that the tag points to, or nil.
	graph *manifest.Graph
}

func readTag(ctx context.Context, s *store.Store, tag imageref.Ref, holder string) (stored storedTag, err error) {
	stored = storedTag{store: s, ref: tag, holder: holder}
	if stored.holds, err = s.HoldsOn(ctx, tag); err != nil {
		return storedTag{}, err
	}
	stored.graph, err = storedGraph(ctx, s, tag)
	return stored, err
}

// own is the digest of the holder's newest hold, or empty.
func (t storedTag) own() digest.Digest { return NewestOf(t.holds, t.holder).Digest }

func (t storedTag) had(d digest.Digest) bool {
	return slices.ContainsFunc(t.holds, func(hold store.Hold) bool { return hold.Digest == d })
}

// takeOrStay gives the running digest if the tag is known to have had it, or no other name can explain it.
func (t storedTag) takeOrStay(ctx context.Context, running Running) (digest.Digest, error) {
	if t.had(running.Digest) {
		return running.Digest, nil
	}
	neighbours, err := t.store.HoldsBeside(ctx, t.ref)
	if err != nil && !store.Lacks(err) {
		return "", err
	}
	ofOtherTag := func(hold store.Hold) bool { return hold.Digest == running.Digest && hold.Reference.Digest == "" }
	if running.OtherName.Path != "" || slices.ContainsFunc(neighbours, ofOtherTag) {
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

// storedGraph returns nil if the store does not have the image whole.
func storedGraph(ctx context.Context, s *store.Store, ref imageref.Ref) (*manifest.Graph, error) {
	image, err := s.Find(ctx, ref)
	if store.Lacks(err) {
		return nil, nil
	}
	return image.Graph, err
}

// areTwins reports whether a node might take the images for one. Either may be nil.
func areTwins(a, b *manifest.Graph) bool {
	theirs := runnableConfigs(b)
	return slices.ContainsFunc(runnableConfigs(a), func(config digest.Digest) bool { return slices.Contains(theirs, config) })
}

// runnableConfigs leaves out attestations and artifacts, whose configs are often alike.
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
