// Package archive writes stored images as one tar: an OCI image layout with the original bytes, and
// Docker's manifest.json beside it.
package archive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/waiting"
)

const (
	blockSize   = 512
	trailerSize = 2 * blockSize
	bufferSize  = 256 << 10
)

// Image is a manifest graph and the reference that it is to be loaded under.
type Image struct {
	Ref imageref.Ref
	*manifest.Graph
	// platform is that of an image without an index, if NewImage has read it.
	platform string
}

// NewImage reads the platform of an image that has no index to give it. An archive of several images needs that to
// keep operating systems apart in Docker's manifest.json.
func NewImage(ctx context.Context, ref imageref.Ref, graph *manifest.Graph, blobs Blobs) (Image, error) {
	image := Image{Ref: ref, Graph: graph}
	platforms, err := graph.Platforms(func(config ocispec.Descriptor) (io.ReadCloser, error) { return blobs.OpenBlob(ctx, config) })
	if isImage(graph.Root) && len(platforms) > 0 {
		image.platform = platforms[0]
	}
	return image, err
}

// Blobs provides the layers and configs. A stream must end in an error if its bytes are wrong.
type Blobs interface {
	OpenBlob(context.Context, ocispec.Descriptor) (io.ReadCloser, error)
}

// Archive is the plan of a tar. The same images, in any order, always make the same bytes.
type Archive struct {
	files    []file
	size     int64
	unlisted []string
}

// file is an entry of the tar. Its content is either body, or a blob that is streamed. image names the
// blob's image in errors.
type file struct {
	name  string
	body  []byte
	blob  *ocispec.Descriptor
	image imageref.Ref
}

// New plans an archive, and reads nothing. Docker's manifest.json has room for one platform of an
// index: the given one, such as "linux/amd64", or else the first of its operating system, or else the first.
func New(images []Image, platform string) (*Archive, error) {
	images = slices.SortedFunc(slices.Values(images), func(a, b Image) int { return cmp.Compare(a.Name(), b.Name()) })
	images = slices.CompactFunc(images, func(a, b Image) bool { return a.Name() == b.Name() })
	listed, unlisted := loadable(images, platform)
	a := &Archive{unlisted: unlisted}
	// The lists come first, so that a reader of a stream knows what the rest is.
	for _, list := range []struct {
		name    string
		content any
	}{
		{ocispec.ImageLayoutFile, ocispec.ImageLayout{Version: ocispec.ImageLayoutVersion}},
		{ocispec.ImageIndexFile, ociIndex(images)},
		{"manifest.json", dockerList(listed)},
	} {
		body, err := json.Marshal(list.content)
		if err != nil {
			return nil, err
		}
		a.files = append(a.files, file{name: list.name, body: body})
	}
	a.addContent(images)
	return a, a.measure()
}

func (a *Archive) addContent(images []Image) {
	added := map[string]bool{}
	add := func(f file) {
		if !added[f.name] {
			added[f.name] = true
			a.files = append(a.files, f)
		}
	}
	for _, image := range images {
		for _, m := range image.Manifests() {
			add(file{name: blobPath(m.Digest), body: m.Body})
		}
		for _, blob := range image.Blobs {
			add(file{name: blobPath(blob.Digest), blob: &blob, image: image.Ref})
		}
	}
}

// measure computes the size of the tar. It encodes each header, because a long name or a size of 8 GiB or
// more makes a header longer.
func (a *Archive) measure() error {
	a.size = trailerSize
	var written bytes.Buffer
	for _, f := range a.files {
		written.Reset()
		header := f.header()
		if err := tar.NewWriter(&written).WriteHeader(header); err != nil {
			return err
		}
		a.size += int64(written.Len()) + (header.Size+blockSize-1)/blockSize*blockSize
	}
	return nil
}

// Size is exactly how many bytes Write writes.
func (a *Archive) Size() int64 { return a.size }

// Unlisted names the images that Docker's manifest.json leaves out because they are for another operating system.
func (a *Archive) Unlisted() []string { return a.unlisted }

// Write streams the tar in constant memory. After an error, what was written lacks its end.
func (a *Archive) Write(ctx context.Context, w io.Writer, blobs Blobs) error {
	buffered := bufio.NewWriter(w)
	buffer := make([]byte, bufferSize)
	out := tar.NewWriter(buffered)
	for _, f := range a.files {
		if err := out.WriteHeader(f.header()); err != nil {
			return err
		}
		if f.blob == nil {
			if _, err := out.Write(f.body); err != nil {
				return err
			}
		} else if err := copyBlob(ctx, out, blobs, *f.blob, buffer); err != nil {
			return fmt.Errorf("%s: %w", f.image, err)
		}
	}
	if err := out.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func copyBlob(ctx context.Context, out io.Writer, blobs Blobs, blob ocispec.Descriptor, buffer []byte) error {
	body, err := blobs.OpenBlob(ctx, blob)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.CopyBuffer(out, waiting.Interruptible(ctx, body), buffer)
	return err
}

func (f file) header() *tar.Header {
	size := int64(len(f.body))
	if f.blob != nil {
		size = f.blob.Size
	}
	return &tar.Header{Typeflag: tar.TypeReg, Name: f.name, Size: size, Mode: 0o644, ModTime: time.Unix(0, 0)}
}

func blobPath(d digest.Digest) string {
	return path.Join(ocispec.ImageBlobsDir, d.Algorithm().String(), d.Encoded())
}
