package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/selection"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/recovery"
	"github.com/imagevault/imagevault/internal/store/verify"
	"github.com/imagevault/imagevault/internal/transfer"
)

type verifyFlags struct{ storeFlags }

func newVerifyCommand() *cobra.Command {
	var flags verifyFlags
	cmd := &cobra.Command{
		Use:   "verify [REF...]",
		Short: "Read and hash stored images, and name the damaged ones",
		Long: `Read and hash the named images, or all, with their links, tags and signatures. A REF is a reference or a
glob. Each damaged image is printed with what is wrong, and the next export of it repairs it. So that
no loss goes unnoticed, images that have lost their holds are printed too. Without a REF, it also reads
each finished snapshot and checks its holds.`,
		Example: `  imagevault verify --store s3://images/prod
  imagevault verify nginx:1.27 'ghcr.io/acme/*'`,
		RunE: flags.run,
	}
	flags.register(cmd)
	return cmd
}

// verification is one run of verify.
type verification struct {
	*batch
	verifier                  *verify.Verifier
	sound, damaged, unchecked atomic.Int64
	lost                      []recovery.LostImage
}

func (f *verifyFlags) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	s, err := f.open(ctx)
	if err != nil {
		return err
	}
	chosen, err := selection.Stored(ctx, s, args)
	if err != nil {
		return err
	}
	v := &verification{batch: newSelectedBatch(cmd, chosen), verifier: verify.New(s, verify.Content)}
	images := groupByImage(slices.Concat(chosen.Holds, chosen.Parents))
	v.bars = showBars("verifying", len(images), v.progress, v.results)
	transfer.Each(ctx, images, func(_ int, holds []store.Hold) { v.verify(ctx, holds) })
	if v.bars != nil {
		v.bars.close()
	}
	v.lost, err = chosen.Lost(ctx, s, args)
	for _, image := range v.lost {
		v.results.Printf("%s has lost its hold", image)
	}
	if len(args) == 0 {
		err = errors.Join(err, v.verifySnapshots(ctx, s))
	}
	v.progress.Printf("%s sound, %s hashed", english.Plural(int(v.sound.Load()), "image", ""), formatSize(v.verifier.Hashed()))
	return errors.Join(s.IdentityError(), chosen.Damage, err, v.outcome(ctx, len(images)))
}

func (v *verification) verifySnapshots(ctx context.Context, s *store.Store) error {
	lost, err := recovery.LostSnapshotHolds(ctx, s)
	if store.Lacks(err) {
		err = fmt.Errorf("%w\nput such files back from a copy of the store, or give the snapshot up with imagevault forget --holder HOLDER '*'", err)
	} else if err != nil {
		err = fmt.Errorf("cannot check the snapshots: %w", err)
	}
	for _, l := range lost {
		v.results.Printf("%s has lost the hold of %s", l.Reference, l.SnapshotName())
	}
	if len(lost) == 0 {
		return err
	}
	return errors.Join(err, fmt.Errorf("snapshots lack %s with no record of a release: run imagevault recover, which needs no registry; %s",
		english.Plural(len(lost), "hold", ""), recovery.HarmlessSnapshotLossHint))
}

// groupByImage puts together the holds of one reference and digest, which may keep different parts of it.
func groupByImage(holds []store.Hold) (images [][]store.Hold) {
	position := map[string]int{}
	for _, hold := range holds {
		name := fmt.Sprintln(hold.Reference, hold.Digest)
		if _, seen := position[name]; !seen {
			position[name] = len(images)
			images = append(images, nil)
		}
		images[position[name]] = append(images[position[name]], hold)
	}
	return images
}

func (v *verification) verify(ctx context.Context, holds []store.Hold) {
	if v.bars != nil {
		defer v.bars.images.Increment()
	}
	image := holds[0]
	result := v.verifier.Verify(ctx, holds...)
	if result.Err != nil && ctx.Err() == nil {
		v.progress.Printf("cannot check all of %s: %v", image.Reference, result.Err)
		v.unchecked.Add(1)
	}
	if len(result.Damage) > 0 {
		v.results.Printf("%s %s damaged: %s", image.Reference, image.Digest, result.Summary())
		v.damaged.Add(1)
	} else if result.Err == nil {
		v.sound.Add(1)
	}
}

func (v *verification) outcome(ctx context.Context, total int) error {
	var failures []string
	if n := v.damaged.Load(); n > 0 {
		failures = append(failures, fmt.Sprintf("%d of %d images are damaged: export them again to repair them, as REF@DIGEST where a tag has moved", n, total))
	}
	if n := len(v.lost); n > 0 {
		failures = append(failures, fmt.Sprintf("found %s with no hold and no record of a release: run imagevault recover, which needs no registry, "+
			"to keep and restore such images, or imagevault prune to delete them; %s", english.Plural(n, "image", ""), recovery.HarmlessLossHint))
	}
	if err := v.verifier.MarkError(); err != nil {
		failures = append(failures, fmt.Sprintf("exports will not know what was found until verify runs with the right to write: %v", err))
	}
	if n := v.unchecked.Load(); n > 0 {
		failures = append(failures, fmt.Sprintf("%d of %d images could not be checked", n, total))
	}
	if v.invalid > 0 {
		failures = append(failures, fmt.Sprintf("%d of the names chose no image", v.invalid))
	}
	if ctx.Err() != nil {
		failures = append(failures, "interrupted")
	}
	if len(failures) == 0 {
		return nil
	}
	return errors.New(strings.Join(failures, "\n"))
}
