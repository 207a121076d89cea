package directory_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/store"
)

func create(t *testing.T, storage backend.Backend) *store.Store {
	t.Helper()
	s, err := store.OpenOrCreate(t.Context(), storage)
	require.NoError(t, err)
	return s
}

func TestDirectoryIsReadableByOthersWhateverTheUmask(t *testing.T) {
	root := filepath.Join(t.TempDir(), "store")
	defer syscall.Umask(syscall.Umask(0o077))
	require.NoError(t, create(t, directory.New(root)).Probe(t.Context()))

	require.NoError(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		require.NoError(t, err)
		assert.Equal(t, map[bool]fs.FileMode{true: 0o755, false: 0o644}[info.IsDir()], info.Mode().Perm(), path)
		return nil
	}))
}

func TestUnwritableDirectoryNamesTheFix(t *testing.T) {
	if os.Getuid() == 0 {
		const nobody = 65534
		require.NoError(t, syscall.Seteuid(nobody))
		defer func() { require.NoError(t, syscall.Seteuid(0)) }()
	}
	root, err := os.MkdirTemp("", "")
	require.NoError(t, err)
	defer func() { assert.NoError(t, os.Remove(root)) }()
	require.NoError(t, os.Chmod(root, 0o555))

	_, err = store.OpenOrCreate(t.Context(), directory.New(root))
	assert.Equal(t, backend.NotWritable, fault.ReasonOf(err))
	assert.Regexp(t, `uid \d+ .* fsGroup`, err)
}
