package registry

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
)

// watched is a value that is parsed from small files. It reads them at each use, which takes microseconds
// and notices every way of replacing a file, but parses them only if they have changed.
type watched[T any] struct {
	paths []string
	parse func(files [][]byte) (T, error)
	log   *slog.Logger

	mutex sync.Mutex
	files [][]byte
	value T
	err   error
}

func watch[T any](log *slog.Logger, parse func([][]byte) (T, error), paths ...string) (*watched[T], error) {
	w := &watched[T]{paths: paths, parse: parse, log: log}
	w.err = w.refresh()
	return w, w.err
}

// get returns the last valid value, and whether the files are still valid.
func (w *watched[T]) get() (value T, current bool) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	err := w.refresh()
	if err != nil && w.err == nil {
		w.log.Error("a file has become unusable", "error", err)
	}
	w.err = err
	return w.value, err == nil
}

func (w *watched[T]) refresh() (err error) {
	files := make([][]byte, len(w.paths))
	for i, path := range w.paths {
		if files[i], err = os.ReadFile(path); err != nil {
			return err
		}
	}
	if slices.EqualFunc(files, w.files, bytes.Equal) {
		return nil
	}
	value, err := w.parse(files)
	if err != nil {
		return fmt.Errorf("%s: %w", strings.Join(w.paths, " and "), err)
	}
	w.files = files
	w.value = value
	return nil
}
