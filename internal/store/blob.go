package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/httpx"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
)

// HasBlob reports whether a blob is stored, has the right size and is not marked as damaged. Blobs are
// shared by the whole store, so this says nothing about any repository.
func (s *Store) HasBlob(ctx context.Context, blob ocispec.Descriptor) (bool, error) {
	var marks []string
	var marksErr error
	var listing sync.WaitGroup // the marks are mostly cached, and otherwise must not cost a round trip of their own
	listing.Go(func() { marks, marksErr = s.damage.unrepaired(ctx, blob.Digest) })
	size, err := s.backend.Size(ctx, layout.Blob(blob.Digest))
	listing.Wait()
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	if err != nil || size != blob.Size {
		return false, err
	}
	return marksErr == nil && len(marks) == 0, marksErr
}

// Linked reports whether a blob is part of ref's repository.
func (s *Store) Linked(ctx context.Context, ref imageref.Ref, d digest.Digest) (bool, error) {
	return objects.Equal(ctx, s.backend, layout.BlobLink(ref, d), []byte(d))
}

// LinkedBlob returns the descriptor of a blob in ref's repository. It sends its two requests at once,
// to save a round trip.
func (s *Store) LinkedBlob(ctx context.Context, ref imageref.Ref, d digest.Digest) (ocispec.Descriptor, error) {
	var linked bool
	var linkErr error
	var calls sync.WaitGroup
	calls.Go(func() { linked, linkErr = s.Linked(ctx, ref, d) })
	size, err := s.backend.Size(ctx, layout.Blob(d))
	calls.Wait()
	switch {
	case linkErr != nil:
		return ocispec.Descriptor{}, linkErr
	case !linked:
		return ocispec.Descriptor{}, fmt.Errorf("blob %s: %w", d, ErrNotFound)
	}
	return ocispec.Descriptor{Digest: d, Size: size}, err
}

// CheckBlobs returns an error of the reason Damaged unless all the blobs are stored and linked into
// ref's repository. It does not read their content.
func (s *Store) CheckBlobs(ctx context.Context, ref imageref.Ref, blobs []ocispec.Descriptor) error {
	return objects.Parallel(ctx, len(blobs), func(ctx context.Context, i int) error {
		blob := blobs[i]
		present, err := s.HasBlob(ctx, blob)
		if present {
			present, err = s.Linked(ctx, ref, blob.Digest)
		}
		if err == nil && !present {
			return backend.Errorf(Damaged, "blob %s or its link is missing or damaged in %s: export the image again", blob.Digest, s.backend)
		}
		return err
	})
}

// OpenBlob streams a blob and checks its digest on the way. If the blob is damaged, the stream ends in
// an error.
func (s *Store) OpenBlob(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	body, err := s.backend.Get(ctx, layout.Blob(blob.Digest))
	if err != nil {
		return nil, err
	}
	checked := struct {
		io.Reader
		io.Closer
	}{manifest.NewChecker(blob, body), body}
	return httpx.ExplainReads(checked, func(err error) error {
		if fault.ReasonOf(err) == manifest.DigestMismatch {
			return backend.Errorf(Damaged, "%s/%s is damaged: run imagevault verify, and then export the image again", s.backend, layout.Blob(blob.Digest))
		}
		return err
	}), nil
}

// OpenBlobRange streams a range of a blob. A range cannot be checked against the digest, so it fails
// for a blob that is marked as damaged.
func (s *Store) OpenBlobRange(ctx context.Context, d digest.Digest, offset, length int64) (io.ReadCloser, error) {
	if marks, err := s.damage.unrepaired(ctx, d); err != nil {
		return nil, err
	} else if len(marks) > 0 {
		return nil, backend.Errorf(Damaged, "%s/%s is marked as damaged: export the image again", s.backend, layout.Blob(d))
	}
	return s.backend.GetRange(ctx, layout.Blob(d), offset, length)
}
