package replication

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/replica"
	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/work"
)

const sourceUnreadable fault.Reason = "SourceUnreadable"

const reasonIncomplete = "Incomplete"

// Order is what a pass is to do beside copying what is new.
type Order struct {
	Recheck   bool               `json:"recheck,omitempty"`
	Retention *replica.Retention `json:"retention,omitempty"`
}

// Result is what a pass reports.
type Result struct {
	replica.Result
	// Complete says that the replica has all that the source held when the Job began.
	Complete bool `json:"complete,omitempty"`
}

func run(ctx context.Context, session *runner.Session, order Order) (work.Report, error) {
	to, err := session.Open(ctx)
	if err != nil {
		return work.Report{}, err
	}
	from, err := session.OpenFrom(ctx)
	if err != nil {
		return reportOf(ctx, session, nil, err)
	}
	pass := replica.Pass{From: from, To: to, Log: session.Log, Recheck: order.Recheck, Retention: order.Retention}
	pass.Broken = func(ctx context.Context) error { return broken(ctx, session) }
	done, err := pass.Run(ctx)
	if err == nil {
		_, err = session.OpenFrom(ctx) // a source that was emptied meanwhile shows nothing to copy
	}
	session.Log.Printf("copied %d holds and snapshots (%s), failed to copy %d, and released %d", done.Copied, humanize.IBytes(uint64(done.Bytes)), done.Failed, done.Released)
	report, err := reportOf(ctx, session, &Result{Result: done, Complete: err == nil && done.Failed == 0}, err)
	if report.Failure == nil && done.Failed > 0 {
		report.Failure = &work.Fault{Reason: reasonIncomplete, Message: fmt.Sprintf("%s could not be copied, such as %v",
			english.Plural(done.Failed, "image or snapshot", "images or snapshots"), done.FirstFailure)}
	}
	return report, err
}

// broken returns an error if either of a Job's stores has stopped working.
func broken(ctx context.Context, session *runner.Session) error {
	if !session.StoreWorks(ctx) {
		return session.StoreFault()
	}
	if _, err := session.OpenFrom(ctx); err != nil {
		return sourceUnreadable.Errorf("%v", err)
	}
	return nil
}

// reportOf returns an error only if the Job's own store is to blame for err, since that stops all its Jobs.
func reportOf(ctx context.Context, session *runner.Session, result any, err error) (work.Report, error) {
	report := work.Report{StoreID: session.StoreID, Result: result}
	if err == nil || ctx.Err() != nil {
		return report, nil
	}
	session.Log.Print(err)
	if cause := broken(ctx, session); session.StoreFault() != nil {
		return report, session.StoreFault()
	} else if cause != nil {
		err = cause
	}
	report.Failure = runner.FaultOf(err)
	return report, nil
}
