package runner

import (
	"context"
	"log"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/selection"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/work"
)

func release(ctx context.Context, order work.Order, backend backend.Backend, logger *log.Logger) (work.Report, error) {
	return maintain(ctx, order, backend, logger, func(s *store.Store, _ *work.Report) error {
		if order.Everything {
			return s.ReleaseHolder(ctx, order.Holder)
		}
		for _, image := range order.Images {
			ref, err := imageref.Parse(image.Reference)
			if err != nil {
				continue // nothing can be held under it
			}
			holds, err := selection.Expired(ctx, s, order.Holder, ref)
			if err != nil {
				return err
			}
			if err := s.Release(ctx, holds...); err != nil {
				return err
			}
			logger.Printf("released %s (holds: %d)", ref, len(holds))
		}
		return nil
	})
}
