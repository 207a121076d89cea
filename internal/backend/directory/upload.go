package directory

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/layout"
)

// These modes apply whatever the umask, because a registry that serves the store runs as another user.
const (
	fileMode      = 0o644
	directoryMode = 0o755
)

const renameAttempts = 10

// Begin implements backend.Backend. It writes a temporary file outside the registry's tree, which Complete
// renames into place.
func (d *Backend) Begin(ctx context.Context, key string, partSize int64) (backend.Upload, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := makeDirectory(d.path(layout.UploadsDir)); err != nil {
		return nil, d.wrap(err)
	}
	file, err := os.CreateTemp(d.path(layout.UploadsDir), "")
	if err != nil {
		return nil, d.wrap(err)
	}
	return &fileUpload{d, file, d.path(key), partSize}, nil
}

type fileUpload struct {
	directory *Backend
	file      *os.File
	target    string
	partSize  int64
}

func (u *fileUpload) WritePart(_ context.Context, index int, data []byte) error {
	_, err := u.file.WriteAt(data, int64(index)*u.partSize)
	return u.directory.wrap(err)
}

func (u *fileUpload) Complete(context.Context) error {
	// Some network volumes refuse chmod and fix the mode when they are mounted.
	_ = u.file.Chmod(fileMode)
	if err := errors.Join(u.file.Sync(), u.file.Close()); err != nil {
		return u.directory.wrap(err)
	}
	err := u.rename()
	// A concurrent Delete may remove the target's directory while it is still empty.
	for attempt := 1; attempt < renameAttempts && errors.Is(err, fs.ErrNotExist); attempt++ {
		err = u.rename()
	}
	if err != nil {
		return u.directory.wrap(err)
	}
	if err := syncDirectory(filepath.Dir(u.target)); !errors.Is(err, fs.ErrNotExist) { // unless it was deleted already
		return u.directory.wrap(err)
	}
	return nil
}

func (u *fileUpload) rename() error {
	if err := makeDirectory(filepath.Dir(u.target)); err != nil {
		return err
	}
	return os.Rename(u.file.Name(), u.target)
}

func (u *fileUpload) Abort(context.Context) {
	_ = u.file.Close()
	_ = os.Remove(u.file.Name())
}

// makeDirectory is like os.MkdirAll, but syncs each new directory so that it survives a power cut.
func makeDirectory(path string) error {
	parent := filepath.Dir(path)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := makeDirectory(parent); err != nil {
		return err
	}
	if err := os.Mkdir(path, directoryMode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if info, err := os.Stat(path); err == nil && info.Mode()&directoryMode != directoryMode {
		_ = os.Chmod(path, info.Mode()|directoryMode) // keeps the setgid bit that fsGroup relies on
	}
	return syncDirectory(parent)
}

func syncDirectory(path string) error {
	directory, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}
