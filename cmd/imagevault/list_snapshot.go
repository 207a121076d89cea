package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/selection"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/snapshots"
)

func listSnapshots(ctx context.Context, out io.Writer, s *store.Store, output string) error {
	all, damage := snapshots.List(ctx, s)
	if damage != nil && !store.Lacks(damage) {
		return damage
	}
	if output == "json" {
		return errors.Join(damage, writeSnapshotsJSON(ctx, out, s, all))
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tTAKEN\tIMAGES\tMISSING\tHOLDER")
	for _, snapshot := range all {
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%s\n", snapshot.Name, snapshot.Time.Format(time.RFC3339), snapshot.Images, snapshot.Missing, snapshot.Holder)
	}
	return errors.Join(damage, table.Flush())
}

func writeSnapshotsJSON(ctx context.Context, out io.Writer, s *store.Store, all []snapshots.Snapshot) (failure error) {
	entries := make([]selection.SnapshotContents, len(all))
	for i, snapshot := range all {
		images, err := snapshots.Images(ctx, s, snapshot)
		entries[i] = selection.SnapshotContents{Snapshot: snapshot, Contents: images}
		failure = errors.Join(failure, err)
	}
	return errors.Join(failure, printJSON(out, entries))
}

// showSnapshot prints one snapshot. Its JSON is a list too, so that one filter serves for both.
func showSnapshot(cmd *cobra.Command, s *store.Store, query selection.SnapshotQuery, output string) error {
	snapshot, err := selection.ReadSnapshot(cmd.Context(), s, query, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	if output == "json" {
		return printJSON(cmd.OutOrStdout(), []selection.SnapshotContents{snapshot})
	}
	var rows [][]string
	for _, image := range snapshot.Contents {
		if image.OmittedWorkloads > 0 {
			cmd.PrintErrf("%d more workloads referred to %s than the snapshot had room to name\n", image.OmittedWorkloads, image.Reference)
		}
		rows = append(rows, usageRows(image.Usage, image.Reference.String(), fmt.Sprintf("%.19s", image.Digest))...)
	}
	for _, image := range snapshot.MissingImages {
		rows = append(rows, usageRows(image.Usage, image.Reference, "missing ("+image.Reason+")")...)
	}
	slices.SortFunc(rows, slices.Compare)
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAMESPACE\tWORKLOAD\tRUNNING\tIMAGE\tDIGEST")
	for _, row := range rows {
		for i, cell := range row {
			row[i] = escapeCell(cell)
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

// usageRows has a row for each workload, and one for each namespace whose workloads are not on record.
func usageRows(usage snapshots.Usage, image, digest string) (rows [][]string) {
	shown := map[string]bool{}
	for _, w := range usage.Workloads {
		running := "no"
		if w.Running {
			running = "yes"
		}
		rows = append(rows, []string{cmp.Or(w.Namespace, "-"), w.String(), running, image, digest})
		shown[w.Namespace] = true
	}
	for _, namespace := range usage.Namespaces {
		if !shown[namespace] {
			rows = append(rows, []string{namespace, "-", "-", image, digest})
		}
	}
	if len(rows) == 0 {
		rows = append(rows, []string{"-", "-", "-", image, digest})
	}
	return rows
}

// escapeCell quotes a text that has control characters. A pod's author chooses its owner's name and its images freely.
func escapeCell(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
