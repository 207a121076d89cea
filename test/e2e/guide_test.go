//go:build e2e

package e2e

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/cluster"
)

// guide runs the shell commands of a page in docs/guides, as its reader would.
type guide struct {
	t *testing.T
	// dir is the working directory. It has the checkout's config, and the program is on the PATH.
	dir string
	// unrun maps each heading to its commands, until they have been run.
	unrun map[string]string
	// scripts is the same, for good.
	scripts map[string]string
}

var shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```$")

// openGuide reads a page, and replaces its example values, given as pairs of old and new.
// The test fails unless it runs every section that has commands.
func openGuide(t *testing.T, page string, pairs ...string) *guide {
	t.Helper()
	root := cluster.Run(t, "pwd")
	text, err := os.ReadFile(filepath.Join(root, "docs/guides", page))
	require.NoError(t, err)
	g := &guide{t: t, dir: t.TempDir(), scripts: map[string]string{}}
	require.NoError(t, os.Symlink(filepath.Join(root, "config"), filepath.Join(g.dir, "config")))
	require.NoError(t, os.Symlink(filepath.Join(root, program), filepath.Join(g.dir, "imagevault")))

	require.NotRegexp(t, "(?m)^ +```sh", string(text), "an indented block would not be run")
	for _, section := range strings.Split(string(text), "\n## ") {
		heading, body, _ := strings.Cut(section, "\n")
		for _, block := range shellBlock.FindAllStringSubmatch(body, -1) {
			g.scripts[heading] += strings.NewReplacer(pairs...).Replace(block[1])
		}
	}
	g.unrun = maps.Clone(g.scripts)
	t.Cleanup(func() {
		if !t.Failed() {
			assert.Empty(t, slices.Sorted(maps.Keys(g.unrun)), "the test never ran these sections of %s", page)
		}
	})
	return g
}

// try runs the commands under a second-level heading until one fails, and returns all that they print.
// Variables that they export are set for the sections that follow.
func (g *guide) try(heading string) (output string, err error) {
	g.t.Helper()
	require.Contains(g.t, g.scripts, heading)
	delete(g.unrun, heading)
	const preamble = `PATH=$PWD:$PATH; touch .exported; . ./.exported; trap 'export -p >.exported' EXIT` + "\n"
	bash := exec.CommandContext(g.t.Context(), "bash", "-euo", "pipefail", "-c", preamble+g.scripts[heading])
	bash.Dir = g.dir
	printed, err := bash.CombinedOutput()
	g.t.Logf("%s:\n%s", heading, printed)
	return string(printed), err
}

// run is try for commands that must succeed.
func (g *guide) run(heading string) string {
	g.t.Helper()
	output, err := g.try(heading)
	require.NoError(g.t, err, heading)
	return output
}

// write puts a file of the reader's, such as a manifest, in the working directory.
func (g *guide) write(name, content string) {
	g.t.Helper()
	path := filepath.Join(g.dir, name)
	require.NoError(g.t, os.MkdirAll(filepath.Dir(path), 0o750))
	require.NoError(g.t, os.WriteFile(path, []byte(content), 0o600))
}
