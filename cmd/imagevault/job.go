package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/task/all"
	"github.com/imagevault/imagevault/internal/work"
)

func newJobCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "job",
		Short:  "Carry out the manager's order inside a Job",
		Hidden: true,
		Args:   noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log.SetOutput(runner.Unmarked(log.New(cmd.ErrOrStderr(), "", 0))) // libraries may quote a registry there
			return runJob(cmd.Context(), filepath.Join(work.OrderDir, work.OrderFile), "/dev/termination-log", cmd.ErrOrStderr())
		},
	}
}

// runJob fails only if it could not answer. Faults of the store and of images are answers.
func runJob(ctx context.Context, orderPath, reportPath string, stderr io.Writer) error {
	order, err := os.ReadFile(orderPath)
	if err != nil {
		return fmt.Errorf("read the order: %w", err)
	}
	limitMemory()
	report, err := all.Run(ctx, order, log.New(stderr, "", 0)).Encode()
	if err != nil {
		return fmt.Errorf("encode the report: %w", err)
	}
	return os.WriteFile(reportPath, report, 0o600)
}
