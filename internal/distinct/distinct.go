// Package distinct drops the duplicates of a slice without sorting it.
package distinct

// By returns the first item with each key, in their original order.
func By[T any, K comparable](items []T, key func(T) K) (kept []T) {
	seen := map[K]bool{}
	for _, item := range items {
		if k := key(item); !seen[k] {
			seen[k] = true
			kept = append(kept, item)
		}
	}
	return kept
}
