package main

import (
	"archive/zip"
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/test/lab"
)

// format1 is a store as imagevault 0.1 wrote it. NEVER REGENERATE IT: it stands for the backups
// that users already have, so if it cannot be read, the code is wrong. A new format gets a new file.
//
//go:embed testdata/format1.zip
var format1 []byte

func unpackFormat1(t *testing.T) {
	require.Equal(t, "447673a31278085befe16a526101d33d16cd6d88103241aa5802b5882471ed34", digest.FromBytes(format1).Encoded(), "the fixture must never change")
	files, err := zip.NewReader(bytes.NewReader(format1), int64(len(format1)))
	require.NoError(t, err)
	require.NoError(t, os.CopyFS(defaultStore, files))
}

func TestAStoreInFormat1StaysReadable(t *testing.T) {
	const (
		signed     = "sha256:3d34a42a6fe6a76c90d0d1a062ea9774973f7ab4400dc9c2b1a05014a1581837"
		signature  = "sha256:c598b15e33a7f4fc1fb37246a8024f101e036115755fe3f5268be86695cea8ad"
		referrer   = "sha256:289aa32ff815d8ba39162eb1794fbf3ff9213dab643a451f92b61848913c1c3a"
		partial    = "sha256:c91b209408ae8b702922addc5814ef62193acd5bc973c05778da55038979314d"
		partialARM = "sha256:622526416455be08114708b8b7604dea36d5801d549a512fc6da9fc4693894d0"
		beforeMove = "sha256:ab3ffac372dfc40f111cff103a841bb7b7ea085355747381fc96013fcd627e34"
		afterMove  = "sha256:598591dcc882333236390d20b71b809e35778927f520b3887aa08747b8f68524"
	)
	isolate(t)
	unpackFormat1(t)

	t.Run("list", func(t *testing.T) {
		stdout, _ := succeed(t, "list", "-o", "json")
		var holds []store.Hold
		require.NoError(t, json.Unmarshal([]byte(stdout), &holds))
		var listed []string
		for _, hold := range holds {
			listed = append(listed, fmt.Sprint(hold.Reference, " ", hold.Digest, " ", hold.Holder, " ", hold.Platforms))
		}
		assert.ElementsMatch(t, []string{
			"localhost/signed:v1 " + signed + " prod [linux/amd64 linux/arm64]",
			"localhost/signed:v1 " + signed + " command-line [linux/amd64 linux/arm64]",
			"localhost/signed@" + signed + " " + signed + " snapshot/prod/nightly/1 [linux/amd64 linux/arm64]",
			"localhost/partial:v1 " + partial + " prod [linux/arm64]",
			"localhost:5000/moved:v1 " + afterMove + " prod [linux/amd64]",
			"localhost:5000/moved:v1 " + beforeMove + " prod [linux/amd64]",
			"localhost:5000/moved@" + beforeMove + " " + beforeMove + " snapshot/prod/nightly/1 [linux/amd64]",
		}, listed)
	})
	t.Run("a prune keeps every blob, and each verifies", func(t *testing.T) {
		blobs := storedBlobs(t)
		succeed(t, "prune")
		assert.Equal(t, blobs, storedBlobs(t))
		_, stderr := succeed(t, "verify")
		assert.Contains(t, stderr, "6 images sound")
	})
	t.Run("restore", func(t *testing.T) {
		host := lab.StartRegistry(t).Host
		succeed(t, "restore", "--to", host, "localhost/signed:v1", "*/moved:v1", "localhost/partial@"+partialARM)
		byTime, _ := succeed(t, "list", "--snapshots", "--at", "2100-01-01", "--namespace", "shop")
		assert.Regexp(t, `\nshop +- +- +localhost`, byTime)
		succeed(t, "restore", "--to", host+"/then", "--snapshot", "nightly", "--namespace", "shop")
		for _, restored := range [][2]string{
			{"localhost/signed:v1", signed},
			{"localhost/signed:" + strings.Replace(signed, ":", "-", 1) + ".sig", signature},
			{"localhost/signed@" + referrer, referrer},
			{"localhost/partial@" + partialARM, partialARM},
			{"localhost__5000/moved:v1", afterMove},
			{"localhost__5000/moved@" + beforeMove, beforeMove},
			{"then/localhost__5000/moved:v1", beforeMove},
		} {
			assert.Equal(t, restored[1], lab.Pull(t, host+"/"+restored[0]), restored[0])
		}
	})
	t.Run("verify reads every blob", func(t *testing.T) {
		for _, blob := range storedBlobs(t) {
			data, err := os.ReadFile(blob)
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(blob, make([]byte, len(data)), 0o600))
			stdout, _, _ := execute(t, "", "verify")
			assert.Contains(t, stdout, "damaged", blob)
			require.NoError(t, os.WriteFile(blob, data, 0o600))
		}
		succeed(t, "verify")
	})
}

func storedBlobs(t *testing.T) []string {
	blobs, err := filepath.Glob(defaultStore + "/docker/registry/v2/blobs/*/*/*/data")
	require.NoError(t, err)
	require.NotEmpty(t, blobs)
	return blobs
}
