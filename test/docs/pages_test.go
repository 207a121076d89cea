// Package docs_test holds the manual to the product: its links lead somewhere, and its examples apply.
package docs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
)

const root = "../.."

func TestMain(m *testing.M) { lab.Main(m) }

// files returns the paths, from the root, that match the patterns.
func files(t *testing.T, patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		matches, err := fs.Glob(os.DirFS(root), pattern)
		require.NoError(t, err)
		require.NotEmpty(t, matches, pattern)
		paths = append(paths, matches...)
	}
	return paths
}

func pages(t *testing.T) []string {
	return files(t, "README.md", "docs/*.md", "docs/guides/*.md", "test/*/README.md")
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(filepath.Join(root, path))
	require.NoError(t, err)
	return string(data)
}

var codeBlock = regexp.MustCompile("(?ms)^( *)```(\\w*)\n(.*?)^ *```$")

func prose(t *testing.T, page string) string { return codeBlock.ReplaceAllString(read(t, page), "") }

// blocks returns a page's code in one language, without the indentation of a list around it.
func blocks(t *testing.T, page, language string) (found []string) {
	for _, match := range codeBlock.FindAllStringSubmatch(read(t, page), -1) {
		if indent, code := match[1], match[3]; match[2] == language {
			found = append(found, strings.ReplaceAll("\n"+code, "\n"+indent, "\n")[1:])
		}
	}
	return found
}
