package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const identityFile = defaultStore + "/imagevault/store.json"

func TestStoreWithoutItsIdentityIsReadAndNotChanged(t *testing.T) {
	for name, spoil := range map[string]func() error{
		"missing": func() error { return os.Remove(identityFile) },
		"damaged": func() error { return os.WriteFile(identityFile, []byte(`{"form`), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			host, shop, _ := storeWithSnapshot(t)
			require.NoError(t, spoil())
			before := modified(t, defaultStore)

			stdout, stderr := succeed(t, "list")
			assert.Contains(t, stdout, shop.Reference)
			assert.Contains(t, stderr, "store.json is "+name)
			succeed(t, "restore", "--to", host+"/back", "--snapshot", "nightly")
			succeed(t, "copy", "--to", "second")
			_, stderr, err := execute(t, "", "verify")
			assert.ErrorContains(t, err, "store.json is "+name)
			assert.Contains(t, stderr, "4 images sound")
			for _, args := range [][]string{{"prune"}, {"prune", "--force"}, {"forget", "*"}} {
				_, _, err = execute(t, "", args...)
				assert.ErrorContains(t, err, "imagevault recover", args)
			}
			assert.Equal(t, before, modified(t, defaultStore))

			succeed(t, "recover")
			succeed(t, "verify")
			succeed(t, "prune")
		})
	}
}

func TestStrayFilesBlockNothing(t *testing.T) {
	host, shop, _ := storeWithSnapshot(t)
	succeed(t, "prune")
	var strays []string
	require.NoError(t, filepath.WalkDir(defaultStore+"/imagevault", func(path string, entry fs.DirEntry, err error) error {
		if entry.IsDir() {
			strays = append(strays, path+"/.DS_Store", path+"/._x.json", path+"/Thumbs.db")
		} else {
			strays = append(strays, filepath.Dir(path)+"/._"+entry.Name())
		}
		return err
	}))
	for _, stray := range strays {
		require.NoError(t, os.WriteFile(stray, []byte("stray"), 0o600))
	}
	for _, args := range [][]string{
		{"list"}, {"list", "--snapshots"}, {"verify"}, {"restore", "--to", host + "/back"}, {"copy", "--to", "second"},
		{"export", shop.Reference}, {"forget", "*"}, {"prune"},
	} {
		_, stderr := succeed(t, args...)
		assert.NotContains(t, stderr, "left out", args)
	}
}

func TestDamagedHoldIsNamedByItsImage(t *testing.T) {
	_, shop, blog := storeWithSnapshot(t)
	before, _ := succeed(t, "list")
	for _, hold := range glob(t, defaultStore+"/imagevault/holds/*/*/*/*") {
		require.NoError(t, os.WriteFile(hold, []byte("{"), 0o600))
	}
	for _, args := range [][]string{{"list"}, {"verify"}, {"prune"}, {"restore", "--archive", "x.tar", shop.Reference}} {
		stdout, _, err := execute(t, "", args...)
		assert.ErrorContains(t, err, shop.Reference+" "+shop.Digest+`, held by "command-line"`, args)
		assert.ErrorContains(t, err, "/blog@"+blog.Digest+`, held by "snapshot/prod/nightly/1"`, args)
		assert.NotContains(t, stdout, "lost")
	}
	succeed(t, "recover")
	after, _ := succeed(t, "list")
	// A recovered hold has the time of its image's link, which can be a second before its own.
	exported := regexp.MustCompile(`\d{4}-\S+Z`)
	rows := func(table string) []string { return strings.Split(exported.ReplaceAllString(table, ""), "\n") }
	assert.ElementsMatch(t, rows(before), rows(after))
}

