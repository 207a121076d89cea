package imagelist

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/imagevault/imagevault/internal/distinct"
	"github.com/imagevault/imagevault/internal/imagefield"
)

// ReadPath is Read for a file or a directory. It follows kustomizations to their local resources.
func ReadPath(path string) ([]Entry, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	r := reader{included: map[string]bool{}, open: map[string]bool{}}
	var entries []Entry
	switch {
	case info.IsDir():
		entries = r.directory(path)
	case isKustomization(path):
		entries = r.kustomization(path, nil)
	default:
		return readFile(path)
	}
	if r.exhausted() {
		return nil, errTooMany
	}
	return withoutRepeats(entries), nil
}

// reader reads the files of one path. Its maps are by realPath.
type reader struct {
	// included has the files that a kustomization names, and open the kustomizations that are being read.
	included, open map[string]bool
	// cost counts the files and their entries, as often as each is read.
	cost int
}

func (r *reader) exhausted() bool { return r.cost > maxEntries }

// directory reads a tree. A file that a kustomization includes counts only as that renders it, since a base's images
// are often names that no registry has.
func (r *reader) directory(root string) []Entry {
	files, entries := r.find(root)
	rendered := map[string][]Entry{}
	for _, path := range files {
		if isKustomization(path) && !r.included[realPath(path)] {
			rendered[path] = r.kustomization(path, nil)
		}
	}
	for _, path := range files {
		switch {
		case r.included[realPath(path)]:
		case isKustomization(path):
			entries = append(entries, rendered[path]...)
		default:
			entries = append(entries, r.manifests(path)...)
		}
	}
	return entries
}

// find lists the files of a tree that may be manifests, and reports the directories that it cannot use.
func (r *reader) find(root string) (files []string, problems []Entry) {
	root += string(filepath.Separator)                                                 // follows a link
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error { // which returns no error
		switch hidden := path != root && strings.HasPrefix(filepath.Base(path), "."); {
		case err != nil:
			problems = append(problems, unreadable(path, err))
		case entry.IsDir() && (hidden || path != root && entry.Name() == "node_modules"):
			return fs.SkipDir
		case entry.IsDir() && isRegular(filepath.Join(path, "Chart.yaml")) && kustomizationIn(path) == "":
			problems = append(problems, Entry{File: filepath.Clean(path), Warning: "this Helm chart is not read: pipe helm template into -f -"})
			return fs.SkipDir
		case !hidden && isManifestName(path) && isRegular(path):
			files = append(files, path)
			r.cost++
		}
		if r.exhausted() {
			return fs.SkipAll
		}
		return nil
	})
	return files, problems
}

// manifests reads a file that the user did not name, so it skips one of an unknown format without an error.
func (r *reader) manifests(path string) []Entry {
	if r.exhausted() {
		return nil
	}
	text, err := readTextFile(path)
	var entries []Entry
	if err == nil && (objectStart.MatchString(text) || otherYAML.MatchString(text)) {
		entries, err = parseFile(path, text)
	}
	if err != nil && !errors.Is(err, ErrUnknownFormat) {
		return []Entry{unreadable(path, err)}
	}
	r.cost += len(entries)
	return slices.DeleteFunc(entries, func(entry Entry) bool { return errors.Is(entry.Err, errNoObject) })
}

func unreadable(path string, err error) Entry {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // the entry has the path, and escapes it
	}
	return Entry{File: path, Err: err}
}

func readFile(path string) ([]Entry, error) {
	text, err := readTextFile(path)
	if err != nil {
		return nil, err
	}
	return parseFile(path, text)
}

func readTextFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return readText(file)
}

func parseFile(path, text string) ([]Entry, error) {
	entries, err := parse(text)
	for i := range entries {
		entries[i].File = path
	}
	return interpolate(entries, filepath.Dir(path)), err
}

func isManifestName(path string) bool {
	return isKustomization(path) || slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path)))
}

// isRegular follows links. It is false for a pipe, whose reader could wait for ever.
func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// realPath is the same for every way to name a file.
func realPath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// withoutRepeats drops the repeats of a base that several overlays include.
func withoutRepeats(entries []Entry) []Entry {
	type key struct {
		file, image, warning string
		line                 int
		guess                bool
		owner                *imagefield.Owner
	}
	return distinct.By(entries, func(e Entry) key { return key{e.File, e.Image, e.Warning, e.Line, e.Guess, e.Owner} })
}
