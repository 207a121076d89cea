package main

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/wire"
)

// modified maps each file below a directory to the time of its last write.
func modified(t *testing.T, root string) map[string]time.Time {
	t.Helper()
	times := map[string]time.Time{}
	require.NoError(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			times[path] = info.ModTime()
		}
		return err
	}))
	return times
}

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.NotEmpty(t, paths, pattern)
	return paths
}

// storeWithSnapshot exports two images, and takes the snapshot "nightly" of both, with archives.
func storeWithSnapshot(t *testing.T) (host string, shop, blog wire.Image) {
	isolate(t)
	host = lab.StartRegistry(t).Host
	shop = wire.Image{Reference: host + "/shop:v1", Digest: lab.PushIndex(t, host+"/shop:v1")}
	blog = wire.Image{Reference: host + "/blog:v1", Digest: lab.PushImage(t, host+"/blog:v1")}
	succeed(t, "export", shop.Reference, blog.Reference)
	nightly := wire.Snapshot{Name: "nightly", Holder: "snapshot/prod/nightly/1", Parts: 2, Desired: 2, Archives: "exports/nightly"}
	for part, image := range []wire.Image{shop, blog} {
		nightly.Part = part
		require.Nil(t, runSnapshotJob(t, wire.WriteSnapshot, nightly, image).Failure)
	}
	return host, shop, blog
}

func TestCopyCarriesSnapshots(t *testing.T) {
	host, shop, _ := storeWithSnapshot(t)
	part := glob(t, defaultStore+"/imagevault/snapshots/*/part-0.json")[0]
	data, err := os.ReadFile(part)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(part, bytes.Replace(data, []byte("{"), []byte(`{"fromALaterVersion":true,`), 1), 0o600))

	bucket := "s3://" + objectStore(t).NewBucket(t)
	for _, prefix := range []string{"", "TO_"} {
		t.Setenv(prefix+"AWS_ENDPOINT_URL", objectStore(t).Endpoint)
		t.Setenv(prefix+"AWS_ACCESS_KEY_ID", lab.AccessKey)
		t.Setenv(prefix+"AWS_SECRET_ACCESS_KEY", lab.SecretKey)
	}
	succeed(t, "copy", "--to", bucket)
	_, stderr := succeed(t, "copy", "--store", bucket, "--to", "second")
	assert.Contains(t, stderr, "snapshot nightly")
	restored, _ := succeed(t, "restore", "--store", "second", "--to", host+"/back", "--snapshot", "nightly")
	assert.Contains(t, restored, "/shop:v1 "+shop.Digest)
	for _, original := range append(glob(t, defaultStore+"/imagevault/snapshots/*/*"), glob(t, defaultStore+"/exports/nightly/*")...) {
		want, err := os.ReadFile(original)
		require.NoError(t, err)
		got, err := os.ReadFile("second" + strings.TrimPrefix(original, defaultStore))
		require.NoError(t, err)
		assert.True(t, bytes.Equal(want, got), original)
	}

	before := modified(t, "second")
	succeed(t, "copy", "--to", "second")
	for path, written := range modified(t, "second") {
		if !strings.Contains(path, "/leases/write/") {
			assert.Equal(t, before[path], written, "a repeat wrote %s", path)
		}
	}
}

func TestCopyOfSomeImagesLeavesOutIncompleteSnapshots(t *testing.T) {
	host, shop, blog := storeWithSnapshot(t)
	for _, names := range [][]string{{shop.Reference, blog.Reference}, {host + "/shop*"}} {
		_, stderr := succeed(t, append([]string{"copy", "--to", "second"}, names...)...)
		assert.Contains(t, stderr, "left out snapshot nightly")
		listed, _ := succeed(t, "list", "--store", "second", "--snapshots")
		assert.NotContains(t, listed, "nightly")
	}
	succeed(t, "copy", "--to", "second", host+"/blog*")
	succeed(t, "restore", "--store", "second", "--to", host+"/back", "--snapshot", "nightly")
}

func TestCopyNamesWhatIsWrongWithASnapshot(t *testing.T) {
	for name, c := range map[string]struct {
		lose, damage  string
		says          string
		fails, listed bool
	}{
		"unfinished":     {lose: "imagevault/snapshots/*/snapshot.json", says: "left out 1 unfinished snapshot"},
		"damaged record": {damage: "imagevault/snapshots/*/snapshot.json", says: "is not a valid snapshot", fails: true},
		"damaged part":   {damage: "imagevault/snapshots/*/part-1.json", says: "part-1.json", fails: true},
		"lost hold":      {lose: "imagevault/holds/*/*/*/snapshot*", says: "left out snapshot nightly", fails: true},
		"damaged image":  {lose: "docker/registry/v2/repositories/*/blog/_manifests/revisions/*/*/link", says: "left out snapshot nightly", fails: true},
		"lost archive":   {lose: "exports/nightly/*", says: "without 1 archive", listed: true},
	} {
		t.Run(name, func(t *testing.T) {
			_, shop, _ := storeWithSnapshot(t)
			if c.lose != "" {
				require.NoError(t, os.Remove(glob(t, defaultStore+"/"+c.lose)[0]))
			} else {
				require.NoError(t, os.WriteFile(glob(t, defaultStore+"/"+c.damage)[0], []byte("{"), 0o600))
			}
			stdout, stderr, err := execute(t, "", "copy", "--to", "second")
			if assert.Equal(t, c.fails, err != nil, "%v", err) && c.fails {
				stderr = err.Error()
			}
			assert.Contains(t, stderr, c.says)
			assert.Contains(t, stdout, shop.Reference)
			listed, _ := succeed(t, "list", "--store", "second", "--snapshots")
			assert.Equal(t, c.listed, strings.Contains(listed, "nightly"))
		})
	}
}
