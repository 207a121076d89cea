// Package local reads images from files: a node's content directory, an OCI layout or a tar. It only reads.
package local

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/waiting"
)

// Unreadable is the reason for files that cannot be read, or are not what they should be.
const Unreadable fault.Reason = "Unreadable"

// opener opens a file by its slash-separated path.
type opener func(name string) (io.ReadCloser, error)

func openerOf(files fs.FS) opener {
	return func(name string) (io.ReadCloser, error) { return files.Open(name) }
}

// read returns a file that is no larger than a manifest may be.
func (open opener) read(name string) ([]byte, error) {
	file, err := open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, manifest.MaxBytes+1))
	if len(data) > manifest.MaxBytes {
		return nil, manifest.TooLarge.Errorf("%.200q is over the limit of %d bytes", name, manifest.MaxBytes)
	}
	return data, err
}

// blobs are files that are found by their digests.
type blobs struct {
	// place is what errors call the files, as in "the node".
	place string
	open  opener
	// elsewhere has the paths of the blobs that are not below "blobs/", as in Docker's older format.
	elsewhere map[digest.Digest]string
}

func (b blobs) pathOf(d digest.Digest) string {
	if name, found := b.elsewhere[d]; found {
		return name
	}
	return path.Join(ocispec.ImageBlobsDir, d.Algorithm().String(), d.Encoded())
}

func (b blobs) explain(d digest.Digest, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return distribution.NotFound.Errorf("%s does not have %s", b.place, d)
	}
	return Unreadable.Errorf("cannot read %s in %s: %w", d, b.place, err)
}

func (b blobs) Manifest(_ context.Context, d digest.Digest) (*manifest.Manifest, error) {
	data, err := b.open.read(b.pathOf(d))
	if err != nil {
		return nil, b.explain(d, err)
	}
	if d.Algorithm().FromBytes(data) != d {
		return nil, manifest.DigestMismatch.Errorf("manifest %s is corrupt in %s", d, b.place)
	}
	return manifest.Parse(d, data)
}

func (b blobs) OpenBlob(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	file, err := b.open(b.pathOf(blob.Digest))
	if err != nil {
		return nil, b.explain(blob.Digest, err)
	}
	return waiting.Interruptible(ctx, file), nil
}

// content implements source.Content.
type content struct {
	blobs
	top *manifest.Manifest
	// attached has the attachments of each manifest.
	attached map[digest.Digest][]manifest.Attachment
}

func (c content) Top() *manifest.Manifest { return c.top }

func (c content) Attachments(_ context.Context, subject digest.Digest) ([]manifest.Attachment, error) {
	return c.attached[subject], nil
}
