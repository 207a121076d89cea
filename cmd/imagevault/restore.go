package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/opencontainers/go-digest"
	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/archive"
	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/selection"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/target"
	"github.com/imagevault/imagevault/internal/transfer"
)

type restoreFlags struct {
	storeFlags
	to, archive, platform string
	snapshot, namespace   string
	dryRun                bool
}

func newRestoreCommand() *cobra.Command {
	var flags restoreFlags
	cmd := &cobra.Command{
		Use:   "restore (--to REGISTRY[/PREFIX] | --archive FILE) [REF... | --snapshot NAME]",
		Short: "Push stored images to a registry, or write them to a tar",
		Long: `Push images to REGISTRY[/PREFIX]/<repository as stored>, or write them to one tar under their own
names. Digests do not change. A REF is a reference or a glob; with none, all images are restored.
The registry's login comes from Docker's config.`,
		Example: `  imagevault restore --to registry.example.com/restored nginx:1.27 'ghcr.io/acme/*'
  imagevault restore --store s3://images/prod --to http://registry.internal:5000
  imagevault restore --to registry.example.com --snapshot before-upgrade --namespace shop
  imagevault restore --archive - nginx:1.27 | ctr -n k8s.io images import -`,
		RunE: flags.run,
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&flags.to, "to", "", "the `REGISTRY[/PREFIX]` to push to; http:// before it allows plain HTTP")
	cmd.Flags().BoolVar(&flags.dryRun, "dry-run", false, "only list the repositories that --to would push to")
	cmd.Flags().StringVar(&flags.archive, "archive", "", "the tar `FILE` to write, or - for standard output")
	cmd.Flags().StringVar(&flags.platform, "load-platform", "linux/"+runtime.GOARCH, "the `OS/ARCH` of an index that the archive's manifest.json lists for docker load")
	cmd.Flags().Var((*nonEmpty)(&flags.snapshot), "snapshot", "restore what the snapshot with this `NAME` or holder has, with its tags as they were")
	cmd.Flags().StringVarP(&flags.namespace, "namespace", "n", "", "restore only what this `NAMESPACE` referred to in the snapshot")
	cmd.MarkFlagsMutuallyExclusive("to", "archive")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "archive")
	cmd.MarkFlagsMutuallyExclusive("to", "load-platform")
	return cmd
}

// restoreRun is one run of restore, after the images have been selected.
type restoreRun struct {
	*batch
	store    *store.Store
	disputes map[imageref.Ref]string
	pins     map[imageref.Ref]digest.Digest
}

func (f *restoreFlags) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	to, err := f.check(cmd.OutOrStdout(), args)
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
	r := restoreRun{newSelectedBatch(cmd, chosen), s, selection.Disputes(chosen.Holds), chosen.Pins}
	switch {
	case f.archive != "":
		err = r.writeArchive(cmd, f.archive, f.platform)
	case f.dryRun:
		err = r.listRepositories(to)
	default:
		err = r.push(ctx, to)
	}
	return errors.Join(chosen.Damage, err)
}

func (f *restoreFlags) check(stdout io.Writer, args []string) (destination, error) {
	switch {
	case f.snapshot != "" && len(args) > 0:
		return destination{}, errors.New("give either --snapshot or references, not both")
	case f.snapshot == "" && f.namespace != "":
		return destination{}, errors.New("--namespace needs --snapshot, since only a snapshot knows of namespaces")
	case f.archive == "" && f.to == "":
		return destination{}, errors.New("nowhere to restore to: --to needs a registry, or --archive a file")
	case f.archive == "":
		return parseDestination(f.to)
	case f.archive == "-" && isTerminal(stdout):
		return destination{}, errors.New("an archive is not for a terminal: name a file, or pipe it to a program")
	}
	return destination{}, manifest.CheckPlatform(f.platform)
}

func (f *restoreFlags) choose(cmd *cobra.Command, s *store.Store, args []string) (selection.Selection, error) {
	if f.snapshot != "" {
		return selection.Snapshot(cmd.Context(), s, f.snapshot, f.namespace, cmd.ErrOrStderr())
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

func (r restoreRun) push(ctx context.Context, to destination) error {
	restorer := &transfer.Restorer{Store: r.store, Target: target.NewClient(distribution.Options{PlainHTTP: to.plainHTTP, MaxWait: 5 * time.Minute})}
	r.track(&restorer.Traffic)
	return r.run(ctx, "restoring", func(ref imageref.Ref) (string, error) {
		name := imageref.Ref{Host: to.host, Path: path.Join(to.prefix, layout.Repository(ref)), Tag: ref.Tag, Digest: ref.Digest}
		credentials, _ := dockerCredentials(ctx, name)
		restored, err := restorer.Restore(ctx, r.source(ref), name, credentials)
		if err == nil {
			r.reportDispute(ref, restored.Digest)
		}
		return fmt.Sprintf("%s %s", restored.Name, restored.Digest), err
	})
}

// listRepositories prints the target repositories, for registries where they must be created before a
// push.
func (r restoreRun) listRepositories(to destination) error {
	var repositories []string
	for _, ref := range r.refs {
		repositories = append(repositories, to.host+"/"+path.Join(to.prefix, layout.Repository(ref)))
		r.reportDispute(ref, "the digest that was exported last")
	}
	slices.Sort(repositories)
	for _, repository := range slices.Compact(repositories) {
		r.results.Print(repository)
	}
	if r.invalid > 0 {
		return fmt.Errorf("%d of the names chose no image", r.invalid)
	}
	return nil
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
		found, err := r.store.Find(ctx, r.source(ref))
		if err != nil {
			return "", err
		}
		r.reportDispute(ref, found.Root.Digest)
		image := archive.Image{Ref: ref, Graph: found.Graph}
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
