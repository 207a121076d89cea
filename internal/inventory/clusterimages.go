package inventory

import (
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"
	"k8s.io/client-go/tools/cache"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
)

const (
	// indexCovers indexes ClusterImages by their store and each reference that they cover.
	indexCovers = "inventory.covers"
	// indexPending indexes the ClusterImages that were never exported, by the namespace that first used them.
	indexPending = "inventory.pending"
)

func coverKey(store, name string) string { return store + " " + name }

func (inv *Inventory) clusterImageIndexers() cache.Indexers {
	return cache.Indexers{
		indexCovers: func(object any) ([]string, error) {
			clusterImage := object.(*v1alpha1.ClusterImage)
			keys := inv.namesCoveredBy(clusterImage)
			for i, name := range keys {
				keys[i] = coverKey(clusterImage.Spec.Store, name)
			}
			return keys, nil
		},
		indexPending: func(object any) ([]string, error) {
			clusterImage := object.(*v1alpha1.ClusterImage)
			if namespace := clusterImage.Labels[v1alpha1.LabelFirstSeenIn]; namespace != "" && clusterImage.Status.Digest == "" {
				return []string{namespace}, nil
			}
			return nil, nil
		},
	}
}

// namesCoveredBy returns a ClusterImage's own reference and, once it is exported, the reference to its digest.
func (p Parser) namesCoveredBy(clusterImage *v1alpha1.ClusterImage) []string {
	own := p.Parse(clusterImage.Spec.Image)
	if own.Err != nil {
		return nil
	}
	if clusterImage.Status.Phase != v1alpha1.PhaseExported {
		return []string{own.Name}
	}
	return []string{own.Name, own.Ref.At(digest.Digest(clusterImage.Status.Digest)).String()}
}

// ClusterImages returns every ClusterImage, in no particular order.
func (inv *Inventory) ClusterImages() []*v1alpha1.ClusterImage {
	return typed[v1alpha1.ClusterImage](inv.clusterImages.List())
}

// ClusterImageFor returns the ClusterImage that covers an image in a store, or nil. If several do, it
// prefers an exported one, and then the image's own.
func (inv *Inventory) ClusterImageFor(store string, image *Image) (best *v1alpha1.ClusterImage) {
	covering := func(name string) []*v1alpha1.ClusterImage {
		return byIndex[v1alpha1.ClusterImage](inv.clusterImages, indexCovers, coverKey(store, name))
	}
	candidates := covering(image.Name)
	if image.Ref.Digest != "" && image.Ref.Tag != "" {
		candidates = append(candidates, covering(image.Ref.At(image.Ref.Digest).String())...)
	}
	if image.CopyOf != "" {
		notExported := func(original *v1alpha1.ClusterImage) bool { return !inv.Exported(original) }
		candidates = append(candidates, slices.DeleteFunc(covering(image.CopyOf), notExported)...)
	}
	rank := func(candidate *v1alpha1.ClusterImage) (rank int) {
		if inv.Exported(candidate) {
			rank += 2
		}
		if candidate.Spec.Image == image.Name {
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

// Exported reports whether a ClusterImage is exported to its store as that is now. It is false for nil.
func (inv *Inventory) Exported(clusterImage *v1alpha1.ClusterImage) bool {
	return clusterImage != nil && imagestate.Exported(clusterImage, inv.Store(clusterImage.Spec.Store))
}

// ClusterImage returns the ClusterImage of that name, or nil.
func (inv *Inventory) ClusterImage(name string) *v1alpha1.ClusterImage {
	return get[v1alpha1.ClusterImage](inv.clusterImages, name)
}

// PendingIn returns the ClusterImages that count against a namespace's limit.
func (inv *Inventory) PendingIn(namespace string) []*v1alpha1.ClusterImage {
	return byIndex[v1alpha1.ClusterImage](inv.clusterImages, indexPending, namespace)
}

// AtLimit reports whether a namespace has reached MaxPendingImages, after which only images that a node
// has started are recorded for it. The cache lags, so a burst can pass the limit by a few.
func (inv *Inventory) AtLimit(namespace string) bool {
	if inv.MaxPendingImages <= 0 {
		return false
	}
	pending, _ := inv.clusterImages.IndexKeys(indexPending, namespace) // it fails only for an index that does not exist
	return len(pending) >= inv.MaxPendingImages
}

// LimitMessage tells a user that the namespace has reached MaxPendingImages.
func (i Installation) LimitMessage(namespace string) string {
	return fmt.Sprintf("namespace %s is at its limit of %d images that wait for an export or have failed", namespace, i.MaxPendingImages)
}
