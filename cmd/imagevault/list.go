package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/selection"
	"github.com/imagevault/imagevault/internal/store"
)

type listFlags struct {
	storeFlags
	output    string
	snapshots bool
	query     selection.SnapshotQuery
}

func newListCommand() *cobra.Command {
	var flags listFlags
	cmd := &cobra.Command{
		Use:   "list [--snapshots [--snapshot NAME | --at TIME] [--namespace NAMESPACE]] [-o json]",
		Short: "Show what the store holds",
		Example: `  imagevault list
  imagevault list --store s3://images/prod -o json
  imagevault list --snapshots --at 2026-12-22 --namespace shop`,
		Args: noArguments,
		RunE: flags.run,
	}
	flags.register(cmd)
	cmd.Flags().StringVarP(&flags.output, "output", "o", "table", "table or json")
	cmd.Flags().BoolVar(&flags.snapshots, "snapshots", false, "show the snapshots in place of the images")
	registerSnapshotFlags(cmd, &flags.query, "show")
	return cmd
}

func (f *listFlags) run(cmd *cobra.Command, _ []string) error {
	if err := cmp.Or(checkTableOrJSON(f.output), checkSnapshotFlags(f.query)); err != nil {
		return err
	}
	s, err := f.openAndWarn(cmd)
	if err != nil {
		return err
	}
	if f.query.Given() {
		return showSnapshot(cmd, s, f.query, f.output)
	}
	if f.snapshots {
		return listSnapshots(cmd.Context(), cmd.OutOrStdout(), s, f.output)
	}
	holds, err := s.Holds(cmd.Context())
	if err != nil && !store.Lacks(err) {
		return err
	}
	if f.output == "json" {
		return errors.Join(err, writeHoldsJSON(cmd.OutOrStdout(), holds))
	}
	return errors.Join(err, writeHolds(cmd.OutOrStdout(), holds))
}

func writeHolds(out io.Writer, holds []store.Hold) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "REFERENCE\tDIGEST\tSIZE\tPLATFORMS\tHOLDER\tEXPORTED\tKEPT FOR")
	for _, hold := range holds {
		fmt.Fprintf(table, "%s\t%.19s\t%s\t%s\t%s\t%s\t%s\n", hold.Reference, hold.Digest, formatSize(hold.Size),
			cmp.Or(strings.Join(hold.Platforms, ","), "-"), hold.Holder, hold.Time.Format(time.RFC3339), describeHolder(hold.Holder))
	}
	return table.Flush()
}

func writeHoldsJSON(out io.Writer, holds []store.Hold) error {
	type entry struct {
		store.Hold
		Repository string `json:"repository"`
	}
	entries := make([]entry, len(holds))
	for i, hold := range holds {
		entries[i] = entry{hold, layout.Repository(hold.Reference)}
	}
	return printJSON(out, entries)
}
