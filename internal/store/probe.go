package store

import (
	"context"
	"fmt"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
)

// Probe tries every kind of request that an export needs. Every probe writes the same bytes to the same
// keys, so probes may overlap and leave nothing to delete.
func (s *Store) Probe(ctx context.Context) error {
	if err := s.QuickProbe(ctx); err != nil {
		return err
	}
	upload, err := s.backend.Begin(ctx, layout.ProbeUploadKey, backend.MinPartSize)
	if err == nil {
		err = backend.Finish(ctx, upload, upload.WritePart(ctx, 0, []byte(layout.ProbeText)))
	}
	if err != nil {
		return fmt.Errorf("a multipart upload, which large layers need, failed: %w", err)
	}
	size, err := s.backend.Size(ctx, layout.ProbeUploadKey)
	if Lacks(err) || err == nil && size != int64(len(layout.ProbeText)) {
		return s.notReturned()
	}
	return err
}

// QuickProbe checks with three requests that the store can be written, read and listed.
func (s *Store) QuickProbe(ctx context.Context) error {
	want := []byte(layout.ProbeText)
	if err := s.backend.Put(ctx, layout.ProbeKey, want); err != nil {
		return err
	}
	if same, err := objects.Equal(ctx, s.backend, layout.ProbeKey, want); err != nil {
		return err
	} else if !same {
		return s.notReturned()
	}
	_, err := objects.Any(ctx, s.backend, layout.ProbeKey+"/") // an empty listing is the cheapest test of the right to list
	return err
}

func (s *Store) notReturned() error {
	return backend.Errorf(backend.UnexpectedFailure, "%s did not return what was just written to it: check for a cache or proxy in between", s.backend)
}
