package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
)

func TestRestoreOfChosenImages(t *testing.T) {
	isolate(t)
	host := lab.StartRegistry(t).Host
	back := host + "/back/" + strings.Replace(host, ":", "__", 1)
	old := lab.PushImage(t, host+"/shop/api:v1")
	exportFor(t, "staging", host+"/shop/api:v1")
	api, db := lab.PushImage(t, host+"/shop/api:v1"), lab.PushImage(t, host+"/db:7")
	index := lab.RandomIndex(t, "linux/amd64", "linux/arm64")
	lab.Push(t, host+"/shop/web:v1", index)
	succeed(t, "export", host+"/shop/api:v1", host+"/shop/web:v1", host+"/db:7")

	t.Run("a dry run lists repositories and contacts no registry", func(t *testing.T) {
		stdout, stderr := succeed(t, "restore", "--dry-run", "--to", "127.0.0.1:1/back", "*/shop/*")
		assert.Equal(t, back+"/shop/api\n"+back+"/shop/web\n", strings.ReplaceAll(stdout, "127.0.0.1:1/", host+"/"))
		assert.Equal(t, 1, strings.Count(stderr, "holders disagree"))
	})
	t.Run("a glob, and holders that disagree", func(t *testing.T) {
		stdout, stderr := succeed(t, "restore", "--to", host+"/back", host+"/shop/a*", host+"/shop/api:v1")
		assert.Equal(t, 3, strings.Count(stdout, "\n"), stdout)
		assert.Equal(t, api, lab.Pull(t, back+"/shop/api:v1"))
		assert.Equal(t, old, lab.Pull(t, back+"/shop/api@"+old))
		assert.Contains(t, stderr, `"command-line" has `+api+`, "staging" has `+old+"; the tag gets "+api)
	})
	t.Run("one platform by its digest", func(t *testing.T) {
		list, err := index.IndexManifest()
		require.NoError(t, err)
		child := list.Manifests[1].Digest.String()
		succeed(t, "restore", "--to", host+"/back", host+"/shop/web@"+child)
		assert.Equal(t, child, lab.Pull(t, back+"/shop/web@"+child))
	})
	t.Run("names that are not there", func(t *testing.T) {
		stdout, stderr, err := execute(t, "", "restore", "--to", host+"/back", "webb:v1", "*/cart/*", "shop/*", host+"/db:7")
		assert.EqualError(t, err, "3 of 4 images failed")
		assert.Contains(t, stdout, db)
		assert.Contains(t, stderr, "webb:v1 is not in the store; the nearest are "+host+"/shop/web:v1, ")
		assert.Contains(t, stderr, "*/cart/* matches nothing in the store")
		assert.Contains(t, stderr, "start with a host")
	})
	t.Run("standard output is only the archive", func(t *testing.T) {
		results, _ := succeed(t, "restore", "--archive", "db.tar", host+"/db:7")
		assert.Equal(t, host+"/db:7 "+db+"\n", results)
		stdout, stderr := succeed(t, "restore", "--archive", "-", host+"/db:7")
		file, err := os.ReadFile("db.tar")
		require.NoError(t, err)
		assert.Equal(t, string(file), stdout)
		assert.Contains(t, stderr, results)
	})
	t.Run("an image for another system is named", func(t *testing.T) {
		lab.Push(t, host+"/iis:1", lab.RandomImage(t, "windows/amd64"))
		succeed(t, "export", "--store", "mixed", host+"/iis:1", host+"/db:7")
		_, stderr := succeed(t, "restore", "--store", "mixed", "--archive", "mixed.tar")
		assert.Contains(t, stderr, host+"/iis:1 is in the archive, but not in its manifest.json")
	})
	t.Run("a damaged image is listed, and costs no other", func(t *testing.T) {
		require.NoError(t, os.RemoveAll(filepath.Join(defaultStore, "docker/registry/v2/blobs/sha256", db[7:9], db[7:])))
		for _, place := range [][]string{{"--to", host + "/again"}, {"--archive", "all.tar"}} {
			stdout, stderr, err := execute(t, "", append([]string{"restore"}, place...)...)
			assert.EqualError(t, err, "1 of 5 images failed")
			assert.Equal(t, 4, strings.Count(stdout, "\n"))
			assert.Contains(t, stderr, "These failed:\n  "+host+"/db:7\n")
		}
		_, _, err := execute(t, "", "restore", "--archive", "none.tar", host+"/db:7")
		assert.Error(t, err)
		assert.NoFileExists(t, "none.tar")
	})
}

func TestCopyBetweenTwoProvidersAndToADisk(t *testing.T) {
	isolate(t)
	useBucket(t)
	second, host := lab.StartMinIO(t), lab.StartRegistry(t).Host
	digest := lab.PushIndex(t, host+"/shop:v1")
	lab.PushImage(t, host+"/db:7")
	succeed(t, "export", host+"/shop:v1", host+"/db:7")

	bucket := second.NewBucket(t)
	toSecond := []string{"copy", "--to", "s3://" + bucket + "/dr", "--to-s3-endpoint", second.Endpoint}
	_, _, err := execute(t, "", toSecond...)
	assert.ErrorContains(t, err, "keys of its own")
	keys := second.NewKeys(t, `{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":["s3:*"],"Resource":["arn:aws:s3:::*"]}]}`)
	t.Setenv("TO_AWS_ACCESS_KEY_ID", keys.ID)
	t.Setenv("TO_AWS_SECRET_ACCESS_KEY", keys.Secret)
	t.Setenv("TO_AWS_SESSION_TOKEN", keys.Token)
	succeed(t, toSecond...)
	_, stderr := succeed(t, toSecond...)
	assert.Contains(t, stderr, "2 images, no new data")
	want, _ := succeed(t, "list", "-o", "json")
	got, _ := succeed(t, "list", "-o", "json", "--store", "s3://"+bucket+"/dr", "--s3-endpoint", second.Endpoint)
	assert.Equal(t, want, got)

	_, _, err = execute(t, "", "copy", "--to", "disk", "absent:1")
	assert.EqualError(t, err, "nothing to copy")
	assert.NoDirExists(t, "disk")
	stdout, _ := succeed(t, "copy", "--to", "disk", host+"/shop@"+digest)
	assert.Equal(t, host+"/shop:v1 "+digest+"\n", stdout)
}
