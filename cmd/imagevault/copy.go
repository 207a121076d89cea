package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/selection"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/transfer"
)

// copyFlags has separate settings for each store, so that one provider's keys never go to another.
type copyFlags struct{ from, to storeFlags }

func newCopyCommand() *cobra.Command {
	flags := copyFlags{to: storeFlags{variablePrefix: "TO_"}}
	cmd := &cobra.Command{
		Use:   "copy --to STORE [REF...]",
		Short: "Bring another store up to date with this one",
		Long: `Copy what another store lacks of the named images, or of all, with their holds and signatures, and each
snapshot whose images the target then holds. A REF is a reference or a glob. The target is created if there
is none. A bucket there has settings of its own:
the --to-s3 flags, and keys in TO_AWS_ACCESS_KEY_ID and TO_AWS_SECRET_ACCESS_KEY. So has a container:
the --to-azure flags, and TO_AZURE_STORAGE_KEY or TO_AZURE_STORAGE_SAS_TOKEN.
--to-imagestore takes all of that from the cluster, in place of --to.`,
		Example: `  imagevault copy --store s3://images/prod --to /mnt/disk/images
  imagevault copy --to s3://second/prod --to-s3-endpoint https://s3.example.com 'ghcr.io/acme/*'
  imagevault copy --imagestore default --to s3://second/prod --to-s3-profile offsite`,
		RunE: flags.run,
	}
	flags.from.register(cmd)
	cmd.Flags().StringVar(&flags.to.location, "to", "", "the `STORE` to copy to: "+storeForms)
	flags.to.registerSettings(cmd, "to-", flags.from.cluster)
	return cmd
}

func (f *copyFlags) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	if err := f.checkTarget(); err != nil {
		return err
	}
	from, err := f.from.openAndWarn(cmd)
	if err != nil {
		return err
	}
	plan, err := planSnapshotCopy(ctx, from, len(args) == 0)
	if err != nil {
		return err
	}
	chosen, err := selection.Stored(ctx, from, args)
	if err != nil {
		return err
	}
	chosen.Refs = chosen.HeldReferences()
	if err := chosen.CheckForLost(cmd.Context(), from, args, cmd.ErrOrStderr()); err != nil {
		return err
	}
	images := newSelectedBatch(cmd, chosen)
	if len(images.refs) == 0 && (len(args) > 0 || len(plan.finished) == 0) {
		return cmp.Or(chosen.Damage, errors.New("nothing to copy"))
	}
	to, err := f.to.openOrCreate(ctx)
	switch {
	case err != nil && strings.HasPrefix(f.to.location, "s3:"):
		return fmt.Errorf("the target, which is set by --to-s3-* and TO_AWS_*: %w", err)
	case err != nil && strings.HasPrefix(f.to.location, "azure:"):
		return fmt.Errorf("the target, which is set by --to-azure-* and TO_AZURE_*: %w", err)
	case err != nil:
		return fmt.Errorf("the target: %w", err)
	}
	copier := &transfer.Copier{From: from, To: to}
	images.track(&copier.Traffic)
	limitMemory()
	err = images.run(ctx, "copying", func(ref imageref.Ref) (string, error) {
		copied, err := copier.Copy(ctx, ref)
		if copied.Overtaken {
			images.progress.Printf("%s: the target has a newer hold, so its tag stays at %s", ref, copied.Digest)
		}
		return fmt.Sprintf("%s %s", ref, copied.Digest), err
	})
	if err != nil && ctx.Err() != nil {
		return errors.Join(chosen.Damage, err)
	}
	return errors.Join(chosen.Damage, err, plan.run(ctx, copier, images.progress))
}

func (f *copyFlags) checkTarget() error {
	switch {
	case !f.to.named():
		return errors.New("--to needs a store: " + storeForms + "; or use --to-imagestore")
	case strings.HasPrefix(f.to.location, "s3://") && f.to.s3.Identity+f.to.s3.Profile == "" && f.to.variable("AWS_ACCESS_KEY_ID") == "":
		return errors.New("the target needs keys of its own: set TO_AWS_ACCESS_KEY_ID and TO_AWS_SECRET_ACCESS_KEY, or --to-s3-profile or --to-s3-identity")
	case strings.HasPrefix(f.to.location, "azure://") && f.to.azure.Identity+f.to.variable("AZURE_STORAGE_KEY")+f.to.variable("AZURE_STORAGE_SAS_TOKEN") == "":
		return errors.New("the target needs credentials of its own: set TO_AZURE_STORAGE_KEY or TO_AZURE_STORAGE_SAS_TOKEN, or --to-azure-identity")
	}
	return nil
}

// snapshotCopy is the snapshots that one run of copy will copy.
type snapshotCopy struct {
	finished   []snapshots.Snapshot
	unfinished int
	// damage names the snapshots whose records cannot be read.
	damage error
	// everything is true if the whole store is copied. Only then does a snapshot that is incomplete or
	// damaged fail the run.
	everything bool
}

// planSnapshotCopy lists the snapshots. Call it before listing the holds, so that every snapshot's holds
// are in that list.
func planSnapshotCopy(ctx context.Context, from *store.Store, everything bool) (plan snapshotCopy, err error) {
	plan.everything = everything
	if plan.finished, plan.damage = snapshots.List(ctx, from); plan.damage != nil && !store.Lacks(plan.damage) {
		return plan, plan.damage
	}
	plan.unfinished, err = snapshots.CountUnfinished(ctx, from)
	return plan, err
}

func (p snapshotCopy) run(ctx context.Context, copier *transfer.Copier, progress *log.Logger) (failures error) {
	leaveOut := func(err error) {
		if !p.everything && (errors.Is(err, transfer.ErrImagesNotCopied) || store.Lacks(err)) {
			progress.Print(err)
		} else {
			failures = errors.Join(failures, err)
		}
	}
	if p.unfinished > 0 {
		progress.Printf("left out %s", english.Plural(p.unfinished, "unfinished snapshot", ""))
	}
	if p.damage != nil {
		leaveOut(fmt.Errorf("left out the snapshots that cannot be read: %w", p.damage))
	}
	for _, snapshot := range p.finished {
		missingArchives, err := copier.CopySnapshot(ctx, snapshot)
		name := fmt.Sprintf("snapshot %s (%s)", snapshot.Name, snapshot.Holder)
		switch {
		case err != nil && ctx.Err() != nil:
			return errors.Join(failures, errors.New("interrupted with snapshots left: run the command again to continue"))
		case err != nil:
			leaveOut(fmt.Errorf("left out %s: %w", name, err))
		case missingArchives > 0:
			progress.Printf("the target has %s, without %s that the source lacks", name, english.Plural(missingArchives, "archive", ""))
		default:
			progress.Printf("the target has %s", name)
		}
	}
	return failures
}
