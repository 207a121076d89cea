package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/source/local"
	"github.com/imagevault/imagevault/internal/source/stored"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/transfer"
)

type importFlags struct {
	storeFlags
	as         string
	plainHosts []string
}

func newImportCommand() *cobra.Command {
	var flags importFlags
	cmd := &cobra.Command{
		Use:   "import SOURCE [--as REF]",
		Short: "Store images from an archive, or an image that has moved under its old name",
		Long: `Store images that their registry no longer has. SOURCE is a tar from docker save, podman save or
ctr images export, - for such a tar on standard input, or a directory with an OCI layout. With --as, it may also
be an image in another repository. A cluster that lacks the image finds it in the store by itself.`,
		Example: `  imagevault import api.tar
  docker save api:dev | imagevault import - --as registry.example.com/shop/api:v2
  imagevault import bitnamilegacy/redis:7.2 --as bitnami/redis:7.2`,
		Args: cobra.ExactArgs(1),
		RunE: flags.run,
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&flags.as, "as", "", "the `REF` to store the image under (default its name in the archive)")
	registerPlainHTTP(cmd, &flags.plainHosts)
	return cmd
}

func (f *importFlags) run(cmd *cobra.Command, args []string) (err error) {
	var as imageref.Ref
	if cmd.Flags().Changed("as") {
		if as, err = imageref.Parse(f.as); err != nil {
			return fmt.Errorf("cannot use --as: %w", err)
		}
	}
	var archive *local.Archive
	if args[0] == "-" {
		archive, err = local.ReadArchive(cmd.Context(), cmd.InOrStdin())
	} else if archive, err = local.OpenArchive(cmd.Context(), args[0]); errors.Is(err, fs.ErrNotExist) && namesImage(args[0]) {
		return f.importMoved(cmd, args[0], as)
	}
	if err != nil {
		return fmt.Errorf("cannot import %q: %w", args[0], err)
	}
	defer archive.Close()
	return f.importArchive(cmd, archive, as)
}

// namesImage keeps a mistyped path from being asked of a registry.
func namesImage(argument string) bool {
	_, err := os.Stat(argument)
	return err != nil && strings.Contains(argument, ":")
}

func (f *importFlags) importArchive(cmd *cobra.Command, archive *local.Archive, as imageref.Ref) error {
	images := newBatch(cmd)
	digests, err := nameImages(images, archive.Images, as)
	if err != nil {
		return err
	}
	return f.importAll(cmd.Context(), images, func(_ *store.Store, ref imageref.Ref) (source.Content, error) {
		if archive.MadeManifest(digests[ref]) {
			images.progress.Printf("%s: this format does not keep an image's manifest, so its digest is not the one that a registry had", ref)
		}
		return archive.Resolve(cmd.Context(), ref.At(digests[ref]))
	})
}

// nameImages fills the batch with the references to store an archive's images under, and returns their digests.
func nameImages(images *batch, listed []local.Image, as imageref.Ref) (map[imageref.Ref]digest.Digest, error) {
	if len(listed) == 0 {
		return nil, errors.New("the archive has no image")
	}
	if as != (imageref.Ref{}) {
		if slices.ContainsFunc(listed, func(image local.Image) bool { return image.Digest != listed[0].Digest }) {
			return nil, errors.New("--as names one image, but the archive has several: save that one alone")
		}
		listed = []local.Image{{Name: as.String(), Digest: listed[0].Digest}}
	}
	digests := map[imageref.Ref]digest.Digest{}
	for _, image := range listed {
		ref, err := imageref.Parse(image.Name)
		switch earlier, seen := digests[ref]; {
		case image.Name == "" || image.Name == image.Digest.String():
			if !slices.ContainsFunc(listed, func(other local.Image) bool { return other.Digest == image.Digest && other.Name != image.Name }) {
				images.reject(fmt.Errorf("the archive has no name for %s: give one with --as", image.Digest))
			}
		case err != nil:
			images.reject(err)
		case !seen:
			digests[ref] = image.Digest
			images.refs = append(images.refs, ref)
		case earlier != image.Digest:
			return nil, fmt.Errorf("the archive has two images named %s", ref)
		}
	}
	return digests, nil
}

// importMoved reads an image from its new registry or, if that has lost it too, from the store.
func (f *importFlags) importMoved(cmd *cobra.Command, image string, as imageref.Ref) error {
	from, err := imageref.Parse(image)
	if err != nil {
		return fmt.Errorf("there is no such file, and %w", err)
	} else if as == (imageref.Ref{}) {
		return fmt.Errorf("there is no file %q: for an image, give --as with the name to store it under, or use export", image)
	}
	ctx, images := cmd.Context(), newBatch(cmd)
	images.refs = []imageref.Ref{as}
	credentials, skipped := loadKeychain(images.progress).Lookup(ctx, from)
	client := source.NewClient(distribution.Options{PlainHTTP: plainHTTP(f.plainHosts), MaxWait: maxRegistryWait})
	return f.importAll(ctx, images, func(s *store.Store, _ imageref.Ref) (source.Content, error) {
		content, err := source.Registry{Client: client, Credentials: credentials}.Resolve(ctx, from)
		if distribution.Gone(err) {
			if kept, storeErr := (stored.Source{Store: s}).Resolve(ctx, from); storeErr == nil {
				images.progress.Printf("%s: took the copy that the store has, because %v", from, err)
				return kept, nil
			}
		}
		return content, withSkippedCredentials(err, skipped)
	})
}

func (f *importFlags) importAll(ctx context.Context, images *batch, resolve func(*store.Store, imageref.Ref) (source.Content, error)) error {
	s, err := f.openOrCreate(ctx)
	if err != nil {
		return err
	}
	exporter := &transfer.Exporter{Store: s, Holder: store.CommandLine}
	limitMemory()
	images.track(&exporter.Traffic)
	return images.run(ctx, "importing", func(ref imageref.Ref) (string, error) {
		content, err := resolve(s, ref)
		if err != nil {
			return "", err
		}
		imported, err := exporter.Import(ctx, ref, content)
		if err != nil {
			return "", err
		}
		return images.describeExport(imported)
	})
}
