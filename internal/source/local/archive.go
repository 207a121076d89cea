package local

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/waiting"
)

// Archive is the source.Source of the images in an OCI layout or in Docker's older format, as a directory or a tar.
type Archive struct {
	// Images are in the archive's order. One that has several names is listed for each.
	Images []Image
	io.Closer

	blobs    blobs
	attached map[digest.Digest][]manifest.Attachment
	// made has the manifests that were made for images in Docker's older format, which has none.
	made map[digest.Digest]*manifest.Manifest
}

// Image is an entry of an archive.
type Image struct {
	// Name is the reference that the archive gives. It is empty if the archive gives none, or only a tag.
	Name   string
	Digest digest.Digest
}

// OpenArchive lists the images of a directory, or of a tar that may be compressed.
func OpenArchive(ctx context.Context, name string) (*Archive, error) {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		root, err := os.OpenRoot(name) // it follows no link out of the directory
		if err != nil {
			return nil, err
		}
		return newArchive(ctx, openerOf(root.FS()), root)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	files, err := indexTar(file)
	if err == nil {
		return newArchive(ctx, files.open, file)
	}
	defer file.Close()
	if !errors.Is(err, errNotTar) {
		return nil, err
	}
	_, _ = file.Seek(0, io.SeekStart) // nothing has been read of a file that cannot seek
	return ReadArchive(ctx, file)
}

// ReadArchive is OpenArchive for a stream, which it copies to a temporary file.
func ReadArchive(ctx context.Context, stream io.Reader) (*Archive, error) {
	file, err := spool(waiting.Interruptible(ctx, io.NopCloser(stream)))
	if err != nil {
		return nil, err
	}
	files, err := indexTar(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return newArchive(ctx, files.open, file)
}

func newArchive(ctx context.Context, open opener, closer io.Closer) (*Archive, error) {
	a := &Archive{
		Closer: closer, blobs: blobs{place: "the archive", open: open, elsewhere: map[digest.Digest]string{}},
		attached: map[digest.Digest][]manifest.Attachment{}, made: map[digest.Digest]*manifest.Manifest{},
	}
	if err := a.list(ctx); err != nil {
		return nil, errors.Join(err, closer.Close())
	}
	return a, nil
}

// list prefers the OCI layout, which has the original manifests. Docker writes both formats into one tar.
func (a *Archive) list(ctx context.Context) error {
	index, err := a.blobs.open.read(ocispec.ImageIndexFile)
	if err == nil {
		return a.listLayout(index)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	list, err := a.blobs.open.read(dockerListFile)
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("it has neither index.json nor manifest.json, so it is cut short or holds no image: " +
			"make it with docker save, podman save or ctr images export")
	} else if err != nil {
		return err
	}
	return a.listDocker(ctx, list)
}

// Resolve implements source.Source. Only the reference's digest counts, which is that of one of the Images.
func (a *Archive) Resolve(ctx context.Context, ref imageref.Ref) (_ source.Content, err error) {
	if !slices.ContainsFunc(a.Images, func(image Image) bool { return image.Digest == ref.Digest }) {
		return nil, distribution.NotFound.Errorf("the archive does not list %s", ref.Digest)
	}
	top := a.made[ref.Digest]
	if top == nil {
		if top, err = a.blobs.Manifest(ctx, ref.Digest); err != nil {
			return nil, err
		}
	}
	return content{a.blobs, top, a.attached}, nil
}

// MadeManifest reports whether the archive lacks an image's own manifest, so that its digest is a new one.
func (a *Archive) MadeManifest(d digest.Digest) bool { return a.made[d] != nil }
