// Package all lists the Tasks, for the manager and for its Jobs.
package all

import (
	"context"
	"log"

	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/task/deletion"
	"github.com/imagevault/imagevault/internal/task/export"
	"github.com/imagevault/imagevault/internal/task/probe"
	"github.com/imagevault/imagevault/internal/task/replication"
	"github.com/imagevault/imagevault/internal/task/retention"
	"github.com/imagevault/imagevault/internal/task/snapshot"
	"github.com/imagevault/imagevault/internal/task/sourcecheck"
	"github.com/imagevault/imagevault/internal/task/verify"
	"github.com/imagevault/imagevault/internal/work"
)

// Tasks returns new Tasks in the order of their priority for a store's slots.
func Tasks() []task.Task {
	return []task.Task{
		&deletion.Task{},
		probe.Task{},
		&export.Task{},
		snapshot.Task{},
		replication.Repair{},
		replication.Task{},
		retention.Task{},
		sourcecheck.Task{},
		verify.Task{},
	}
}

// Run carries out an encoded order inside a Job.
func Run(ctx context.Context, encodedOrder []byte, logger *log.Logger) work.Report {
	kinds := map[string]runner.Func{}
	for _, each := range Tasks() {
		for _, kind := range each.Kinds() {
			kinds[kind.Name] = kind.Run
		}
	}
	return runner.Run(ctx, kinds, encodedOrder, logger)
}
