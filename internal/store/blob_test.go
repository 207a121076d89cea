package store_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backendtest"
	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store"
)

func putBlob(t *testing.T, s *store.Store, blob ocispec.Descriptor, content io.Reader) error {
	return s.Write(t.Context(), func(w *store.Writer) error { return w.PutBlob(t.Context(), blob, content) })
}

func putRanges(t *testing.T, s *store.Store, blob ocispec.Descriptor, read store.RangeReader) error {
	return s.Write(t.Context(), func(w *store.Writer) error { return w.PutRanges(t.Context(), blob, read) })
}

func create(t *testing.T, storage backend.Backend) *store.Store {
	t.Helper()
	s, err := store.OpenOrCreate(t.Context(), storage)
	require.NoError(t, err)
	return s
}

func randomBlob(size int) (ocispec.Descriptor, []byte) {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return ocispec.Descriptor{Digest: digest.FromBytes(data), Size: int64(size)}, data
}

func readBlob(t *testing.T, s *store.Store, blob ocispec.Descriptor) ([]byte, error) {
	t.Helper()
	body, err := s.OpenBlob(t.Context(), blob)
	require.NoError(t, err)
	defer body.Close()
	return io.ReadAll(body)
}

// The sizes lie on and around the edges of parts, where a late error is most easily lost.
func TestOnlyRightBytesAreStored(t *testing.T) {
	for _, size := range []int{0, 1000, 8 << 20, 8<<20 + 1, 16 << 20} {
		blob, data := randomBlob(size)
		wrong := [][]byte{slices.Concat(data, []byte("x"))}
		if size > 0 {
			wrong = append(wrong, data[:size-1], slices.Concat(data[:size-1], []byte{^data[size-1]}))
		}
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			backendtest.Each(t, func(t *testing.T, storage backend.Backend) {
				s := create(t, storage)
				for _, content := range wrong {
					err := putBlob(t, s, blob, bytes.NewReader(content))
					assert.Equal(t, manifest.DigestMismatch, fault.ReasonOf(err))
					assert.NoError(t, store.Cause(err))
					assert.Empty(t, backendtest.List(t, storage, "docker/"))
				}
				require.NoError(t, putBlob(t, s, blob, bytes.NewReader(data)))
				stored, err := readBlob(t, s, blob)
				require.NoError(t, err)
				assert.True(t, bytes.Equal(data, stored))
			})
		})
	}
}

func TestReadingADamagedBlobFails(t *testing.T) {
	storage := directory.New(t.TempDir())
	s := create(t, storage)
	blob, data := randomBlob(100)
	require.NoError(t, putBlob(t, s, blob, bytes.NewReader(data)))
	data[0]++
	require.NoError(t, storage.Put(t.Context(), backendtest.List(t, storage, "docker/")[0], data))

	_, err := readBlob(t, s, blob)
	assert.Equal(t, store.Damaged, fault.ReasonOf(err))
}

// firstComesLast holds back the first range until the last has been read.
func firstComesLast(data []byte) store.RangeReader {
	lastRead := make(chan struct{})
	return func(_ context.Context, p []byte, offset int64) error {
		if offset == 0 {
			<-lastRead
		}
		if copy(p, data[offset:]) == len(data[offset:]) {
			close(lastRead)
		}
		return nil
	}
}

func TestRangesAreStoredOnlyIfTheyHashInOrder(t *testing.T) {
	const part = 8 << 20
	blob, data := randomBlob(2*part + 1)
	swapped := slices.Concat(data[part:2*part], data[:part], data[2*part:])
	backendtest.Each(t, func(t *testing.T, storage backend.Backend) {
		s := create(t, storage)
		assert.Equal(t, manifest.DigestMismatch, fault.ReasonOf(putRanges(t, s, blob, firstComesLast(swapped))))
		assert.Empty(t, backendtest.List(t, storage, "docker/"))

		require.NoError(t, putRanges(t, s, blob, firstComesLast(data)))
		stored, err := readBlob(t, s, blob)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(data, stored))
	})
}
