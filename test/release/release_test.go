package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
)

// newHistory returns a repository whose first commit is a program that prints its version, and whose second deletes it.
func newHistory(t *testing.T) (checkout, first string) {
	checkout = t.TempDir()
	require.NoError(t, os.CopyFS(checkout, fstest.MapFS{
		"go.mod":                 {Data: []byte("module example.test/released\n")},
		"cmd/imagevault/main.go": {Data: []byte("package main\nvar version string\nfunc main() { print(version) }\n")},
	}))
	git(t, checkout, "init")
	git(t, checkout, "add", ".")
	git(t, checkout, "commit", "-m", "Release")
	first = git(t, checkout, "rev-parse", "HEAD")
	git(t, checkout, "rm", "cmd/imagevault/main.go")
	git(t, checkout, "commit", "-m", "Move on")
	return checkout, first
}

func git(t *testing.T, dir string, args ...string) string {
	cmd := exec.Command(lab.Tool(t, "git"), append([]string{"-c", "user.name=Tester", "-c", "user.email=tester@example.test"}, args...)...)
	cmd.Dir = dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")} // the developer's settings and repository stay out
	output, err := run(cmd)
	require.NoError(t, err)
	return strings.TrimSpace(string(output))
}

func TestSeveralMayBuildAtOnce(t *testing.T) {
	checkout, commit := newHistory(t)
	cache := t.TempDir()
	var builds sync.WaitGroup
	for range 3 {
		builds.Go(func() {
			tree, err := prepare(checkout, commit, cache)
			if assert.NoError(t, err) {
				version, err := exec.Command(tree.Program).CombinedOutput()
				assert.NoError(t, err)
				assert.Equal(t, commit, string(version))
			}
		})
	}
	builds.Wait()
	left, err := filepath.Glob(filepath.Join(cache, "*"))
	require.NoError(t, err)
	require.Equal(t, []string{filepath.Join(cache, commit)}, left)
}

func TestAShallowCloneHasNoHistory(t *testing.T) {
	checkout, commit := newHistory(t)
	clone := t.TempDir()
	git(t, clone, "clone", "--depth=1", "file://"+checkout, ".")
	_, err := prepare(clone, commit, t.TempDir())
	require.ErrorIs(t, err, ErrNoHistory)
}
