package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	nightlyHolder = "snapshot/prod/nightly/1"
	nightlyHolds  = "imagevault/holds/*/*/*/snapshot*"
)

// lose deletes what a pattern matches in the default store.
func lose(t *testing.T, pattern string) {
	t.Helper()
	paths := glob(t, defaultStore+"/"+pattern)
	require.NotEmpty(t, paths, pattern)
	for _, path := range paths {
		require.NoError(t, os.RemoveAll(path))
	}
}

func TestLostHoldsOfASnapshotAreNamedKeptAndRecovered(t *testing.T) {
	host, shop, blog := storeWithSnapshot(t)
	blobs := storedBlobs(t)
	lose(t, nightlyHolds)

	stdout, _, err := execute(t, "", "verify")
	assert.ErrorContains(t, err, "imagevault recover")
	assert.Contains(t, stdout, host+"/shop@"+shop.Digest+" has lost the hold of snapshot nightly")
	assert.Contains(t, stdout, host+"/blog@"+blog.Digest+" has lost the hold of snapshot nightly")
	succeed(t, "prune") // the command line still holds both
	succeed(t, "forget", "*")
	for _, args := range [][]string{{"prune", "--dry-run"}, {"prune"}} {
		_, _, err = execute(t, "", args...)
		assert.ErrorContains(t, err, nightlyHolder, args)
	}
	require.Equal(t, blobs, storedBlobs(t))

	stdout, _ = succeed(t, "recover")
	assert.NotContains(t, stdout, "command-line")
	succeed(t, "verify")
	succeed(t, "prune")
	succeed(t, "restore", "--archive", "x.tar", "--snapshot", "nightly")
}

func TestForcedPruneNamesWhatASnapshotLoses(t *testing.T) {
	_, shop, _ := storeWithSnapshot(t)
	lose(t, nightlyHolds)
	succeed(t, "forget", shop.Reference)
	_, stderr := succeed(t, "prune", "--force")
	assert.Contains(t, stderr, shop.Digest+", which snapshot nightly")
	succeed(t, "recover")
	succeed(t, "verify")
}

func TestImageThatASnapshotForgotIsNotLost(t *testing.T) {
	host, shop, _ := storeWithSnapshot(t)
	succeed(t, "forget", "--holder", nightlyHolder, host+"/shop@"+shop.Digest)
	succeed(t, "prune")
	succeed(t, "verify")
	stdout, _ := succeed(t, "recover")
	assert.Empty(t, stdout)
	succeed(t, "forget", shop.Reference)
	stdout, _ = succeed(t, "prune")
	assert.Contains(t, stdout, shop.Digest)
	succeed(t, "verify")
	succeed(t, "forget", "--holder", nightlyHolder, "*")
	left, err := filepath.Glob(defaultStore + "/imagevault/snapshots/*/*")
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestVerifyReadsSnapshots(t *testing.T) {
	_, shop, _ := storeWithSnapshot(t)
	for _, name := range []string{"part-1.json", "snapshot.json"} {
		path := glob(t, defaultStore+"/imagevault/snapshots/*/"+name)[0]
		sound, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, spoil := range []func() error{func() error { return os.WriteFile(path, []byte("{"), 0o600) }, func() error { return os.Remove(path) }} {
			require.NoError(t, spoil())
			_, _, err = execute(t, "", "verify")
			assert.ErrorContains(t, err, filepath.Base(filepath.Dir(path))+"/"+name)
			succeed(t, "verify", shop.Reference)
			succeed(t, "prune")
		}
		require.NoError(t, os.WriteFile(path, sound, 0o600))
		succeed(t, "verify")
	}
}
