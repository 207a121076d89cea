package layout

import (
	"encoding/hex"
	"regexp"
	"strings"
	"testing"

	"github.com/distribution/reference"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/imagevault/imagevault/internal/imageref"
)

func TestRepository(t *testing.T) {
	for image, want := range map[string]string{
		"redis":                 "docker.io/library/redis",
		"images.test:5000/a/b":  "images.test__5000/a/b",
		"images.test-5000/a/b":  "images.test-5000/a/b",
		"[::1]:5000/a":          "hex_5b3a3a315d__5000/a",
		"Hub/a":                 "hex_487562/a",
		"images.test__5000/a/b": "no_host/images.test__5000/a/b",
	} {
		ref, err := imageref.Parse(image)
		require.NoError(t, err)
		assert.Equal(t, want, Repository(ref))
	}
}

// decodeRepository follows docs/store-format.md.
func decodeRepository(name string) string {
	host, path, _ := strings.Cut(name, "/")
	if host == "no_host" {
		return path
	}
	host, port, hasPort := strings.Cut(host, "__")
	if encoded, ok := strings.CutPrefix(host, "hex_"); ok {
		decoded, _ := hex.DecodeString(encoded)
		host = string(decoded)
	}
	if hasPort {
		host += ":" + port
	}
	return host + "/" + path
}

func TestRepositoryIsLegalAndReversible(t *testing.T) {
	hosts := rapid.StringMatching(`(hex|[a-cA]{1,3}((\.|-{1,3}|_)[a-c0]{1,3}){0,3}|\[[0-9aF:]{2,20}\])(:[0-9]{1,5})?`)
	paths := rapid.OneOf(rapid.StringMatching(`[a-z]{1,5}((/|\.|__|-)[a-z0-9]{1,5}){0,3}`), rapid.StringMatching(`a{235,255}`))
	rapid.Check(t, func(t *rapid.T) {
		ref, err := imageref.Parse(hosts.Draw(t, "host") + "/" + paths.Draw(t, "path"))
		if err != nil {
			t.Skip()
		}
		name := Repository(ref)
		require.LessOrEqual(t, len(name), 255)
		require.Regexp(t, regexp.MustCompile("^"+reference.NameRegexp.String()+"$"), "host.test/prefix/"+name)
		if !strings.HasPrefix(name, "long_name/") {
			require.Equal(t, ref.Repository(), decodeRepository(name))
		}
	})
}

func TestHolderIsOneFileName(t *testing.T) {
	assert.Equal(t, "_2e_2e_2f_50rod-1", escapeHolder("../Prod-1"))
	assert.Len(t, escapeHolder(strings.Repeat("/", 200)), 42)
}

func TestRepositoryNamesCanBeUndone(t *testing.T) {
	for _, repository := range []string{"docker.io/library/nginx", "images.test:5000/a/b", "[::1]:5000/db", "[::1]/db", "Images.test/db", "our_images.test/db"} {
		ref, err := imageref.Parse(repository)
		require.NoError(t, err)
		undone, ok := ParseRepository(Repository(ref))
		require.True(t, ok, repository)
		require.Equal(t, repository, undone.String())
	}
	for _, name := range []string{"", "nginx", "library/nginx", "images.test/a:1", "hex_zz/db", "long_name/abc", "../x"} {
		_, ok := ParseRepository(name)
		require.False(t, ok, name)
	}
}
