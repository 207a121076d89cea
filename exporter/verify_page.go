package exporter

import (
	"cmp"
	"slices"
	"time"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/work"
)

// maxPageBytes keeps a hashing Job within its default deadline at 3 MiB/s.
const maxPageBytes = 10 << 30

// placed is an image with its place in the order of the round's current part.
type placed struct {
	*v1alpha1.ClusterImage
	place string
}

// nextPage is empty when the round's current part is over.
func (p *pass) nextPage(images []v1alpha1.ClusterImage) (page []placed) {
	round := p.store.Status.Verify.Current
	for i := range images {
		image := &images[i]
		if place := placeOf(image, round); place > round.Done && p.holds(image) {
			page = append(page, placed{image, place})
		}
	}
	slices.SortFunc(page, func(a, b placed) int { return cmp.Compare(a.place, b.place) })
	page = page[:min(len(page), work.MaxVerifyImages)]
	if round.Hashing {
		return withinBudget(page, p.hashBudget(), round.HashedBytes)
	}
	return page
}

func (p *pass) holds(image *v1alpha1.ClusterImage) bool { return imagestate.Exported(image, p.store) }

// placeOf is empty for an image that is not to be hashed in this round. One that never was counts from
// its creation, when its export hashed it, so that a stream of new images cannot starve the old.
func placeOf(image *v1alpha1.ClusterImage, round *v1alpha1.VerifyProgress) string {
	verifiedAt := image.Status.VerifiedAt
	switch {
	case !round.Hashing:
		return image.Name
	case verifiedAt != nil && !verifiedAt.Before(&round.StartedAt):
		return ""
	}
	return cmp.Or(verifiedAt, &image.CreationTimestamp).UTC().Format(time.RFC3339) + " " + image.Name
}

func (p *pass) hashBudget() int64 {
	if budget := p.store.Spec.Verify.MaxBytes; budget != nil {
		return int64(min(budget.AsApproximateFloat64(), 1<<62))
	}
	return 0
}

// withinBudget stops at the first image that does not fit. That one leads the next round, whose first
// image may have any size.
func withinBudget(images []placed, budget, spent int64) []placed {
	var size int64
	for i, image := range images {
		size += image.Status.Size
		leadsRound := i == 0 && spent == 0 && budget > 0
		if !leadsRound && size > budget-spent || i > 0 && size > maxPageBytes {
			return images[:i]
		}
	}
	return images
}
