package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/selection"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/prune"
	"github.com/imagevault/imagevault/internal/store/snapshots"
)

type forgetFlags struct {
	storeFlags
	holder string
	dryRun bool
}

func newForgetCommand() *cobra.Command {
	var flags forgetFlags
	cmd := &cobra.Command{
		Use:   "forget [--holder NAME] REF...",
		Short: "Release images, so that a prune can free them",
		Long: `Release one holder's holds on the named images, and show what a prune would then free. A REF is a reference
or a glob. A tag names every digest that it has had, and TAG@DIGEST one of them. If a REF names no hold,
nothing is released.`,
		Example: `  imagevault forget nginx:1.25
  imagevault forget --dry-run --holder old-cluster 'ghcr.io/acme/*'`,
		RunE: flags.run,
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&flags.holder, "holder", store.CommandLine, "whose holds to release, as list shows it")
	cmd.Flags().BoolVar(&flags.dryRun, "dry-run", false, "show what would go, and change nothing")
	return cmd
}

func (f *forgetFlags) run(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return misuse(cmd, errors.New("nothing to forget: name an image, or give '*' for all"))
	}
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	s, err := f.openToDelete(ctx)
	if err != nil {
		return err
	}
	holds, err := selection.Forgotten(ctx, s, f.holder, args)
	if err != nil {
		return err
	}
	verb := "would release"
	if !f.dryRun {
		verb = "released"
		if err := s.Release(ctx, holds...); err != nil {
			return err
		}
		if err := snapshots.RemoveIfEmpty(ctx, s, f.holder); err != nil {
			return err
		}
	}
	for _, hold := range holds {
		fmt.Fprintln(out, verb, hold.Reference, hold.Digest)
	}
	garbage, err := prune.Plan(ctx, s, holds...)
	if err != nil {
		return fmt.Errorf("cannot tell what a prune would free: %w", err)
	}
	fmt.Fprintln(out, "imagevault prune would then free", describeGarbage(garbage))
	if garbage.Refusal() != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "that prune needs --force, since it would delete images that have lost their holds: see imagevault verify")
	}
	return nil
}
