package imageref

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const maxSuggestions = 3

// Nearest returns the few known references that are most similar to name, the nearest first.
func Nearest(name string, known []string) (nearest []string) {
	type candidate struct {
		name     string
		distance [2]int
	}
	var candidates []candidate
	for _, other := range known {
		// A forgotten host or a digest is many edits, so the last part of the path counts first.
		candidates = append(candidates, candidate{other, [2]int{
			levenshtein.ComputeDistance(shortName(name), shortName(other)), levenshtein.ComputeDistance(name, other),
		}})
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(slices.Compare(a.distance[:], b.distance[:]), cmp.Compare(a.name, b.name))
	})
	for _, c := range slices.Compact(candidates) {
		if len(nearest) < maxSuggestions {
			nearest = append(nearest, c.name)
		}
	}
	return nearest
}

// shortName is "nginx" for "docker.io/library/nginx:1.27".
func shortName(name string) string {
	name, _, _ = strings.Cut(path.Base(name), "@")
	name, _, _ = strings.Cut(name, ":")
	return name
}
