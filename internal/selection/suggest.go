package selection

import (
	"strings"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
)

// suggest returns the end of a "not found" message, which lists the stored references most similar to
// name.
func suggest(name string, holds []store.Hold) string {
	if len(holds) == 0 {
		return ", which holds no images"
	}
	var stored []string
	for _, hold := range holds {
		stored = append(stored, hold.Reference.String())
	}
	return "; the nearest are " + strings.Join(imageref.Nearest(name, stored), ", ")
}