func TestLostHoldsAreNamedKeptAndRecovered(t *testing.T) {
	isolate(t)
	unpackFormat1(t)
	before, _ := succeed(t, "restore", "--archive", "all.tar")
	blobs := storedBlobs(t)
	require.NoError(t, os.RemoveAll(defaultStore+"/imagevault/holds"))

	stdout, _, err := execute(t, "", "verify")
	assert.ErrorContains(t, err, "imagevault recover")
	assert.Regexp(t, `^localhost/partial:v1 sha256:\w+ has lost its hold\n`+`localhost/signed:v1 sha256:\w+ has lost its hold\n`+
		`(localhost:5000/moved:v1 sha256:\w+ has lost its hold\n){2}`+`((localhost/signed|localhost:5000/moved)@sha256:\w+ has lost the hold of snapshot nightly .*\n){2}$`, stdout)
	stdout, _, err = execute(t, "", "verify", "*/signed:*")
	assert.Error(t, err)
	assert.Regexp(t, `^localhost/signed:v1 sha256:\w+ has lost its hold\n$`, stdout)
	for _, args := range [][]string{{"prune"}, {"prune", "--dry-run"}} {
		_, _, err = execute(t, "", args...)
		assert.ErrorContains(t, err, "--force", args)
	}
	require.Equal(t, blobs, storedBlobs(t))
	for _, args := range [][]string{{"restore", "--archive", "x.tar"}, {"restore", "--archive", "x.tar", "localhost/signed:v1"}, {"copy", "--to", "second"}} {
		_, stderr, err := execute(t, "", args...)
		assert.Error(t, err, args)
		assert.Contains(t, stderr, "imagevault recover", args)
	}

	succeed(t, "recover")
	succeed(t, "verify")
	succeed(t, "prune")
	assert.Equal(t, blobs, storedBlobs(t), "the new holds keep every platform and attachment")
	after, _ := succeed(t, "restore", "--archive", "all.tar")
	assert.ElementsMatch(t, strings.Split(before, "\n"), strings.Split(after, "\n"))
	succeed(t, "copy", "--to", "second")
	succeed(t, "restore", "--store", "second", "--archive", "x.tar", "--snapshot", "nightly")
}

func TestForcedPruneDeletesWhatHasLostItsHold(t *testing.T) {
	isolate(t)
	unpackFormat1(t)
	require.NoError(t, os.RemoveAll(defaultStore+"/imagevault/holds"))
	stdout, stderr := succeed(t, "prune", "--dry-run", "--force")
	assert.Contains(t, stdout, "would delete tag localhost/signed:v1")
	assert.Contains(t, stderr, "localhost/signed:v1")
	succeed(t, "prune", "--force")
	assert.NoDirExists(t, defaultStore+"/docker")
	succeed(t, "verify")
}

func TestForgottenImagesAreNotLost(t *testing.T) {
	isolate(t)
	unpackFormat1(t)
	for _, holder := range []string{"prod", "command-line", "snapshot/prod/nightly/1"} {
		succeed(t, "forget", "--holder", holder, "*")
		succeed(t, "verify")
	}
	succeed(t, "prune")
	assert.NoDirExists(t, defaultStore+"/docker")
	assert.NoDirExists(t, defaultStore+"/imagevault/released")
}

func TestStoreThatHasLostAllItsRecordsIsAdoptedOnlyOnRequest(t *testing.T) {
	isolate(t)
	unpackFormat1(t)
	lose(t, "imagevault")
	for _, args := range [][]string{{"list"}, {"verify"}, {"recover"}, {"export", "127.0.0.1:1/app:v1"}} {
		_, _, err := execute(t, "", args...)
		assert.ErrorContains(t, err, "create an empty imagevault/store.json", args)
	}
	require.NoDirExists(t, defaultStore+"/imagevault")
	require.NoError(t, os.Mkdir(defaultStore+"/imagevault", 0o700))
	require.NoError(t, os.WriteFile(identityFile, nil, 0o600))
	succeed(t, "recover")
	succeed(t, "verify", "localhost/signed:v1")
}

func TestHarmlessCausesOfALossAreNamed(t *testing.T) {
	isolate(t)
	unpackFormat1(t)
	lose(t, "imagevault/holds")
	for _, command := range []string{"verify", "prune"} {
		_, _, err := execute(t, "", command)
		assert.ErrorContains(t, err, "earlier version", command)
		assert.ErrorContains(t, err, "modification times", command)
	}
}
