package retention

import (
	"context"
	"fmt"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/selection"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/prune"
	"github.com/imagevault/imagevault/internal/waiting"
	"github.com/imagevault/imagevault/internal/work"
)

// ReleaseOrder names the images whose holds a release Job deletes for this cluster.
type ReleaseOrder struct {
	Images []Image `json:"images,omitempty"`
	// Everything stands for all of this cluster's holds.
	Everything bool `json:"everything,omitempty"`
	// Full says that the store may have no room to record the release.
	Full bool `json:"full,omitempty"`
}

// Image is a reference to release.
type Image struct {
	Reference string `json:"reference"`
}

// PruneResult is what a prune Job reports.
type PruneResult struct {
	FreedBytes int64 `json:"freedBytes,omitempty"`
}

func runRelease(ctx context.Context, session *runner.Session, order ReleaseOrder) (work.Report, error) {
	return runAllOrNothing(ctx, session, func(s *store.Store, _ *work.Report) error {
		if order.Everything {
			return s.ReleaseHolder(ctx, session.Holder)
		}
		return releaseImages(ctx, session, s, order.Images)
	})
}

// releaseImages releases all the holds together, since each release lists their repositories.
func releaseImages(ctx context.Context, session *runner.Session, s *store.Store, images []Image) error {
	index := s.NewHoldIndex()
	var expired []store.Hold
	var lines []string
	for _, image := range images {
		ref, err := imageref.Parse(image.Reference)
		if err != nil {
			continue // nothing can be held under it
		}
		holds, err := selection.Expired(ctx, index, session.Holder, ref)
		if err != nil {
			return err
		}
		expired = append(expired, holds...)
		lines = append(lines, fmt.Sprintf("released %s (holds: %d)", ref, len(holds)))
	}
	if err := s.Release(ctx, expired...); err != nil {
		return err
	}
	for _, line := range lines {
		session.Log.Print(line)
	}
	return nil
}

func runPrune(ctx context.Context, session *runner.Session) (work.Report, error) {
	return runAllOrNothing(ctx, session, func(s *store.Store, report *work.Report) error {
		garbage, err := prune.Run(waiting.WithObserver(ctx, waiting.Log(session.Log)), s)
		if garbage != nil {
			report.Result = PruneResult{FreedBytes: garbage.Bytes}
			session.Log.Printf("freed %d bytes (blobs: %d, abandoned uploads: %d)", garbage.Bytes, garbage.Blobs, len(garbage.Uploads))
			for _, image := range garbage.Lost {
				session.Log.Printf("deleted %s, which had no hold and no record of a release", image)
			}
		}
		return err
	})
}

// runAllOrNothing runs work that succeeds or fails as a whole, and tells its own failure from the store's.
func runAllOrNothing(ctx context.Context, session *runner.Session, do func(*store.Store, *work.Report) error) (work.Report, error) {
	s, err := session.Open(ctx)
	if err != nil && ctx.Err() == nil {
		return work.Report{}, err
	}
	report := work.Report{StoreID: session.StoreID}
	if err == nil {
		err = do(s, &report)
	}
	if err == nil {
		return report, nil
	}
	// An interruption is a failure too, since an empty report would say that all was done.
	// These Jobs need no room, so the lack of it does not explain their error.
	if ctx.Err() == nil && !session.StoreWorks(ctx) && ctx.Err() == nil && fault.ReasonOf(session.StoreFault()) != backend.Full {
		return report, session.StoreFault()
	}
	session.Log.Print(err)
	report.Failure = runner.FaultOf(err)
	return report, nil
}
