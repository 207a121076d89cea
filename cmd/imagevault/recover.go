package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
)

type recoverFlags struct{ storeFlags }

func newRecoverCommand() *cobra.Command {
	var flags recoverFlags
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Write a store's lost or damaged holds and store.json again",
		Long: `Hold the images whose holds are lost or damaged, with the platforms and signatures that the store has, and
replace a missing or damaged store.json. It needs no registry, and moves no tag.`,
		Example: `  imagevault verify
  imagevault recover`,
		Args: noArguments,
		RunE: flags.run,
	}
	flags.register(cmd)
	return cmd
}

func (f *recoverFlags) run(cmd *cobra.Command, _ []string) error {
	backend, err := f.backend()
	if err != nil {
		return err
	}
	s, replaced, err := store.RecoverIdentity(cmd.Context(), backend)
	if err != nil {
		return err
	}
	if replaced {
		fmt.Fprintln(cmd.OutOrStdout(), "wrote a new store.json")
	}
	holds := 0
	err = store.Recovery{Store: s, Recovered: func(hold store.Hold) {
		holds++
		fmt.Fprintln(cmd.OutOrStdout(), "recovered", hold.Reference, hold.Digest, "for", hold.Holder)
	}}.Run(cmd.Context())
	fmt.Fprintln(cmd.ErrOrStderr(), english.Plural(holds, "hold", ""), "recovered")
	return err
}

// lostAmong lists the images that the arguments name and that have lost their holds. It spares the
// search if each argument is a reference that has a hold.
func lostAmong(cmd *cobra.Command, s *store.Store, args []string, chosen selection) ([]store.LostImage, error) {
	if len(args) > 0 && len(chosen.misses) == 0 && !slices.ContainsFunc(args, isGlob) {
		return nil, nil
	}
	lost, err := store.LostImages(cmd.Context(), s)
	if err != nil {
		return nil, fmt.Errorf("cannot look for images that have lost their holds: %w", err)
	}
	return slices.DeleteFunc(lost, func(image store.LostImage) bool {
		return len(args) > 0 && !slices.ContainsFunc(args, func(arg string) bool { return namesLostImage(arg, image) })
	}), nil
}

func isGlob(arg string) bool { return strings.ContainsAny(arg, "*?") }

func namesLostImage(arg string, image store.LostImage) bool {
	if isGlob(arg) {
		glob, err := imageref.ParseGlob(arg)
		return err == nil && glob.Match(image.Reference)
	}
	ref, err := imageref.Parse(arg)
	return err == nil && (ref == image.Reference || ref.At(ref.Digest) == image.Reference.At(image.Digest))
}

// warnOfLost names the images that a restore or a copy passes over because they have lost their holds.
func warnOfLost(cmd *cobra.Command, s *store.Store, args []string, chosen selection) {
	lost, err := lostAmong(cmd, s, args, chosen)
	if err != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), err)
	}
	for _, image := range lost {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s has lost its hold and is left out: run imagevault recover, which needs no registry, and try again\n", image)
	}
}
