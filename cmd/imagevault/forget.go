package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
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
	holds, err := f.choose(ctx, s, args)
	if err != nil {
		return err
	}
	verb := "would release"
	if !f.dryRun {
		verb = "released"
		if err := s.Release(ctx, holds...); err != nil {
			return err
		}
		if err := forgetSnapshot(ctx, s, f.holder); err != nil {
			return err
		}
	}
	for _, hold := range holds {
		fmt.Fprintln(out, verb, hold.Reference, hold.Digest)
	}
	garbage, err := s.Garbage(ctx, holds...)
	if err != nil {
		return fmt.Errorf("cannot tell what a prune would free: %w", err)
	}
	fmt.Fprintln(out, "imagevault prune would then free", describeGarbage(garbage))
	if garbage.Refusal() != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "that prune needs --force, since it would delete images that have lost their holds: see imagevault verify")
	}
	return nil
}

// choose fails unless every argument names a hold of the holder.
func (f *forgetFlags) choose(ctx context.Context, s *store.Store, args []string) (holds []store.Hold, err error) {
	var misses []error
	for _, arg := range args {
		chosen, err := selectStored(ctx, s, []string{arg})
		if err != nil {
			return nil, err
		}
		own, miss := f.ownHolds(arg, chosen)
		holds, misses = append(holds, own...), append(misses, miss)
	}
	if err := errors.Join(misses...); err != nil {
		return nil, fmt.Errorf("nothing was released: %w", err)
	}
	return firstOfEach(holds, holdName), nil
}

// ownHolds narrows what one argument chose to the holds that it releases.
func (f *forgetFlags) ownHolds(arg string, chosen selection) ([]store.Hold, error) {
	if len(chosen.misses) > 0 {
		return nil, errors.Join(chosen.misses[0], chosen.damage)
	} else if len(chosen.parents) > 0 {
		return nil, fmt.Errorf("%s is only a part of %s: forget that", arg, chosen.parents[0].Reference)
	}
	named := slices.Clone(chosen.holds)
	// To a reader, the digest in TAG@DIGEST is all that counts. Here it must not take other tags along.
	if ref, err := imageref.Parse(arg); err == nil && ref.Tag != "" {
		if named = slices.DeleteFunc(named, func(hold store.Hold) bool { return hold.Reference.Tag != ref.Tag }); len(named) == 0 {
			return nil, fmt.Errorf("%s is not held under that tag but as %s: forget that", arg, chosen.holds[0].Reference)
		}
	}
	another := named[0].Holder
	if named = slices.DeleteFunc(named, func(hold store.Hold) bool { return hold.Holder != f.holder }); len(named) == 0 {
		return nil, fmt.Errorf("%s is not held by %q but by %q: name the holder with --holder", arg, f.holder, another)
	}
	return named, nil
}

// forgetSnapshot removes the holder's snapshot, if it has one, once it holds nothing.
func forgetSnapshot(ctx context.Context, s *store.Store, holder string) error {
	holds, err := s.Holds(ctx)
	if err != nil && !store.Lacks(err) {
		return err
	}
	if slices.ContainsFunc(holds, func(hold store.Hold) bool { return hold.Holder == holder }) {
		return nil
	}
	return s.RemoveSnapshot(ctx, store.Snapshot{Holder: holder})
}
