package store

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
)

func TestWriterReliesOnABlobOnlyBrieflyAndUnderOneLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, ref := t.Context(), imageref.Ref{Host: "registry.test", Path: "app", Tag: "v1"}
		blob := ocispec.Descriptor{Digest: digest.FromString("layer"), Size: 5}
		s, err := OpenOrCreate(ctx, directory.New(t.TempDir()))
		require.NoError(t, err)
		putAndLose := func(w *Writer) {
			require.NoError(t, w.PutBlob(ctx, blob, strings.NewReader("layer")))
			require.NoError(t, w.Link(ctx, ref, blob.Digest))
			require.NoError(t, s.backend.Delete(ctx, layout.Blob(blob.Digest)))
		}
		check := func(w *Writer) error { return w.checkBlobs(ctx, ref, []ocispec.Descriptor{blob}) }

		require.NoError(t, s.Write(ctx, func(w *Writer) error {
			putAndLose(w)
			has, err := w.HasBlob(ctx, ocispec.Descriptor{Digest: blob.Digest, Size: 6})
			require.NoError(t, err)
			assert.False(t, has, "the size is wrong")
			time.Sleep(recentTTL + time.Second)
			assert.Equal(t, Damaged, fault.ReasonOf(check(w)))
			putAndLose(w)
			return nil
		}))
		assert.Equal(t, Damaged, fault.ReasonOf(s.Write(ctx, check)), "a prune may have run between the leases")
	})
}
