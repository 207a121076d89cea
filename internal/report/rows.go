package report

import (
	"cmp"
	"maps"
	"slices"

	"github.com/imagevault/imagevault/internal/coverage"
)

// firstRows is how many images the list shows at first. The rest are hidden, and so cost the browser no layout.
const firstRows = 100

// kind is a state of the list's filter.
type kind struct {
	Value, Label string
	Tone         tone
}

// kinds are in the order of the list.
var kinds = []kind{
	{string(coverage.Missing), "Not backed up", bad},
	{string(coverage.NotSelected), "No policy", warning},
	{string(coverage.BackedUp), "Backed up", good},
	{"Unused", "Not in use", neutral},
}

// row is an image in the list.
type row struct {
	coverage.Image
	Kind             kind
	Hidden           bool
	Origin, LastCopy string
	// Digests are those that are stored.
	Digests    []string
	Namespaces []string
}

func rowsOf(images []coverage.Image) (rows []row) {
	for _, each := range kinds {
		for _, image := range images {
			value := string(image.State)
			if len(image.Uses) == 0 {
				value = "Unused"
			}
			if value == each.Value {
				rows = append(rows, row{
					Image: image, Kind: each, Hidden: len(rows) >= firstRows,
					Origin: cmp.Or(image.Registry, noRegistry), LastCopy: lastCopy(image), Digests: storedDigests(image),
					Namespaces: slices.Sorted(maps.Keys(usesByNamespace(image))),
				})
			}
		}
	}
	return rows
}

func storedDigests(image coverage.Image) (digests []string) {
	for _, each := range image.Copies {
		if each.Stored && !slices.Contains(digests, each.Digest) {
			digests = append(digests, each.Digest)
		}
	}
	return digests
}

// knownDigests returns those that an image can be searched by.
func knownDigests(image coverage.Image) (digests []string) {
	for _, each := range image.Copies {
		digests = append(digests, each.Digest)
	}
	for _, use := range image.Uses {
		digests = append(digests, use.RunningDigest)
	}
	return slices.DeleteFunc(digests, func(d string) bool { return d == "" })
}

// lastCopy says how an image's registry has lost it, or returns "".
func lastCopy(image coverage.Image) (message string) {
	for _, stored := range image.Copies {
		message = cmp.Or(message, stored.LastCopy)
	}
	return message
}
