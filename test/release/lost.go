package release

import (
	"fmt"
	"maps"
	"slices"
)

// Lost compares two decoded JSON documents, and names what the later one has dropped or changed.
// An object may gain fields, but a list must keep its length and order.
func Lost(before, after any) []string { return lostAt("", before, after) }

func lostAt(path string, before, after any) (lost []string) {
	switch before := before.(type) {
	case map[string]any:
		if after, ok := after.(map[string]any); ok {
			for _, key := range slices.Sorted(maps.Keys(before)) {
				if _, kept := after[key]; !kept {
					lost = append(lost, path+"."+key+" is gone")
					continue
				}
				lost = append(lost, lostAt(path+"."+key, before[key], after[key])...)
			}
			return lost
		}
	case []any:
		if after, ok := after.([]any); ok && len(after) == len(before) {
			for i := range before {
				lost = append(lost, lostAt(fmt.Sprintf("%s[%d]", path, i), before[i], after[i])...)
			}
			return lost
		}
	default:
		if before == after {
			return nil
		}
	}
	return []string{fmt.Sprintf("%s changed from %v to %v", path, before, after)}
}
