package store

import (
	"context"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
)

// cover finds the holds that vouch for a reference, as one. A damaged hold vouches for nothing.
func (s *Store) cover(ctx context.Context, ref imageref.Ref) (Hold, error) {
	holds, err := s.holdsOfImage(ctx, ref)
	switch {
	case err != nil:
		return Hold{}, err
	case len(holds) == 0 && ref.Digest != "":
		return s.reaching(ctx, ref)
	case len(holds) == 0:
		return Hold{}, ErrNotFound
	}
	hold := unite(holds)
	hold.Omitted, err = omittedByAll(holds, func(omitted []digest.Digest) (*manifest.Graph, error) { return s.graph(ctx, ref, hold.Digest, omitted) })
	return hold, err
}

// holdsOfImage are those of the digest that the reference means. For a tag, it looks under other
// names only if they may keep more platforms.
func (s *Store) holdsOfImage(ctx context.Context, ref imageref.Ref) ([]Hold, error) {
	if ref.Digest != "" {
		return s.holdsOfDigest(ctx, ref, ref.Digest)
	}
	holds, err := s.HoldsOn(ctx, ref)
	if err != nil || len(holds) == 0 {
		return nil, err
	}
	if holds = ofDigest(holds, holds[0].Digest); slices.ContainsFunc(holds, omitsNothing) {
		return holds, nil
	}
	others, err := s.holdsOfDigest(ctx, ref, holds[0].Digest)
	return append(holds, others...), err
}

// reaching finds the holds of an image that has the digest as a child or an attachment.
func (s *Store) reaching(ctx context.Context, ref imageref.Ref) (Hold, error) {
	if _, err := s.Manifest(ctx, ref, ref.Digest); err != nil {
		return Hold{}, err // spares the search
	}
	holds, err := s.HoldsBeside(ctx, ref)
	if err != nil && !Lacks(err) {
		return Hold{}, err
	}
	slices.SortFunc(holds, newestFirst)
	for _, hold := range holds {
		// Damage elsewhere in the hold does not hide what can still be reached.
		contents, err := s.Reach(ctx, hold)
		if err != nil && !Lacks(err) {
			return Hold{}, err
		}
		if slices.ContainsFunc(contents.Manifests, func(m *manifest.Manifest) bool { return m.Digest == ref.Digest }) {
			united := unite(ofDigest(holds, hold.Digest))
			united.Omitted = hold.Omitted
			return united, nil
		}
	}
	return Hold{}, ErrNotFound
}

func ofDigest(holds []Hold, d digest.Digest) []Hold {
	return slices.DeleteFunc(slices.Clone(holds), func(hold Hold) bool { return hold.Digest != d })
}

func omitsNothing(hold Hold) bool { return len(hold.Omitted) == 0 }

// unite gives the first hold the attachments of all.
func unite(holds []Hold) Hold {
	united := holds[0]
	for _, hold := range holds {
		united.Attachments = distinct(slices.Concat(united.Attachments, hold.Attachments), func(a manifest.Attachment) manifest.Attachment { return a })
	}
	return united
}

// omittedByAll is what none of a digest's holds keeps. Their lists cannot just be intersected, since
// one that omits a nested index does not name that index's children.
func omittedByAll(holds []Hold, load func(omitted []digest.Digest) (*manifest.Graph, error)) ([]digest.Digest, error) {
	if slices.ContainsFunc(holds, omitsNothing) {
		return nil, nil
	}
	holds = distinct(holds, func(hold Hold) string { return fmt.Sprint(hold.Omitted) })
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
		omitted, graphs = append(omitted, hold.Omitted...), append(graphs, graph)
	}
	return slices.DeleteFunc(omitted, func(d digest.Digest) bool {
		return slices.ContainsFunc(graphs, func(graph *manifest.Graph) bool { return graph.Has(d) })
	}), nil
}
