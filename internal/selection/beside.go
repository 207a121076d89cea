package selection

import (
	"context"

	"github.com/imagevault/imagevault/internal/distinct"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
)

// Beside returns every reference that has a readable hold in the repositories of refs.
func Beside(ctx context.Context, s *store.Store, refs []imageref.Ref) ([]imageref.Ref, error) {
	var held []imageref.Ref
	for _, ref := range distinct.By(refs, imageref.Ref.Repository) {
		holds, err := s.HoldsBeside(ctx, ref)
		if err != nil && !store.Lacks(err) {
			return nil, err
		}
		for _, hold := range holds {
			held = append(held, hold.Reference)
		}
	}
	return Distinct(held), nil
}
