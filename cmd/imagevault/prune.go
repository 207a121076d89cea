package main

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/prune"
)

type pruneFlags struct {
	storeFlags
	dryRun, force bool
}

func newPruneCommand() *cobra.Command {
	var flags pruneFlags
	cmd := &cobra.Command{
		Use:   "prune [--dry-run] [--force]",
		Short: "Delete what nothing holds",
		Long: `Delete the images that nothing holds, the layers that only they use, and abandoned uploads. A prune waits
for running exports, and new ones wait a few seconds for it. It can be interrupted and run again. It refuses
if most of the store has lost its holds without being released, or if a snapshot would lose an image
that it did not release.`,
		Example: `  imagevault prune --dry-run
  imagevault prune --store s3://images/prod`,
		Args: noArguments,
		RunE: flags.run,
	}
	flags.register(cmd)
	cmd.Flags().BoolVar(&flags.dryRun, "dry-run", false, "show what would go, and change nothing")
	cmd.Flags().BoolVar(&flags.force, "force", false, "go on even if most of the store, or an image of a snapshot, has lost its holds")
	return cmd
}

func (f *pruneFlags) run(cmd *cobra.Command, _ []string) error {
	s, err := f.openToDelete(cmd.Context())
	if err != nil {
		return err
	}
	if f.dryRun {
		garbage, err := prune.Plan(cmd.Context(), s)
		if err != nil {
			return err
		}
		if err := garbage.Refusal(); err != nil && !f.force {
			return err
		}
		writeGarbage(cmd, garbage, "would delete", "would move", "would free")
		return garbage.UploadsError
	}
	garbage, err := f.prune(cmd.Context(), s)
	if garbage != nil {
		writeGarbage(cmd, garbage, "deleted", "moved", "freed")
	}
	return err
}

func (f *pruneFlags) prune(ctx context.Context, s *store.Store) (*prune.Garbage, error) {
	if f.force {
		return prune.Force(ctx, s)
	}
	return prune.Run(ctx, s)
}

func writeGarbage(cmd *cobra.Command, garbage *prune.Garbage, deleted, moved, freed string) {
	for _, image := range garbage.Lost {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s %s, which had no hold and no record of a release\n", deleted, image)
	}
	for _, l := range garbage.Listed {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s all or part of %s, which %s lists\n", deleted, l.Reference, l.SnapshotName())
	}
	out := cmd.OutOrStdout()
	for _, tag := range garbage.Moved {
		fmt.Fprintf(out, "%s tag %s:%s to %s\n", moved, layout.Repository(tag), tag.Tag, tag.Digest)
	}
	for _, tag := range garbage.Tags {
		fmt.Fprintln(out, deleted, "tag", tag)
	}
	for _, manifest := range garbage.Manifests {
		fmt.Fprintln(out, deleted, "manifest", manifest)
	}
	fmt.Fprintln(out, freed, describeGarbage(garbage))
}

func describeGarbage(garbage *prune.Garbage) string {
	return fmt.Sprintf("%s in %s and %s", formatSize(garbage.Bytes),
		english.Plural(garbage.Blobs, "blob", ""), english.Plural(len(garbage.Uploads), "abandoned upload", ""))
}
