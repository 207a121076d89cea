package manifest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// MissingChild is a child of an index that was wanted, but that its source lacks in whole or in part.
type MissingChild struct {
	ocispec.Descriptor
	Cause error
}

// Attestation reports whether the child only describes an image, as BuildKit's attestations do.
func (c MissingChild) Attestation() bool { return isAttestation(c.Descriptor) }

// String names the child by its platform, or else by its digest.
func (c MissingChild) String() string {
	switch platform := PlatformName(c.Platform); {
	case c.Attestation():
		return "attestation " + c.Digest.String()
	case platform != "":
		return platform
	}
	return "manifest " + c.Digest.String()
}

type missingError struct{ error }

// AsMissing marks the error of a Fetch, so that the graph is loaded without that child and lists it as Missing.
func AsMissing(cause error) error { return missingError{cause} }

var errNotStored = errors.New("it is not stored")

// Without returns the graph without the children that need a blob for which lacks returns an error.
func (g *Graph) Without(ctx context.Context, lacks func(blob digest.Digest) error) (*Graph, error) {
	fetch := func(ctx context.Context, d digest.Digest) (*Manifest, error) {
		m, err := g.fetch(ctx, d)
		if err != nil {
			return nil, err
		}
		for _, blob := range m.Blobs {
			if cause := lacks(blob.Digest); cause != nil {
				return nil, AsMissing(cause)
			}
		}
		return m, nil
	}
	for _, blob := range g.Root.Blobs {
		if cause := lacks(blob.Digest); cause != nil {
			return nil, cause
		}
	}
	return LoadPart(ctx, g.Root, fetch, func(_ *Manifest, child ocispec.Descriptor) bool {
		return !g.Has(child.Digest) && g.causeOfMissing(child.Digest) == nil
	})
}

// For narrows g to the platforms, as LoadPlatforms would. The wanted children that g does not have are Missing.
func (g *Graph) For(ctx context.Context, platforms []string) (*Graph, error) {
	return LoadPlatforms(ctx, g.Root, g.fetch, platforms, func(digest.Digest) bool { return false })
}

// fetch is a Fetch from the graph itself.
func (g *Graph) fetch(_ context.Context, d digest.Digest) (*Manifest, error) {
	if m := g.find(d); m != nil {
		return m, nil
	}
	if cause := g.causeOfMissing(d); cause != nil {
		return nil, AsMissing(cause)
	}
	return nil, AsMissing(errNotStored)
}

func (g *Graph) causeOfMissing(d digest.Digest) error {
	if i := slices.IndexFunc(g.Missing, func(child MissingChild) bool { return child.Digest == d }); i >= 0 {
		return g.Missing[i].Cause
	}
	return nil
}

// CheckMissing returns an error if the missing children leave nothing to run, or are needed for one of the platforms.
// It wraps the Cause of such a child.
func (g *Graph) CheckMissing(platforms []string) error {
	if len(g.Missing) == 0 {
		return nil
	}
	var kept []string
	runnable := false
	for _, index := range g.manifests {
		for _, child := range index.Children {
			if m := g.find(child.Digest); m != nil && m.Config != nil && !isAttestation(child) {
				kept = appendPlatform(kept, child.Platform)
				runnable = runnable || hasPlatform(child) || types.MediaType(m.Config.MediaType).IsConfig()
			}
		}
	}
	for _, name := range platforms {
		for _, child := range g.Missing {
			if Needs(name, PlatformName(child.Platform), kept) {
				return fmt.Errorf("platform %s was asked for, but is missing: %w", name, child.Cause)
			}
		}
	}
	if !runnable {
		first := g.Missing[max(slices.IndexFunc(g.Missing, func(child MissingChild) bool { return !child.Attestation() }), 0)]
		return fmt.Errorf("nothing in the index can run, as %s is missing: %w", first, first.Cause)
	}
	return nil
}

// CheckKeeps returns an error if a child is missing that an earlier graph of the same root had, given what that one
// omitted.
func (g *Graph) CheckKeeps(omitted []digest.Digest) error {
	// Follow the children from the root, since those of an omitted index are not listed as omitted.
	had := map[digest.Digest]bool{g.Root.Digest: true}
	for _, m := range slices.Backward(g.manifests) {
		for _, child := range m.Children {
			had[child.Digest] = had[child.Digest] || had[m.Digest] && !slices.Contains(omitted, child.Digest)
		}
	}
	for _, child := range g.Missing {
		if had[child.Digest] {
			return fmt.Errorf("the stored copy of %s is damaged, and cannot be repaired: %w", child, child.Cause)
		}
	}
	return nil
}

// Needs reports whether a missing platform is required for the wanted platform called name. It is if it is that very
// platform, or if name selects it and none of the kept ones.
func Needs(name, missing string, kept []string) bool {
	selected := func(platform string) bool { return runsOn(parsePlatform(platform), name) }
	return missing == name || selected(missing) && !slices.ContainsFunc(kept, selected)
}

func isAttestation(child ocispec.Descriptor) bool {
	return child.Annotations[attestedAnnotation] != "" || child.Platform != nil && child.Platform.OS == "unknown"
}
