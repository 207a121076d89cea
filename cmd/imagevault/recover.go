package main

import (
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/opencontainers/go-digest"
	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/recovery"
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
	backend, err := f.backend(cmd.Context())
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
	err = recovery.Recover(cmd.Context(), s, recovery.Progress{
		Recovered: func(hold store.Hold) {
			holds++
			fmt.Fprintln(cmd.OutOrStdout(), "recovered", hold.Reference, hold.Digest, "for", hold.Holder)
		},
		Pointed: func(tag imageref.Ref, d digest.Digest) {
			fmt.Fprintf(cmd.OutOrStdout(), "pointed %s at %s, the newest in its history, since the tag's own link was lost\n", tag, d)
		},
	})
	fmt.Fprintln(cmd.ErrOrStderr(), english.Plural(holds, "hold", ""), "recovered")
	return err
}
