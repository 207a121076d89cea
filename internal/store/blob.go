package store

import (
	"context"
	"errors"
	"io"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/httpx"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
)

// HasBlob reports whether the blob is stored with the right size and not marked as damaged, for
// whichever repository.
func (s *Store) HasBlob(ctx context.Context, blob ocispec.Descriptor) (bool, error) {
	size, err := s.backend.Size(ctx, blobKey(blob.Digest))
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	if err != nil || size != blob.Size {
		return false, err
	}
	open, err := s.marksOf(ctx, blob.Digest)
	return err == nil && len(open) == 0, err
}

// OpenBlob streams a blob. If it is damaged, the stream ends in an error.
func (s *Store) OpenBlob(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	body, err := s.backend.Get(ctx, blobKey(blob.Digest))
	if err != nil {
		return nil, err
	}
	checked := struct {
		io.Reader
		io.Closer
	}{manifest.NewChecker(blob, body), body}
	return httpx.ExplainReads(checked, func(err error) error {
		if fault.ReasonOf(err) == manifest.DigestMismatch {
			return failure(Damaged, "%s/%s is damaged: run imagevault verify, and then export the image again", s.backend, blobKey(blob.Digest))
		}
		return err
	}), nil
}

// Linked reports whether a blob is part of the reference's repository.
func (s *Store) Linked(ctx context.Context, ref imageref.Ref, d digest.Digest) (bool, error) {
	return s.contains(ctx, layerKey(ref, d), []byte(d))
}

// Link makes a stored blob readable through the reference's repository. The caller has proved
// that this repository has the blob at its source.
func (s *Store) Link(ctx context.Context, ref imageref.Ref, d digest.Digest) error {
	return s.backend.Put(ctx, layerKey(ref, d), []byte(d))
}

// CameFrom reports whether the reference's host has ever delivered the blob's true bytes.
func (s *Store) CameFrom(ctx context.Context, ref imageref.Ref, d digest.Digest) (bool, error) {
	if _, recorded := s.origins.Load(originKey(ref, d)); recorded {
		return true, nil
	}
	return s.contains(ctx, originKey(ref, d), []byte(d))
}

// RecordOrigin notes that the reference's host has delivered the blob's true bytes.
func (s *Store) RecordOrigin(ctx context.Context, ref imageref.Ref, d digest.Digest) error {
	if err := s.backend.Put(ctx, originKey(ref, d), []byte(d)); err != nil {
		return err
	}
	s.origins.Store(originKey(ref, d), nil)
	return nil
}
