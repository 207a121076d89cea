package manifest

import (
	"context"
	"errors"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
)

// A graph is held in memory, so it has limits, all far above real images.
const (
	MaxDepth      = 8
	MaxManifests  = 1024
	MaxGraphBytes = 16 << 20
)

const parallelFetches = 8

// Graph is a manifest with all the manifests and blobs that it refers to, directly or not, each listed once.
type Graph struct {
	Root  *Manifest
	Blobs []ocispec.Descriptor
	// Omitted are the children that were left out, in order of digest.
	Omitted []digest.Digest
	// Missing are those of Omitted that were wanted, but for which the Fetch returned an error of AsMissing.
	Missing []MissingChild

	manifests []*Manifest
}

// Alone returns a graph of just one manifest. It is for a list of referrers, whose children are separate
// attachments with graphs of their own.
func Alone(list *Manifest) *Graph { return &Graph{Root: list, manifests: []*Manifest{list}} }

// Fetch gets a manifest by its digest. It is called concurrently.
type Fetch func(context.Context, digest.Digest) (*Manifest, error)

// Load fetches every manifest below root.
func Load(ctx context.Context, root *Manifest, fetch Fetch) (*Graph, error) {
	return LoadPart(ctx, root, fetch, func(*Manifest, ocispec.Descriptor) bool { return false })
}

// Omit says whether to leave out a child of an index. A child that is listed twice is kept unless both entries are
// omitted.
type Omit func(index *Manifest, child ocispec.Descriptor) bool

// LoadPart fetches the manifests below root that are not omitted.
func LoadPart(ctx context.Context, root *Manifest, fetch Fetch, omit Omit) (*Graph, error) {
	all, missing, err := fetchAll(ctx, root, fetch, omit)
	if err != nil {
		return nil, err
	}
	graph := &Graph{Root: root, Missing: missing}
	graph.addPostOrder(root, all, map[digest.Digest]bool{})
	slices.Sort(graph.Omitted)
	graph.Omitted = slices.Compact(graph.Omitted)
	if err := graph.collectBlobs(); err != nil {
		return nil, err
	}
	return graph, nil
}

// Has reports whether a manifest is part of the graph.
func (g *Graph) Has(d digest.Digest) bool { return g.find(d) != nil }

func (g *Graph) find(d digest.Digest) *Manifest {
	if i := slices.IndexFunc(g.manifests, func(m *Manifest) bool { return m.Digest == d }); i >= 0 {
		return g.manifests[i]
	}
	return nil
}

// Manifests lists children before their parents.
func (g *Graph) Manifests() []*Manifest { return slices.Clone(g.manifests) }

func fetchAll(ctx context.Context, root *Manifest, fetch Fetch, omit Omit) (_ map[digest.Digest]*Manifest, missing []MissingChild, _ error) {
	all := map[digest.Digest]*Manifest{root.Digest: root}
	named := map[digest.Digest]bool{root.Digest: true}
	bytes := int64(len(root.Body))
	parents := []*Manifest{root}
	for depth := 0; len(parents) > 0; depth++ {
		var wanted []ocispec.Descriptor
		for _, parent := range parents {
			for _, child := range parent.Children {
				if named[child.Digest] = true; len(named) > MaxManifests {
					return nil, nil, TooLarge.Errorf("the index is over the limit of %d manifests", MaxManifests)
				}
				if _, seen := all[child.Digest]; !seen && !omit(parent, child) {
					all[child.Digest] = nil
					wanted = append(wanted, child)
					bytes += child.Size
				}
			}
		}
		if depth > MaxDepth {
			return nil, nil, TooLarge.Errorf("the index is over the limit of %d levels of children", MaxDepth)
		}
		if bytes > MaxGraphBytes {
			return nil, nil, TooLarge.Errorf("the index is over the limit of %d MiB of manifests", MaxGraphBytes>>20)
		}
		level, lacking, err := fetchLevel(ctx, wanted, fetch)
		if err != nil {
			return nil, nil, err
		}
		for _, m := range level {
			all[m.Digest] = m
		}
		parents = level
		missing = append(missing, lacking...)
	}
	return all, missing, nil
}

func fetchLevel(ctx context.Context, wanted []ocispec.Descriptor, fetch Fetch) ([]*Manifest, []MissingChild, error) {
	level := make([]*Manifest, len(wanted))
	missing := make([]MissingChild, len(wanted))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFetches)
	for i, child := range wanted {
		group.Go(func() (err error) {
			if level[i], err = fetch(ctx, child.Digest); err == nil && int64(len(level[i].Body)) != child.Size {
				return Invalid.Errorf("manifest %s has %d bytes, but its index says %d", child.Digest, len(level[i].Body), child.Size)
			}
			if lacking, ok := errors.AsType[missingError](err); ok {
				missing[i] = MissingChild{child, lacking.error}
				return nil
			}
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(level, func(m *Manifest) bool { return m == nil }),
		slices.DeleteFunc(missing, func(child MissingChild) bool { return child.Cause == nil }), err
}

// addPostOrder adds m to the graph after its children, and records the children that were omitted.
func (g *Graph) addPostOrder(m *Manifest, all map[digest.Digest]*Manifest, added map[digest.Digest]bool) {
	added[m.Digest] = true
	for _, child := range m.Children {
		if kept := all[child.Digest]; kept == nil {
			g.Omitted = append(g.Omitted, child.Digest)
		} else if !added[child.Digest] {
			g.addPostOrder(kept, all, added)
		}
	}
	g.manifests = append(g.manifests, m)
}

func (g *Graph) collectBlobs() error {
	sizes := map[digest.Digest]int64{}
	for _, m := range g.manifests {
		for _, blob := range m.Blobs {
			if size, seen := sizes[blob.Digest]; !seen {
				sizes[blob.Digest] = blob.Size
				g.Blobs = append(g.Blobs, blob)
			} else if size != blob.Size {
				return Invalid.Errorf("blob %s is listed with both %d and %d bytes", blob.Digest, size, blob.Size)
			}
		}
	}
	return nil
}
