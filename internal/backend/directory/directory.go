// Package directory keeps a store in a directory, with one file for each object.
package directory

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/httpx"
	"github.com/imagevault/imagevault/internal/layout"
)

// Backend is a backend.Backend on a file system.
type Backend struct{ root string }

// New returns the back end at root. It does no I/O: the first write creates the directory.
func New(root string) *Backend { return &Backend{filepath.Clean(root)} }

func (d *Backend) String() string { return d.root }

func (d *Backend) path(key string) string { return filepath.Join(d.root, filepath.FromSlash(key)) }

// Get implements backend.Backend.
func (d *Backend) Get(_ context.Context, key string) (io.ReadCloser, error) {
	file, err := os.Open(d.path(key))
	if err != nil {
		return nil, d.wrapRead(key, err)
	}
	return httpx.ExplainReads(file, d.wrap), nil
}

// GetRange implements backend.Backend.
func (d *Backend) GetRange(_ context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	file, err := os.Open(d.path(key))
	if err != nil {
		return nil, d.wrapRead(key, err)
	}
	section := struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, offset, length), file}
	return httpx.ExplainReads(section, d.wrap), nil
}

// Size implements backend.Backend.
func (d *Backend) Size(_ context.Context, key string) (int64, error) {
	info, err := os.Stat(d.path(key))
	if err != nil {
		return 0, d.wrapRead(key, err)
	}
	return info.Size(), nil
}

// Put implements backend.Backend.
func (d *Backend) Put(ctx context.Context, key string, data []byte) error {
	upload, err := d.Begin(ctx, key, int64(len(data)))
	if err != nil {
		return err
	}
	return backend.Finish(ctx, upload, upload.WritePart(ctx, 0, data))
}

// Modified implements backend.Backend.
func (d *Backend) Modified(_ context.Context, key string) (time.Time, error) {
	info, err := os.Stat(d.path(key))
	if err != nil {
		return time.Time{}, d.wrapRead(key, err)
	}
	return info.ModTime(), nil
}

// List implements backend.Backend.
func (d *Backend) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if err := d.walk(ctx, prefix, func(key string) bool { return yield(key, nil) }); err != nil {
			yield("", err)
		}
	}
}

// Scan implements backend.Backend.
func (d *Backend) Scan(ctx context.Context, prefix string) iter.Seq2[backend.Object, error] {
	return func(yield func(backend.Object, error) bool) {
		for key, err := range d.List(ctx, prefix) {
			if err != nil {
				yield(backend.Object{}, err)
				return
			}
			info, err := os.Lstat(d.path(key))
			if errors.Is(err, fs.ErrNotExist) {
				continue
			} else if err != nil {
				yield(backend.Object{}, d.wrap(err))
				return
			}
			if !yield(backend.Object{Key: key, Size: info.Size(), Modified: info.ModTime(), Version: version(info)}, nil) {
				return
			}
		}
	}
}

func (d *Backend) walk(ctx context.Context, prefix string, visit func(key string) bool) error {
	return fs.WalkDir(os.DirFS(d.root), filepath.ToSlash(filepath.Clean(prefix)), func(key string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist): // never created, or removed during the walk
			return nil
		case err != nil:
			return d.wrap(err)
		case key == layout.UploadsDir:
			return fs.SkipDir
		case !entry.IsDir() && !visit(key):
			return fs.SkipAll
		}
		return ctx.Err()
	})
}

// Delete implements backend.Backend. It also removes the directories that become empty, except those
// of the leases, which the next writer needs again.
func (d *Backend) Delete(_ context.Context, key string) error {
	if err := os.Remove(d.path(key)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return d.wrap(err)
	}
	if strings.HasPrefix(key, layout.LeasesPrefix) {
		return nil // one that a power cut brings back expires, so this needs no sync
	}
	parent := path.Dir(key)
	for parent != "." && syscall.Rmdir(d.path(parent)) == nil { // unlike os.Remove, this spares a symbolic link
		parent = path.Dir(parent)
	}
	// Sync the deletion, so that a power cut cannot bring back a link whose target is deleted next.
	for ; ; parent = path.Dir(parent) {
		if err := syncDirectory(d.path(parent)); !errors.Is(err, fs.ErrNotExist) || parent == "." {
			return d.wrap(err)
		}
	}
}

// Unfinished implements backend.Backend. The keys are empty, because a temporary file does not record its
// destination.
func (d *Backend) Unfinished(context.Context) iter.Seq2[backend.Unfinished, error] {
	return func(yield func(backend.Unfinished, error) bool) {
		entries, err := os.ReadDir(d.path(layout.UploadsDir))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			yield(backend.Unfinished{}, d.wrap(err))
			return
		}
		for _, entry := range entries {
			info, err := entry.Info()
			if err != nil || !info.Mode().IsRegular() || strings.Trim(entry.Name(), "0123456789") != "" {
				continue // completed since the listing, or not a file of Begin
			}
			discard := func(context.Context) error {
				if err := os.Remove(filepath.Join(d.path(layout.UploadsDir), entry.Name())); !errors.Is(err, fs.ErrNotExist) {
					return d.wrap(err)
				}
				return nil
			}
			if !yield(backend.Unfinished{Object: backend.Object{Size: info.Size(), Modified: info.ModTime()}, Discard: discard}, nil) {
				return
			}
		}
	}
}

// wrapRead is wrap for a read, where a missing file means ErrNotFound.
func (d *Backend) wrapRead(key string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", key, backend.ErrNotFound)
	}
	return d.wrap(err)
}

// wrap gives a file system error a reason, and a message that says how to fix it.
func (d *Backend) wrap(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return backend.Errorf(backend.NotWritable, "uid %d cannot use %s (%w): make it writable for that user; in a pod, set an fsGroup that the volume honours",
			os.Geteuid(), d, err)
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return backend.Errorf(backend.Full, "%s is full (%w): free some space or enlarge the volume", d, err)
	case errors.Is(err, syscall.ENOTDIR):
		return backend.Errorf(backend.InvalidSettings, "a file is in the way of the store at %s (%w): name a directory", d, err)
	}
	return backend.Errorf(backend.UnexpectedFailure, "the store at %s failed: %w", d, err)
}
