// Package compat checks that the checkout keeps what the last release promised. Adding things is fine.
// The upgrade of a cluster is in test/e2e.
package compat

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/release"
)

func TestMain(m *testing.M) { lab.Main(m) }

// checkout returns the source around this test, without a program.
func checkout(t lab.T) release.Tree {
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatalf("%v", err)
	}
	// Go's test cache does not see what go and helm read, but it does see the directories that are listed here.
	for _, path := range []string{"go.mod", "api", "certs", "cmd", "config", "exporter", "internal", "webhook", "test/compat/testdata"} {
		if err := filepath.WalkDir(filepath.Join(root, path), func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
			t.Fatalf("%v", err)
		}
	}
	return release.Tree{Source: root}
}

// outputOf runs a command that must succeed.
func outputOf(t *testing.T, cmd *exec.Cmd) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, stdout, &stderr)
	return stdout
}

// decode reads JSON or YAML.
func decode[T any](t *testing.T, text []byte) (value T) {
	t.Helper()
	require.NoError(t, yaml.Unmarshal(text, &value), "%s", text)
	return value
}

func decodeFile[T any](t *testing.T, path ...string) T {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return decode[T](t, text)
}

func filesLike(t *testing.T, pattern ...string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(pattern...))
	require.NoError(t, err)
	require.NotEmpty(t, paths, pattern)
	return paths
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// assertSays checks what was found in a doctored input: nothing if says is empty, or else one break with those words.
func assertSays(t *testing.T, says string, breaks []string, input string) {
	t.Helper()
	if says == "" {
		assert.Empty(t, breaks, input)
	} else if assert.Len(t, breaks, 1, input) {
		assert.Contains(t, breaks[0], says, input)
	}
}
