package selection

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/imagevault/imagevault/internal/store"
)

const maxSuggestions = 3

// suggest returns the end of a "not found" message, which lists the stored references most similar to
// name.
func suggest(name string, holds []store.Hold) string {
	type candidate struct {
		name     string
		distance [2]int
	}
	var candidates []candidate
	for _, hold := range holds {
		stored := hold.Reference.String()
		// A forgotten host or a digest is many edits, so the last part of the path counts first.
		candidates = append(candidates, candidate{stored, [2]int{
			levenshtein.ComputeDistance(shortName(name), shortName(stored)), levenshtein.ComputeDistance(name, stored),
		}})
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(slices.Compare(a.distance[:], b.distance[:]), cmp.Compare(a.name, b.name))
	})
	var nearest []string
	for _, c := range slices.Compact(candidates) {
		if len(nearest) < maxSuggestions {
			nearest = append(nearest, c.name)
		}
	}
	if len(nearest) == 0 {
		return ", which holds no images"
	}
	return "; the nearest are " + strings.Join(nearest, ", ")
}

// shortName is "nginx" for "docker.io/library/nginx:1.27".
func shortName(name string) string {
	name, _, _ = strings.Cut(path.Base(name), "@")
	name, _, _ = strings.Cut(name, ":")
	return name
}
