package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/opencontainers/go-digest"
	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/transfer"
)

type recoverFlags struct{ storeFlags }

func newRecoverCommand() *cobra.Command {
	var flags recoverFlags
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Write a store's lost or damaged holds and store.json again",
		Long: `Hold the images whose holds are lost or damaged, with the platforms and signatures that the store has, and
replace a missing or damaged store.json. It needs no registry, and moves no tag. A tag that has lost its own
link gets the newest digest in its history.`,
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
	}, Pointed: func(tag imageref.Ref, d digest.Digest) {
		fmt.Fprintf(cmd.OutOrStdout(), "pointed %s at %s, the newest in its history, since the tag's own link was lost\n", tag, d)
	}}.Run(cmd.Context())
	fmt.Fprintln(cmd.ErrOrStderr(), english.Plural(holds, "hold", ""), "recovered")
	return err
}

// unheldTags finds the chosen tags that point to a digest which is not held under them, so that they
// would fall back to another.
func unheldTags(ctx context.Context, s *store.Store, chosen selection) (map[imageref.Ref]digest.Digest, error) {
	type image struct {
		ref    imageref.Ref
		digest digest.Digest
	}
	held := map[image]bool{}
	for _, hold := range chosen.holds {
		held[image{hold.Reference, hold.Digest}] = true
	}
	tags := slices.DeleteFunc(slices.Clone(chosen.refs), func(ref imageref.Ref) bool { return ref.Digest != "" })
	current, failures := make([]digest.Digest, len(tags)), make([]error, len(tags))
	transfer.Each(ctx, tags, func(i int, tag imageref.Ref) { current[i], failures[i] = s.Tagged(ctx, tag) })
	unheld := map[imageref.Ref]digest.Digest{}
	for i, tag := range tags {
		if err := failures[i]; err != nil && !store.Lacks(err) {
			return nil, fmt.Errorf("cannot read the tag %s: %w", tag, err)
		} else if current[i] != "" && !held[image{tag, current[i]}] {
			unheld[tag] = current[i]
		}
	}
	return unheld, nil
}

// lostAmong lists the images that have lost their holds, and that the arguments name or the unheld tags
// point to. It spares the search if each argument is a reference that has a hold on what it points to.
func lostAmong(ctx context.Context, s *store.Store, args []string, chosen selection, unheld map[imageref.Ref]digest.Digest) ([]store.LostImage, error) {
	if len(args) > 0 && len(chosen.misses)+len(unheld) == 0 && !slices.ContainsFunc(args, isGlob) {
		return nil, nil
	}
	lost, err := store.LostImages(ctx, s)
	if err != nil {
		return nil, fmt.Errorf("cannot look for images that have lost their holds: %w", err)
	}
	return slices.DeleteFunc(lost, func(image store.LostImage) bool {
		return len(args) > 0 && unheld[image.Reference] != image.Digest &&
			!slices.ContainsFunc(args, func(arg string) bool { return namesLostImage(arg, image) })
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

// checkForLost names the images that a restore or a copy passes over because they have lost their holds.
// It refuses the tags that point to one, since they would silently get an earlier digest.
func (s *selection) checkForLost(cmd *cobra.Command, from *store.Store, args []string) error {
	const cure = "run imagevault recover, which needs no registry, and try again"
	unheld, err := unheldTags(cmd.Context(), from, *s)
	if err != nil {
		return err
	}
	s.refused = map[imageref.Ref]error{}
	lost, err := lostAmong(cmd.Context(), from, args, *s, unheld)
	if err != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), err)
		for tag, d := range unheld {
			s.refused[tag] = fmt.Errorf("the tag points to %s, which has no hold: %w", d, err)
		}
	}
	for _, image := range lost {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s has lost its hold and is left out: %s\n", image, cure)
		if unheld[image.Reference] == image.Digest {
			s.refused[image.Reference] = fmt.Errorf("the tag points to %s, which has lost its hold: %s", image.Digest, cure)
		}
	}
	return nil
}
