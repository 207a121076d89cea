package retention

import (
	"context"
	"errors"

	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/prune"
	"github.com/imagevault/imagevault/internal/work"
)

// errNotReleased keeps a prune from following a release that failed.
var errNotReleased = errors.New("the release failed")

// releaseAndMakeRoom is runRelease. In a store that is too full to record the release, it prunes too.
func releaseAndMakeRoom(ctx context.Context, session *runner.Session, order ReleaseOrder) (work.Report, error) {
	if !order.Full {
		return runRelease(ctx, session, order)
	}
	var released work.Report
	var releaseErr error
	report, err := runAllOrNothing(ctx, session, func(s *store.Store, _ *work.Report) error {
		garbage, err := prune.AfterRelease(ctx, s, session.Holder, func() error {
			if released, releaseErr = runRelease(ctx, session, order); releaseErr != nil || released.Failure != nil {
				return errNotReleased
			}
			return nil
		})
		if garbage != nil {
			session.Log.Printf("freed %d bytes, since the store had no room to record the release", garbage.Bytes)
		}
		return err
	})
	if releaseErr != nil || released.Failure != nil {
		return released, releaseErr
	}
	return report, err
}
