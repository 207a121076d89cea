package manifest

import (
	"errors"
	"io"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Checker is a reader that returns an error in place of io.EOF if the blob's size or digest is wrong. A caller
// that reads an exact number of bytes never gets that far, and must call Finish.
type Checker struct {
	blob     ocispec.Descriptor
	content  io.Reader
	digester digest.Digester
	size     int64
}

// NewChecker checks content against a descriptor that came from Parse.
func NewChecker(blob ocispec.Descriptor, content io.Reader) *Checker {
	return &Checker{blob: blob, content: io.LimitReader(content, blob.Size+1), digester: blob.Digest.Algorithm().Digester()}
}

func (c *Checker) Read(p []byte) (int, error) {
	n, err := c.content.Read(p)
	c.digester.Hash().Write(p[:n])
	c.size += int64(n)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	switch {
	case c.size > c.blob.Size:
		err = DigestMismatch.Errorf("blob %s has more than its %d bytes", c.blob.Digest, c.blob.Size)
	case c.size < c.blob.Size:
		err = DigestMismatch.Errorf("blob %s ends after %d of its %d bytes", c.blob.Digest, c.size, c.blob.Size)
	case c.digester.Digest() != c.blob.Digest:
		err = DigestMismatch.Errorf("blob %s has wrong bytes, which hash to %s", c.blob.Digest, c.digester.Digest())
	}
	return n, err
}

// Finish reads what is left and returns nil only if all of the content was right.
func (c *Checker) Finish() error {
	_, err := io.Copy(io.Discard, c)
	return err
}
