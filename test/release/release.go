// Package release builds the last release from git history, for tests that compare it with the checkout.
package release

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/imagevault/imagevault/test/lab"
)

// Commit is the last release. Change it after each release.
const Commit = "fc62096d26918724652058dca3f28474affcc39a"

// ErrNoHistory says that the checkout lacks [Commit].
var ErrNoHistory = errors.New("the last release is not in this clone's history; `git fetch --unshallow` brings it")

// Tree is imagevault's source and the program that was built from it.
type Tree struct {
	Source  string
	Program string
}

// Chart returns the directory of the Helm chart.
func (t Tree) Chart() string { return filepath.Join(t.Source, "config", "chart") }

var prepareOnce = sync.OnceValues(Prepare)

// Last returns the last release. Without its history the test is skipped, except in CI, where it fails.
func Last(t lab.T) Tree {
	t.Helper()
	tree, err := prepareOnce()
	if errors.Is(err, ErrNoHistory) && os.Getenv("CI") != "true" {
		t.Skipf("%v", err)
	} else if err != nil {
		t.Fatalf("%v", err)
	}
	return tree
}

// Prepare builds the last release below the tools directory, unless it is there, and downloads its modules.
// After that, the release needs no network.
func Prepare() (Tree, error) {
	return prepare(".", Commit, filepath.Join(filepath.Dir(lab.ToolsDir()), "releases"))
}

func prepare(checkout, commit, cache string) (Tree, error) {
	if _, err := run(exec.Command("git", "-C", checkout, "cat-file", "-e", commit+"^{commit}")); err != nil {
		return Tree{}, fmt.Errorf("%w: %w", ErrNoHistory, err)
	}
	dir := filepath.Join(cache, commit)
	if _, err := os.Stat(dir); err != nil {
		if err := buildInto(dir, checkout, commit); err != nil {
			return Tree{}, fmt.Errorf("build the last release: %w", err)
		}
	}
	tree := treeIn(dir)
	_, err := run(Go(tree.Source, "mod", "download"))
	return tree, err
}

func treeIn(dir string) Tree {
	return Tree{Source: filepath.Join(dir, "source"), Program: filepath.Join(dir, "imagevault")}
}

// buildInto makes dir appear whole or not at all, so that several processes may build at once.
func buildInto(dir, checkout, commit string) (err error) {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(filepath.Dir(dir), "draft-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(draft)) }()
	tree := treeIn(draft)
	if err := extract(checkout, commit, tree.Source); err != nil {
		return err
	}
	if err := tree.Build(commit); err != nil {
		return err
	}
	if err := os.Rename(draft, dir); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil // another process was first
}

func extract(checkout, commit, dir string) error {
	// In a subdirectory, git would archive only that.
	root, err := run(exec.Command("git", "-C", checkout, "rev-parse", "--show-toplevel"))
	if err != nil {
		return err
	}
	archive, err := run(exec.Command("git", "-C", strings.TrimSpace(string(root)), "archive", "--format=zip", commit))
	if err != nil {
		return err
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return err
	}
	return os.CopyFS(dir, files)
}
