package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
)

func TestExportEndsWithWhatItMovedAndSaved(t *testing.T) {
	isolate(t)
	host, image := lab.StartRegistry(t).Host, lab.RandomImage(t, "linux/amd64")
	lab.Push(t, host+"/a:v1", image)
	lab.Push(t, host+"/b:v1", image)

	_, stderr, err := execute(t, "", "export", host+"/a:v1")
	require.NoError(t, err)
	assert.Regexp(t, `\n1 image, [\d.]+ KiB copied\n$`, stderr)
	assert.NotContains(t, stderr, "\x1b", "bars are for terminals")

	_, stderr, err = execute(t, "", "export", host+"/a:v1", host+"/b:v1", host+"/absent:v1")
	require.Error(t, err)
	assert.Regexp(t, `\n2 images, no new data, [\d.]+ KiB deduplicated\n$`, stderr)
}
