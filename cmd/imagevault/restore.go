package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log"
	"runtime"
	"strings"
	"sync"

	"github.com/dustin/go-humanize/english"
	"github.com/opencontainers/go-digest"
	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/archive"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/naming"
	"github.com/imagevault/imagevault/internal/selection"
	"github.com/imagevault/imagevault/internal/store"
)

const (
	textOutput      = "text"
	kustomizeOutput = "kustomize"
)

type restoreFlags struct {
	storeFlags
	names             nameFlags
	archive, platform string
	query             selection.SnapshotQuery
	output            string
	dryRun            bool
}

func newRestoreCommand() *cobra.Command {
	var flags restoreFlags
	cmd := &cobra.Command{
		Use:   "restore (--to REGISTRY[/PREFIX] | --original-names | --map FROM=TO | --archive FILE) [REF... | --snapshot NAME | --at TIME]",
		Short: "Push stored images to a registry, or write them to a tar",
		Long: `Push images to REGISTRY[/PREFIX]/<repository as stored>, back to where they came from, or to the
names that --map gives; or write them to one tar under their own names. Digests do not change. A REF
is a reference or a glob; with none, all images are restored. Credentials come from Docker's and Podman's
configs.`,
		Example: `  imagevault restore --to registry.example.com/restored nginx:1.27 'ghcr.io/acme/*'
  imagevault restore --store s3://images/prod --to http://registry.internal:5000
  imagevault restore --to registry.example.com --snapshot before-upgrade --namespace shop
  imagevault restore --to registry.example.com --at 2026-12-22T14:30
  imagevault restore --original-names 'registry.example.com/*'
  imagevault restore --map docker.io=new.example.com/hub --to new.example.com/other -o kustomize
  imagevault restore --to quay.io/acme --flatten --dry-run
  imagevault restore --archive - nginx:1.27 | ctr -n k8s.io images import -`,
		RunE: flags.run,
	}
	flags.register(cmd)
	flags.names.register(cmd)
	cmd.Flags().BoolVar(&flags.dryRun, "dry-run", false, "push nothing, and list the target repositories, or print the block of -o kustomize")
	cmd.Flags().StringVarP(&flags.output, "output", "o", textOutput, "text, or kustomize for the images block that points manifests at the restored images")
	cmd.Flags().StringVar(&flags.archive, "archive", "", "the tar `FILE` to write, or - for standard output")
	cmd.Flags().StringVar(&flags.platform, "load-platform", "linux/"+runtime.GOARCH, "the `OS/ARCH` that the archive's manifest.json lists for docker load")
	registerSnapshotFlags(cmd, &flags.query, "restore")
	for _, flag := range []string{"to", "original-names", "map", "flatten", "plain-http", "dry-run", "output"} {
		cmd.MarkFlagsMutuallyExclusive(flag, "archive")
	}
	for _, flag := range []string{"to", "original-names", "map"} {
		cmd.MarkFlagsMutuallyExclusive(flag, "load-platform")
	}
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{textOutput, kustomizeOutput}, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

// restoreRun is one run of restore, after the images have been selected.
type restoreRun struct {
	*batch
	store    *store.Store
	index    *store.HoldIndex
	disputes map[imageref.Ref]string
	pins     map[imageref.Ref]digest.Digest
}

func (f *restoreFlags) run(cmd *cobra.Command, args []string) error {
	rules, err := f.check(cmd.OutOrStdout(), args)
	if err != nil {
		return err
	}
	s, err := f.openAndWarn(cmd)
	if err != nil {
		return err
	}
	chosen, err := f.choose(cmd, s, args)
	if err != nil {
		return err
	} else if len(args) == 0 && len(chosen.Refs) == 0 {
		return cmp.Or(chosen.Damage, errors.New("nothing to restore: the store holds no images"))
	}
	r := restoreRun{newSelectedBatch(cmd, chosen), s, s.NewHoldIndex(), selection.Disputes(chosen.Holds), chosen.Pins}
	if f.archive != "" {
		err = r.writeArchive(cmd, f.archive, f.platform)
	} else {
		err = f.toRegistries(cmd.Context(), r, rules)
	}
	return errors.Join(chosen.Damage, err)
}

func (f *restoreFlags) check(stdout io.Writer, args []string) (naming.Rules, error) {
	if err := checkSnapshotFlags(f.query); err != nil {
		return naming.Rules{}, err
	}
	switch {
	case f.query.Name != "" && len(args) > 0:
		return naming.Rules{}, errors.New("give either --snapshot or references, not both")
	case f.query.Given() && len(args) > 0:
		return naming.Rules{}, errors.New("give either --at or references, not both")
	case f.output != textOutput && f.output != kustomizeOutput:
		return naming.Rules{}, fmt.Errorf("invalid output %q: want text or kustomize", f.output)
	case f.archive == "":
		return f.names.rules()
	case f.archive == "-" && isTerminal(stdout):
		return naming.Rules{}, errors.New("an archive is not for a terminal: name a file, or pipe it to a program")
	}
	return naming.Rules{}, manifest.CheckPlatform(f.platform)
}

func (f *restoreFlags) choose(cmd *cobra.Command, s *store.Store, args []string) (selection.Selection, error) {
	if f.query.Given() {
		return selection.Snapshot(cmd.Context(), s, f.query, cmd.ErrOrStderr())
	}
	chosen, err := selection.Stored(cmd.Context(), s, args)
	if err == nil {
		err = chosen.CheckForLost(cmd.Context(), s, args, cmd.ErrOrStderr())
	}
	return chosen, err
}

// source returns the stored reference to restore under ref. They differ if a snapshot pins the tag to a
// digest.
func (r restoreRun) source(ref imageref.Ref) imageref.Ref {
	if pin := r.pins[ref]; pin != "" {
		return ref.At(pin)
	}
	return ref
}

func (r restoreRun) reportDispute(ref imageref.Ref, winner any) {
	if dispute := r.disputes[ref]; dispute != "" {
		r.progress.Printf("holders disagree about %s: %s; the tag gets %s", ref, dispute, winner)
	}
}

// writeArchive writes the images to one tar. It skips those that are incomplete in the store, and then
// fails.
func (r restoreRun) writeArchive(cmd *cobra.Command, path, platform string) error {
	var (
		ctx     = cmd.Context()
		mutex   sync.Mutex
		images  []archive.Image
		results strings.Builder // these are true only once the archive is written
	)
	r.results = log.New(&results, "", 0)
	leftOut := r.run(ctx, "finding", func(ref imageref.Ref) (string, error) {
		found, err := r.index.Find(ctx, r.source(ref))
		if err != nil {
			return "", err
		}
		image, err := archive.NewImage(ctx, ref, found.Graph, r.store)
		if err != nil {
			return "", err
		}
		r.reportDispute(ref, found.Root.Digest)
		mutex.Lock()
		defer mutex.Unlock()
		images = append(images, image)
		return fmt.Sprintf("%s %s", image.Name(), found.Root.Digest), nil
	})
	if len(images) == 0 || ctx.Err() != nil {
		return errors.Join(leftOut, ctx.Err())
	}
	tar, err := archive.New(images, platform)
	if err != nil {
		return err
	}
	for _, name := range tar.Unlisted() {
		r.progress.Printf("%s is in the archive, but not in its manifest.json for docker load on %s: see --load-platform", name, platform)
	}
	r.progress.Printf("writing %s, %s", english.Plural(len(images), "image", ""), formatSize(tar.Size()))
	out := cmd.OutOrStdout()
	if path == "-" {
		out, err = cmd.ErrOrStderr(), tar.Write(ctx, out, r.store)
	} else {
		err = tar.WriteFile(ctx, path, r.store)
	}
	if err != nil {
		return fmt.Errorf("the archive was not written: %w", err)
	}
	fmt.Fprint(out, results.String())
	return leftOut
}
