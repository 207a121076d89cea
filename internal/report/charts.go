package report

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/imagevault/imagevault/internal/coverage"
)

// The names of the groups of images that have no namespace or no registry. No real one has a parenthesis.
const (
	noNamespace = "(cluster-wide)"
	noRegistry  = "(invalid)"
)

// group is the images in use in one namespace, from one registry, or in all.
type group struct {
	Name string
	coverage.Tally
	// LastCopies counts the stored images that their registry has lost.
	LastCopies int
	// Exposed has the workloads that need an image without a backup, as namespace/Kind/name.
	Exposed map[string]bool
	// sizes has the size of each stored digest.
	sizes map[string]int64
}

func newGroup(name string) *group {
	return &group{Name: name, Exposed: map[string]bool{}, sizes: map[string]int64{}}
}

// add counts an image once, in the worst state of these uses.
func (g *group) add(image coverage.Image, uses []coverage.Use) {
	state := coverage.BackedUp
	for _, use := range uses {
		state = state.Worse(use.State)
		if use.State != coverage.BackedUp {
			g.Exposed[path.Join(use.Namespace, use.Workload)] = true
		}
	}
	g.Images++
	switch state {
	case coverage.BackedUp:
		g.BackedUp++
	case coverage.NotSelected:
		g.NotSelected++
	case coverage.Missing:
		g.Missing++
	}
	if lastCopy(image) != "" {
		g.LastCopies++
	}
	for _, stored := range image.Copies {
		g.sizes[stored.Digest] = max(g.sizes[stored.Digest], stored.Size)
	}
}

// AtRisk counts the images without a backup.
func (g group) AtRisk() int { return g.Missing + g.NotSelected }

// ExposedSummary names the first few exposed workloads.
func (g group) ExposedSummary() string {
	names, rest := fold(slices.Sorted(maps.Keys(g.Exposed)), 2)
	if len(rest) > 0 {
		names = append(names, plural(len(rest), "other workload"))
	}
	return english.WordSeries(names, "and")
}

// groupsOf puts the groups with the most images at risk first.
func groupsOf(images []coverage.Image) (total group, registries, namespaces []*group) {
	total = *newGroup("")
	byRegistry, byNamespace := map[string]*group{}, map[string]*group{}
	in := func(groups map[string]*group, name string) *group {
		if groups[name] == nil {
			groups[name] = newGroup(name)
		}
		return groups[name]
	}
	for _, image := range images {
		if len(image.Uses) == 0 {
			continue
		}
		total.add(image, image.Uses)
		in(byRegistry, cmp.Or(image.Registry, noRegistry)).add(image, image.Uses)
		for namespace, uses := range usesByNamespace(image) {
			in(byNamespace, namespace).add(image, uses)
		}
	}
	worstFirst := func(a, b *group) int {
		return cmp.Or(cmp.Compare(b.AtRisk(), a.AtRisk()), cmp.Compare(b.Images, a.Images), cmp.Compare(a.Name, b.Name))
	}
	return total, slices.SortedFunc(maps.Values(byRegistry), worstFirst), slices.SortedFunc(maps.Values(byNamespace), worstFirst)
}

func usesByNamespace(image coverage.Image) map[string][]coverage.Use {
	uses := map[string][]coverage.Use{}
	for _, use := range image.Uses {
		namespace := cmp.Or(use.Namespace, noNamespace)
		uses[namespace] = append(uses[namespace], use)
	}
	return uses
}

// segment is a part of a bar. Its start and width are percentages.
type segment struct {
	State        coverage.State
	Start, Width float64
}

// Segments draws a count wider than its share where it would otherwise vanish, as one image in thousands would.
func (g group) Segments() (segments []segment) {
	const leastShare = 0.025
	var sum float64
	for _, each := range []struct {
		state coverage.State
		count int
	}{{coverage.BackedUp, g.BackedUp}, {coverage.NotSelected, g.NotSelected}, {coverage.Missing, g.Missing}} {
		if each.count > 0 {
			share := max(float64(each.count)/float64(g.Images), leastShare)
			segments = append(segments, segment{each.state, sum, share})
			sum += share
		}
	}
	for i := range segments {
		segments[i].Start *= 100 / sum
		segments[i].Width *= 100 / sum
	}
	return segments
}

// size is the bytes of the stored images that a namespace uses. Width is a percentage of the largest.
type size struct {
	Namespace string
	Bytes     int64
	Width     float64
}

func sizesOf(namespaces []*group) (sizes []size) {
	for _, namespace := range namespaces {
		each := size{Namespace: namespace.Name}
		for _, bytes := range namespace.sizes {
			each.Bytes += bytes
		}
		if each.Bytes > 0 {
			sizes = append(sizes, each)
		}
	}
	slices.SortFunc(sizes, func(a, b size) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Namespace, b.Namespace))
	})
	for i := range sizes {
		sizes[i].Width = max(100*float64(sizes[i].Bytes)/float64(sizes[0].Bytes), 0.5)
	}
	return sizes
}
