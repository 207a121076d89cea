package main

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
)

const storedTags = "docker/registry/v2/repositories/*/*/_manifests/tags/*"

// storeWithMovedTag exports a tag twice, with a move in between.
func storeWithMovedTag(t *testing.T) (host, app, older, newer string) {
	isolate(t)
	host = lab.StartRegistry(t).Host
	app = host + "/app:v1"
	older = lab.PushImage(t, app)
	succeed(t, "export", app)
	newer = lab.PushImage(t, app)
	succeed(t, "export", app)
	return host, app, older, newer
}

func holdsOn(d string) string { return "imagevault/holds/*/*/" + strings.Replace(d, ":", "-", 1) }

func TestTagWhoseDigestHasLostItsHoldFails(t *testing.T) {
	host, app, older, newer := storeWithMovedTag(t)
	lose(t, holdsOn(newer))
	stdout, _, err := execute(t, "", "verify", app)
	assert.ErrorContains(t, err, "imagevault recover")
	assert.Contains(t, stdout, newer+" has lost its hold")
	for _, command := range [][]string{{"restore", "--to", host + "/back"}, {"restore", "--archive", "x.tar"}, {"copy", "--to", "second"}} {
		for _, names := range [][]string{{app}, {"*"}, nil} {
			args := slices.Concat(command, names)
			stdout, stderr, err := execute(t, "", args...)
			assert.Error(t, err, args)
			assert.Regexp(t, "failed "+app+": .*imagevault recover", stderr, args)
			assert.NotContains(t, stdout, ":v1 "+older, args)
		}
	}
	succeed(t, "restore", "--archive", "x.tar", app+"@"+older)
	succeed(t, "recover")
	stdout, _ = succeed(t, "copy", "--to", "second", app)
	assert.Contains(t, stdout, newer)

	lose(t, holdsOn(older))
	_, stderr := succeed(t, "restore", "--archive", "x.tar")
	assert.Contains(t, stderr, older+" has lost its hold", "an earlier digest is only a warning")
	succeed(t, "recover")
	succeed(t, "forget", app+"@"+newer)
	succeed(t, "verify", app)
	stdout, _ = succeed(t, "restore", "--archive", "x.tar", app)
	assert.Contains(t, stdout, older, "a released digest gives way")
}

func TestRecoverPointsALostTagAtItsNewestLink(t *testing.T) {
	_, app, a, b := storeWithMovedTag(t)
	for _, order := range [][2]string{{a, b}, {b, a}} {
		for i, d := range order {
			link := glob(t, defaultStore+"/"+storedTags+"/index/"+strings.Replace(d, ":", "/", 1)+"/link")[0]
			at := time.Now().Add(time.Duration(i-2) * time.Hour)
			require.NoError(t, os.Chtimes(link, at, at))
		}
		lose(t, "imagevault/holds")
		lose(t, storedTags+"/current")
		stdout, _ := succeed(t, "recover")
		assert.Contains(t, stdout, "pointed "+app+" at "+order[1])
		stdout, _ = succeed(t, "restore", "--archive", "x.tar", app)
		assert.Contains(t, stdout, order[1])
	}
}

func TestRecoverKeepsTagsAndSignaturesThatHaveLostOneKindOfLink(t *testing.T) {
	for _, kind := range []string{"index", "current"} {
		t.Run(kind, func(t *testing.T) {
			isolate(t)
			unpackFormat1(t)
			tags, blobs := glob(t, defaultStore+"/"+storedTags+"/current/link"), storedBlobs(t)
			lose(t, "imagevault/holds")
			lose(t, storedTags+"/"+kind)
			succeed(t, "recover")
			succeed(t, "prune")
			assert.Equal(t, tags, glob(t, defaultStore+"/"+storedTags+"/current/link"))
			assert.Equal(t, blobs, storedBlobs(t))
			succeed(t, "verify")
		})
	}
}
