package main

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/test/lab"
)

func TestForgetAndPrune(t *testing.T) {
	isolate(t)
	origin := lab.StartRegistry(t)
	kept, unwanted := origin.Host+"/shop:v2", origin.Host+"/shop:v1"
	lab.PushIndex(t, kept)
	digest := lab.PushIndex(t, unwanted)
	succeed := func(args ...string) string {
		stdout, _, err := execute(t, "", args...)
		require.NoError(t, err)
		return stdout
	}
	succeed("export", kept, unwanted)

	_, _, err := execute(t, "", "forget", unwanted, origin.Host+"/typo:v1")
	assert.ErrorContains(t, err, "nothing was released")
	_, _, err = execute(t, "", "forget", "--holder", "prod", unwanted)
	assert.ErrorContains(t, err, `but by "command-line"`)
	assert.Regexp(t, "then free [1-9]", succeed("forget", "--dry-run", unwanted))
	assert.Contains(t, succeed("prune"), "in 0 blobs")

	assert.Contains(t, succeed("forget", unwanted), "released "+unwanted+" "+digest)
	assert.Contains(t, succeed("prune", "--dry-run"), "/shop@"+digest)
	assert.Contains(t, succeed("prune"), "/shop@"+digest)
	assert.Contains(t, succeed("prune"), "in 0 blobs")
	succeed("verify", kept)
}

func TestForgettingOneDigestOfATagSparesOtherTags(t *testing.T) {
	isolate(t)
	shop, image := lab.StartRegistry(t).Host+"/shop", lab.RandomImage(t, "linux/amd64")
	old := lab.Push(t, shop+":v1", image)
	lab.Push(t, shop+":latest", image)
	succeed(t, "export", shop+":v1", shop+":latest")
	lab.PushImage(t, shop+":latest")
	succeed(t, "export", shop+":latest")

	stdout, _ := succeed(t, "forget", shop+":latest@"+old)
	assert.Regexp(t, "^released "+shop+":latest "+old+"\nimagevault prune would then free 0 B", stdout)
	_, _, err := execute(t, "", "forget", shop+":latest@"+old)
	assert.ErrorContains(t, err, "not held under that tag but as "+shop+":v1")
	stdout, _ = succeed(t, "forget", shop+"@"+old)
	assert.Contains(t, stdout, "released "+shop+":v1 "+old)
}

func TestPruneSaysWhatItWaitsFor(t *testing.T) {
	isolate(t)
	s, err := store.OpenOrCreate(t.Context(), directory.New(defaultStore))
	require.NoError(t, err)
	printed, stderr := io.Pipe()
	root, ended := newRootCommand(), make(chan error, 1)
	root.SetArgs([]string{"prune"})
	root.SetOut(io.Discard)
	root.SetErr(stderr)
	require.NoError(t, s.Write(t.Context(), func(*store.Writer) error {
		go func() {
			defer stderr.Close()
			ended <- root.ExecuteContext(t.Context())
		}()
		assert.Contains(t, nextLine(t, printed), "waiting for the exports to")
		return nil
	}))
	_, err = io.Copy(io.Discard, printed)
	require.NoError(t, err)
	assert.NoError(t, <-ended)
}
