package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
)

func catalog(t *testing.T, host string) []string {
	registry, err := name.NewRegistry(host)
	require.NoError(t, err)
	repositories, err := remote.Catalog(t.Context(), registry)
	require.NoError(t, err)
	return repositories
}

func TestRestoreUnderOtherNames(t *testing.T) {
	isolate(t)
	old, next := lab.StartRegistry(t).Host, lab.StartRegistry(t).Host
	api1, api2, db := old+"/shop/api:v1", old+"/shop/api:v2", old+"/shop-db/sql:7"
	digests := map[string]string{api1: lab.PushImage(t, api1), api2: lab.PushImage(t, api2), db: lab.PushImage(t, db)}
	pinned := old + "/web:v1@" + lab.PushIndex(t, old+"/web:v1")
	_, digests[pinned], _ = strings.Cut(pinned, "@")
	images := []string{api1, api2, db, pinned}
	succeed(t, append([]string{"export"}, images...)...)

	t.Run("one bad name, and nothing is pushed", func(t *testing.T) {
		for says, flags := range map[string][]string{
			"would both go to " + next + "/one": {"--to", next, "--map", old + "/shop/api=" + next + "/one", "--map", old + "/web=" + next + "/one"},
			old + "/web: no --map matches it":   {"--map", old + "/shop=" + next},
			"more than 255 characters":          {"--map", old + "=" + next + "/" + strings.Repeat("x", 245)},
			"in a cycle":                        {"-o", "kustomize", "--to", next, "--map", old + "/shop/api=" + old + "/web", "--map", old + "/web=" + old + "/shop/api"},
		} {
			stdout, _, err := execute(t, "", append([]string{"restore"}, flags...)...)
			assert.ErrorContains(t, err, says)
			assert.Empty(t, stdout)
		}
		assert.Empty(t, catalog(t, next))
	})
	t.Run("original names, and a second registry in the same run", func(t *testing.T) {
		lost, err := name.NewDigest(old + "/shop/api@" + digests[api1])
		require.NoError(t, err)
		require.NoError(t, remote.Delete(lost))
		args := []string{"restore", "--original-names", "--map", old + "/shop-db=" + next + "/data", "--map", "typo.test=" + next}
		stdout, stderr := succeed(t, append(args, "--dry-run")...)
		assert.ElementsMatch(t, []string{old + "/shop/api", old + "/web", next + "/data/sql"}, strings.Fields(stdout))
		assert.Contains(t, stderr, "--map typo.test matches none of the images")
		assert.Empty(t, catalog(t, next))

		stdout, _ = succeed(t, args...)
		assert.Contains(t, stdout, api1+" "+digests[api1]+"\n")
		assert.Equal(t, digests[api1], lab.Pull(t, api1))
		assert.Equal(t, digests[db], lab.Pull(t, next+"/data/sql:7"))
		assert.Equal(t, []string{"data/sql"}, catalog(t, next))
	})
	t.Run("kustomize points manifests at flat names", func(t *testing.T) {
		args := []string{"restore", "--to", next + "/acme", "--flatten", "-o", "kustomize"}
		planned, _ := succeed(t, append(args, "--dry-run")...)
		assert.NotContains(t, strings.Join(catalog(t, next), " "), "acme/")
		block, stderr := succeed(t, args...)
		assert.Equal(t, planned, block)
		assert.Contains(t, stderr, ":v2 "+digests[api2]+"\n")
		for i, image := range lab.Kustomize(t, block, images...) {
			assert.Regexp(t, "^"+next+"/acme/[^/]+$", image)
			assert.Equal(t, digests[images[i]], lab.Pull(t, image))
		}
	})
	t.Run("kustomize leaves alone what was not chosen, or failed", func(t *testing.T) {
		args := []string{"restore", "--map", old + "=" + next + "/part", "-o", "kustomize"}
		block, _ := succeed(t, append(args, api1)...)
		assert.Equal(t, []string{next + "/part/shop/api:v1", api2, db}, lab.Kustomize(t, block, api1, api2, db))

		for _, d := range []string{digests[api2], digests[db]} {
			require.NoError(t, os.RemoveAll(filepath.Join(defaultStore, "docker/registry/v2/blobs/sha256", d[7:9], d[7:])))
		}
		block, _, err := execute(t, "", args...)
		assert.EqualError(t, err, "2 of 4 images failed")
		assert.Equal(t, []string{next + "/part/shop/api:v1", api2, db}, lab.Kustomize(t, block, api1, api2, db))
	})
}

func TestASchemeDecidesForItsOwnHost(t *testing.T) {
	flags := nameFlags{to: "http://plain.test/x", mappings: []string{"a.test=tls.test", "b.test=https://localhost:5000", "c.test=http://mapped.test"}, plainHosts: []string{"named.test"}}
	rules, err := flags.rules()
	require.NoError(t, err)
	for host, want := range map[string]bool{
		"plain.test": true, "mapped.test": true, "named.test": true, "localhost:5001": true, "tls.test": false, "localhost:5000": false,
	} {
		assert.Equal(t, want, flags.plainHTTP(rules)(host), host)
	}
}
