package prune

import (
	"context"
	"maps"
	"slices"

	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
	"github.com/imagevault/imagevault/internal/store/internal/scan"
)

// AfterRelease calls release, which releases holds of one holder in a full store. If there was no room for
// their release marks, it prunes at once, because any later prune would take the images for lost and might
// refuse. Otherwise it returns no Garbage.
func AfterRelease(ctx context.Context, s *store.Store, holder string, release func() error) (*Garbage, error) {
	before, err := scan.Holds(ctx, s.Backend(), layout.HoldsPrefix)
	if err != nil {
		return nil, err
	}
	if err := release(); err != nil {
		return nil, err
	}
	after, err := scan.Holds(ctx, s.Backend(), layout.HoldsPrefix)
	if err != nil {
		return nil, err
	}
	own := layout.HeldBy(holder)
	unwritten := map[string]bool{}
	for key, id := range before {
		if _, stays := after[key]; !stays && own(key) {
			unwritten[id.ManifestMark()], unwritten[id.ReferenceMark()] = true, true
		}
	}
	for _, id := range after {
		delete(unwritten, id.ManifestMark())
		delete(unwritten, id.ReferenceMark())
	}
	sizes, err := objects.Sizes(ctx, s.Backend(), slices.Collect(maps.Keys(unwritten)))
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(unwritten, func(mark string, _ bool) bool {
		size, found := sizes[mark]
		return found && size == 0
	})
	if len(unwritten) == 0 {
		return nil, nil
	}
	return run(ctx, s, (*Garbage).Refusal, slices.Collect(maps.Keys(unwritten)))
}
