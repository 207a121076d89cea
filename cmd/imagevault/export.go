package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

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
}

func newExportCommand() *cobra.Command {
	var flags exportFlags
	cmd := &cobra.Command{
		Use:   "export [-f FILE] REF...",
		Short: "Copy images into the store",
		Long: `Copy images into the store, with their platforms and signatures, byte for byte. The store is created
if there is none. Registry logins come from Docker's config, and S3 keys from AWS_ACCESS_KEY_ID and
AWS_SECRET_ACCESS_KEY.`,
		Example: `  imagevault export nginx:1.27 registry.example.com/shop/api:v2
  imagevault export --store s3://images/prod -f images.txt
  helm template shop ./chart | imagevault export -f -`,
		RunE: flags.run,
	}
	flags.register(cmd)
	cmd.Flags().StringArrayVarP(&flags.files, "file", "f", nil, "a `FILE` of Kubernetes YAML or JSON, or with one reference a line; - for standard input; repeatable")
	cmd.Flags().StringSliceVar(&flags.plainHosts, "plain-http", nil, "a registry `HOST`[:PORT] that may be used without TLS; repeatable")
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
	images, err := gatherImages(cmd, args, f.files)
	if err != nil {
		return err
	}
	if len(images.refs) == 0 {
		return errors.New("nothing to export: name an image, or with -f a list or Kubernetes YAML that has one")
	}
	s, err := f.openOrCreate(ctx)
	if err != nil {
		return err
	}
	client := source.NewClient(source.Options{PlainHTTP: plainHTTP(f.plainHosts), MaxWait: 5 * time.Minute})
	exporter := &transfer.Exporter{Source: client, Store: s, Holder: store.CommandLine, Platforms: f.platforms}
	limitMemory()
	exporter.Traffic.Watch, images.summary = images.watch, exporter.Traffic.String
	return images.run(ctx, "exporting", func(ref imageref.Ref) (string, error) {
		logins, err := dockerLogins(ctx, ref)
		if err != nil {
			images.progress.Printf("%s: going on without a login, as Docker's config cannot be used: %v", ref, err)
		}
		exported, err := exporter.Export(ctx, ref, logins)
		if err != nil {
			return "", err
		}
		if exported.SourceError != nil {
			images.progress.Printf("%s: kept the copy that the store already has, because %v", ref, exported.SourceError)
		}
		return fmt.Sprintf("%s %s %s", ref, exported.Digest, formatSize(exported.Size)), exported.AttachmentError
	})
}
