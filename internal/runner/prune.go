package runner

import (
	"context"
	"log"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/store"
	storeprune "github.com/imagevault/imagevault/internal/store/prune"
	"github.com/imagevault/imagevault/internal/work"
)

func prune(ctx context.Context, order work.Order, backend backend.Backend, logger *log.Logger) (work.Report, error) {
	return maintain(ctx, order, backend, logger, func(s *store.Store, report *work.Report) error {
		garbage, err := storeprune.Run(ctx, s)
		if garbage != nil {
			report.FreedBytes = garbage.Bytes
			logger.Printf("freed %d bytes (blobs: %d, abandoned uploads: %d)", garbage.Bytes, garbage.Blobs, len(garbage.Uploads))
			for _, image := range garbage.Lost {
				logger.Printf("deleted %s, which had no hold and no record of a release", image)
			}
		}
		return err
	})
}
