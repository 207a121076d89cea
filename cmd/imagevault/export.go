package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/transfer"
)

type exportFlags struct {
	storeFlags
	files      []string
	plainHosts []string
	platforms  []string
	guess      bool
	dryRun     bool
}

func newExportCommand() *cobra.Command {
	var flags exportFlags
	cmd := &cobra.Command{
		Use:   "export [-f FILE] REF...",
		Short: "Copy images into the store",
		Long: `Copy images into the store, with their platforms and signatures, byte for byte. The store is created
if there is none. Registry credentials come from Docker's and Podman's configs, and S3 keys from
AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.`,
		Example: `  imagevault export nginx:1.27 registry.example.com/shop/api:v2
  imagevault export --store s3://images/prod -f images.txt
  helm template shop ./chart | imagevault export -f -
  imagevault export --dry-run --guess -f ./deploy`,
		RunE: flags.run,
	}
	flags.register(cmd)
	cmd.Flags().StringArrayVarP(&flags.files, "file", "f", nil,
		"a `FILE` of Kubernetes YAML or JSON, a kustomization, a Compose file or a list of references; a directory; or - for standard input; repeatable")
	cmd.Flags().BoolVar(&flags.guess, "guess", false, "also take strings that only look like images, as in arguments, variables and ConfigMaps")
	cmd.Flags().BoolVar(&flags.dryRun, "dry-run", false, "print the references, one a line, and contact nothing")
	registerPlainHTTP(cmd, &flags.plainHosts)
	cmd.Flags().StringSliceVar(&flags.platforms, "platform", nil, "keep only this `OS/ARCH`[/VARIANT] of an index; repeatable (default all)")
	return cmd
}

func (f *exportFlags) run(cmd *cobra.Command, args []string) error {
	for _, platform := range f.platforms {
		if err := manifest.CheckPlatform(platform); err != nil {
			return err
		}
	}
	ctx := cmd.Context()
	images, err := gatherImages(cmd, args, f.files, f.guess)
	if err != nil {
		return err
	}
	if len(images.refs) == 0 {
		return errors.New("nothing to export: name an image, or with -f a list or Kubernetes YAML that has one")
	}
	if f.dryRun {
		return printReferences(images)
	}
	// The round trips to the registry and to the store overlap.
	client := source.NewClient(distribution.Options{PlainHTTP: plainHTTP(f.plainHosts), MaxWait: maxRegistryWait})
	client.Connect(ctx, images.refs[0])
	s, err := f.openOrCreate(ctx)
	if err != nil {
		return err
	}
	defer s.PrepareWrite(ctx)()
	exporter := &transfer.Exporter{Source: client, Store: s, Holder: store.CommandLine, Platforms: f.platforms}
	limitMemory()
	images.each = transfer.EachExport[imageref.Ref]
	images.track(&exporter.Traffic)
	keychain := loadKeychain(images.progress)
	return images.run(ctx, "exporting", func(ref imageref.Ref) (string, error) {
		credentials, skipped := keychain.Lookup(ctx, ref)
		exported, err := exporter.Export(ctx, ref, credentials)
		if err != nil {
			return "", withSkippedCredentials(err, skipped)
		}
		if exported.SourceError != nil {
			images.progress.Printf("%s: kept the copy that the store already has, because %v", ref, withSkippedCredentials(exported.SourceError, skipped))
		}
		return images.describeExport(exported)
	})
}

// describeExport prints what a stored image lacks, and returns its result line.
func (b *batch) describeExport(exported transfer.Exported) (string, error) {
	for _, child := range exported.Missing {
		b.progress.Printf("%s: stored without %s: %v", exported.Reference, child, child.Cause)
	}
	return fmt.Sprintf("%s %s %s", exported.Reference, exported.Digest, formatSize(exported.Size)), exported.AttachmentError
}

func printReferences(images *batch) error {
	for _, ref := range images.refs {
		images.results.Print(ref)
	}
	if images.invalid > 0 {
		return fmt.Errorf("%d of %d images cannot be read", images.invalid, len(images.refs)+images.invalid)
	}
	return nil
}
