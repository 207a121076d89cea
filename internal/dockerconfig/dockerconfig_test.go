package dockerconfig_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/imagevault/imagevault/internal/dockerconfig"
	"github.com/imagevault/imagevault/internal/imageref"
)

const (
	dockers = ".docker/config.json"
	podmans = "run/containers/auth.json"
	secret  = "hunter2"
)

// newHome makes an empty home the working directory.
func newHome(t *testing.T) {
	home := t.TempDir()
	t.Chdir(home)
	t.Setenv("HOME", home)
	t.Setenv("XDG_RUNTIME_DIR", filepath.Join(home, "run"))
	t.Setenv("PATH", home+":/usr/bin:/bin")
	for _, name := range []string{"DOCKER_CONFIG", "DOCKER_AUTH_CONFIG", "REGISTRY_AUTH_FILE", "XDG_CONFIG_HOME"} {
		t.Setenv(name, "")
	}
}

func write(t *testing.T, path, content string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o700))
}

// auths is a config from pairs of a key and a user.
func auths(pairs ...string) string {
	var entries []string
	for i := 0; i < len(pairs); i += 2 {
		entries = append(entries, fmt.Sprintf(`%q: {"auth": %q}`, pairs[i], base64.StdEncoding.EncodeToString([]byte(pairs[i+1]+":"+secret))))
	}
	return `{"auths": {` + strings.Join(entries, ",\n") + "}}"
}

// installHelper makes a helper that logs each question to the file "asked".
func installHelper(t *testing.T, name, script string) {
	write(t, "docker-credential-"+name, "#!/bin/sh\nserver=$(cat)\necho \"$server\" >>asked\n"+script)
}

func asked(t *testing.T) []string {
	log, err := os.ReadFile("asked")
	require.NoError(t, err)
	return strings.Fields(string(log))
}

func parse(t *testing.T, image string) imageref.Ref {
	ref, err := imageref.Parse(image)
	require.NoError(t, err)
	return ref
}

func load(t *testing.T) *dockerconfig.Keychain {
	return dockerconfig.Load(func(err error) { t.Errorf("unexpected warning: %v", err) })
}

func users(t *testing.T, keychain *dockerconfig.Keychain, image string) (names []string) {
	credentials, _ := keychain.Lookup(t.Context(), parse(t, image))
	for _, credential := range credentials {
		assert.Equal(t, authn.AuthConfig{Username: credential.Username, Password: secret}, credential)
		names = append(names, credential.Username)
	}
	return names
}

func TestEveryConfigIsReadInOrder(t *testing.T) {
	newHome(t)
	assert.Empty(t, users(t, load(t), "r.test/app"))
	t.Setenv("DOCKER_AUTH_CONFIG", auths("r.test", "variable"))
	write(t, dockers, auths("r.test", "docker", "r.test:5000", "other-port", "r.test.example", "other-host"))
	t.Setenv("REGISTRY_AUTH_FILE", "named.json")
	write(t, "named.json", auths("r.test", "named", "https://R.test:443/v2/", "docker"))
	write(t, podmans, auths("r.test", "runtime"))
	write(t, ".config/containers/auth.json", auths("r.test", "lasting"))
	assert.Equal(t, []string{"variable", "docker", "named", "runtime", "lasting"}, users(t, load(t), "r.test/app"))

	t.Setenv("DOCKER_CONFIG", "elsewhere")
	t.Setenv("XDG_CONFIG_HOME", "elsewhere")
	write(t, "elsewhere/config.json", auths("r.test", "moved"))
	assert.Equal(t, []string{"variable", "moved", "docker", "named", "runtime"}, users(t, load(t), "r.test/app"))
}

func TestDockerHubUnderAllItsNames(t *testing.T) {
	newHome(t)
	for _, key := range []string{"https://index.docker.io/v1/", "index.docker.io", "docker.io", "https://registry-1.docker.io/v2/", "registry.hub.docker.com", "docker.io/library"} {
		write(t, podmans, auths(key, "me", "https://index.docker.io/v1/refresh-token", "web"))
		for _, image := range []string{"nginx", "index.docker.io/library/nginx", "registry-1.docker.io/library/nginx"} {
			assert.Equal(t, []string{"me"}, users(t, load(t), image), "%s under %s", image, key)
		}
		assert.Empty(t, users(t, load(t), "quay.io/library/nginx"))
	}
}

func TestKeysWithPaths(t *testing.T) {
	newHome(t)
	config := auths("r.test", "host", "r.test/team", "team", "r.test/team/app", "app", "r.test/tea", "other")
	write(t, podmans, config)
	assert.Equal(t, []string{"app", "team", "host"}, users(t, load(t), "r.test/team/app"))
	write(t, dockers, config)
	assert.Equal(t, []string{"app", "team", "host", "other"}, users(t, load(t), "r.test/team/app"), "Docker takes any key of the host")
}

func TestConfigsAsPeopleWriteThem(t *testing.T) {
	newHome(t)
	powerShell, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(auths("r.test", "me"))
	require.NoError(t, err)
	write(t, podmans, "\n")
	for _, config := range []string{
		"\uFEFF" + auths("r.test", "me"), powerShell,
		`{"auths": {"r.test": {"username": "me", "password": "hunter2"}, "broken.test": 7}}`,
		`{"auths": {"r.test": {"auth": "` + base64.StdEncoding.EncodeToString([]byte("me:hunter2\n")) + `"}}}`,
	} {
		write(t, dockers, config)
		assert.Equal(t, []string{"me"}, users(t, load(t), "r.test/app"), config)
	}
}

