package webhook

import (
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
)

func coverKey(store, name string) string { return store + " " + name }

// covers lists what a ClusterImage stands for: its own reference and, once exported, its digest.
func (m *memory) covers(object any) ([]string, error) {
	record := object.(*v1alpha1.ClusterImage)
	own := m.parse(record.Spec.Image)
	if own.err != nil {
		return nil, nil
	}
	keys := []string{coverKey(record.Spec.Store, own.name)}
	if record.Status.Phase == v1alpha1.PhaseExported {
		keys = append(keys, coverKey(record.Spec.Store, own.ref.At(digest.Digest(record.Status.Digest)).String()))
	}
	return keys, nil
}

// recordOf returns the ClusterImage that stands for an image in a store, or nil. It prefers an
// exported one, and then the image's own.
func (m *memory) recordOf(store string, wanted *image) (best *v1alpha1.ClusterImage) {
	candidates := indexed[v1alpha1.ClusterImage](m.images, indexCovers, coverKey(store, wanted.name))
	if wanted.ref.Digest != "" && wanted.ref.Tag != "" {
		byDigest := coverKey(store, wanted.ref.At(wanted.ref.Digest).String())
		candidates = append(candidates, indexed[v1alpha1.ClusterImage](m.images, indexCovers, byDigest)...)
	}
	if wanted.copyOf != "" {
		originals := indexed[v1alpha1.ClusterImage](m.images, indexCovers, coverKey(store, wanted.copyOf))
		candidates = append(candidates, slices.DeleteFunc(originals, func(original *v1alpha1.ClusterImage) bool { return !m.exported(original) })...)
	}
	rank := func(record *v1alpha1.ClusterImage) (rank int) {
		if m.exported(record) {
			rank += 2
		}
		if record.Spec.Image == wanted.name {
			rank++
		}
		return rank
	}
	for _, candidate := range candidates {
		if best == nil || rank(candidate) > rank(best) || rank(candidate) == rank(best) && candidate.Name < best.Name {
			best = candidate
		}
	}
	return best
}

// exported takes nil for an image that has no record.
func (m *memory) exported(record *v1alpha1.ClusterImage) bool {
	return record != nil && imagestate.Exported(record, lookup[v1alpha1.ImageStore](m.stores, record.Spec.Store))
}