func TestAHelperIsAskedOnceForARegistry(t *testing.T) {
	newHome(t)
	installHelper(t, "store", `case $server in
		https://index.docker.io/v1/ | https://old.test) echo '{"Username": "stored", "Secret": "hunter2"}' ;;
		*) echo credentials not found in native keychain; exit 1 ;;
	esac`)
	installHelper(t, "cloud", `echo '{"Username": "<token>", "Secret": "refresh"}'`)
	write(t, dockers, `{"credsStore": "store", "credHelpers": {"cloud.test": "cloud", "file.test": ""}, "auths": {"https://old.test": {}}}`)
	keychain := load(t)
	var group sync.WaitGroup
	for i := range 8 {
		group.Go(func() {
			assert.Equal(t, []string{"stored"}, users(t, keychain, fmt.Sprint("app", i)))
			assert.Equal(t, []string{"stored"}, users(t, keychain, fmt.Sprint("old.test/app", i)))
			assert.Empty(t, users(t, keychain, fmt.Sprint("open.test/app", i)))
			assert.Empty(t, users(t, keychain, "file.test/app"))
		})
	}
	group.Wait()
	credentials, _ := keychain.Lookup(t.Context(), parse(t, "cloud.test/app"))
	assert.Equal(t, []authn.AuthConfig{{IdentityToken: "refresh"}}, credentials)
	assert.Equal(t, []string{"https://index.docker.io/v1/", "https://old.test", "open.test", "cloud.test"}, asked(t))
}

func TestALongRunRenewsAHelpersToken(t *testing.T) {
	newHome(t)
	installHelper(t, "cloud", `echo '{"Username": "me", "Secret": "hunter2"}'`)
	write(t, dockers, `{"credsStore": "cloud"}`)
	synctest.Test(t, func(t *testing.T) {
		keychain := load(t)
		for _, pause := range []time.Duration{0, time.Minute, 30 * time.Minute, time.Minute} {
			time.Sleep(pause)
			assert.Equal(t, []string{"me"}, users(t, keychain, "r.test/app"))
		}
	})
	assert.Len(t, asked(t), 2)
}

func TestWhatCannotBeUsedIsNamedOnceAndSkipped(t *testing.T) {
	for config, want := range map[string]string{
		"{\n\"auths\": hunter2}":                        "config.json is not valid JSON at line 2",
		`{"auths": {"r.test": {"auth": "hunter2`:        "config.json is not valid JSON: it ends too early",
		"{\n\n\"auths\": [\"hunter2\"]}":                "config.json is not a Docker config: line 3 has a value of the wrong type",
		`{"auths": {"r.test": {"auth": "me:hunter2"}}}`: "config.json has a broken entry for r.test",
		`{"credsStore": "absent"}`:                      `config.json names a credential helper that is not installed: "docker-credential-absent" is not on PATH`,
		`{"credsStore": "failing"}`:                     "failed (exit status 3): to see why, run echo r.test | docker-credential-failing get",
		`{"credHelpers": {"r.test": "chatty"}}`:         "gave no JSON: to see its answer, run echo r.test | docker-credential-chatty get",
	} {
		t.Run(want, func(t *testing.T) {
			newHome(t)
			installHelper(t, "failing", "echo hunter2; echo hunter2 >&2; exit 3")
			installHelper(t, "chatty", "echo hunter2")
			write(t, dockers, config)
			t.Setenv("REGISTRY_AUTH_FILE", filepath.Join(os.Getenv("HOME"), dockers))
			write(t, podmans, auths("r.test", "me"))
			var warnings []error
			keychain := dockerconfig.Load(func(err error) { warnings = append(warnings, err) })
			assert.Equal(t, []string{"me"}, users(t, keychain, "r.test/one"))
			_, skipped := keychain.Lookup(t.Context(), parse(t, "r.test/two"))
			require.Len(t, warnings, 1)
			assert.ErrorContains(t, warnings[0], want)
			assert.EqualError(t, errors.Join(skipped...), warnings[0].Error())
			assert.NotContains(t, strings.ReplaceAll(warnings[0].Error(), os.Getenv("HOME"), ""), secret)
		})
	}
}

func TestFilesThatCannotBeReadAreNamed(t *testing.T) {
	newHome(t)
	require.NoError(t, os.MkdirAll(dockers, 0o700)) // as a bind mount of a missing file leaves it
	t.Setenv("REGISTRY_AUTH_FILE", "typo.json")
	_, skipped := dockerconfig.Load(func(error) {}).Lookup(t.Context(), parse(t, "nginx"))
	require.Len(t, skipped, 2)
	assert.ErrorContains(t, skipped[0], "config.json: is a directory")
	assert.EqualError(t, skipped[1], "cannot read typo.json: no such file or directory")
}

func TestAHangingHelperEndsWithTheContext(t *testing.T) {
	newHome(t)
	installHelper(t, "stuck", "exec sleep 600")
	write(t, dockers, `{"credsStore": "stuck"}`)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, skipped := load(t).Lookup(ctx, parse(t, "nginx"))
	assert.ErrorContains(t, errors.Join(skipped...), "did not answer in time")
}
