package main

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/selection"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/wire"
)

func TestParseTime(t *testing.T) {
	now := time.Date(2026, 12, 25, 9, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"2026-12-22":                "2026-12-22T22:59:59Z",
		"2026-12-22 14:30":          "2026-12-22T13:30:59Z",
		"2026-12-22T14:30Z":         "2026-12-22T14:30:59Z",
		"2026-12-22 14:30:05":       "2026-12-22T13:30:05Z",
		"2026-12-22T14:30:05-05:00": "2026-12-22T19:30:05Z",
		"36h ago":                   "2026-12-23T20:00:00Z",
		"now":                       "2026-12-25T08:00:00Z",
	} {
		at, err := parseTime(text, now)
		require.NoError(t, err, text)
		assert.Equal(t, want, at.UTC().Format(time.RFC3339), text)
	}
	for _, text := range []string{"", "Tuesday", "2026-02-30", "12/22/2026", "-1h ago", "0001-01-01T00:00:00Z"} {
		_, err := parseTime(text, now)
		assert.ErrorContains(t, err, "want a time such as", text)
	}
}

// history is a store with one image that the namespaces shop and blog use.
type history struct {
	t     *testing.T
	host  string
	image wire.Image
}

func newHistory(t *testing.T) *history {
	isolate(t)
	h := &history{t: t, host: lab.StartRegistry(t).Host}
	h.image = wire.Image{Reference: h.host + "/app:v1", Namespaces: []string{"blog", "shop"}, Workloads: []snapshots.Workload{
		{Namespace: "blog", Kind: "CronJob", Name: "feed\x1b[2J"}, {Namespace: "shop", Kind: "Deployment", Name: "web", Running: true},
	}}
	h.moveTag()
	return h
}

func (h *history) moveTag() {
	h.image.Digest = lab.PushImage(h.t, h.image.Reference)
	succeed(h.t, "export", h.image.Reference)
}

// take writes the snapshot CLUSTER-DAY, at 02:00 on that day of December.
func (h *history) take(cluster string, day int, snapshot wire.Snapshot) {
	snapshot.Name = fmt.Sprint(cluster, "-", day)
	snapshot.Holder = fmt.Sprintf("snapshot/%s/%s/uid", cluster, snapshot.Name)
	snapshot.Time = time.Date(2026, 12, day, 2, 0, 0, 0, time.UTC).Unix()
	snapshot.Parts = 1
	snapshot.Desired += 1 + len(snapshot.MissingImages)
	require.Nil(h.t, runSnapshotJob(h.t, wire.WriteSnapshot, snapshot, h.image).Failure)
}

// chosen returns the name of the snapshot that --at means at noon of a day, or else the error.
func (h *history) chosen(day int, namespace string) string {
	stdout, _, err := execute(h.t, "", "list", "--snapshots", "-o", "json", "--at", fmt.Sprintf("2026-12-%02dT12:00Z", day), "--namespace", namespace)
	if err != nil {
		return err.Error()
	}
	var listed []selection.SnapshotContents
	require.NoError(h.t, json.Unmarshal([]byte(stdout), &listed))
	return listed[0].Name
}

func whole() wire.Snapshot { return wire.Snapshot{Scope: &snapshots.Scope{}} }

func only(namespace string) wire.Snapshot {
	return wire.Snapshot{Scope: &snapshots.Scope{Namespaces: []string{namespace}}}
}

func lackingIn(namespace string) wire.Snapshot {
	snapshot := whole()
	snapshot.MissingImages = []snapshots.MissingImage{{Reference: "gone.test/tool:1", Reason: "NotFound", Usage: snapshots.Usage{
		Namespaces: []string{namespace}, Workloads: []snapshots.Workload{{Namespace: namespace, Kind: "Pod", Name: "tool", Running: true}},
	}}}
	return snapshot
}

func TestWhatRanOnADayIsShownAndRestoredFromACopy(t *testing.T) {
	h := newHistory(t)
	h.take("prod", 22, whole())
	tuesday := h.image
	h.moveTag()
	h.take("prod", 23, lackingIn("blog"))
	succeed(t, "copy", "--to", "second")
	require.NoError(t, os.RemoveAll(defaultStore))

	stdout, stderr := succeed(t, "list", "--store", "second", "--snapshots", "--at", "2026-12-22T02:00:00Z", "--namespace", "shop")
	assert.Regexp(t, `^NAMESPACE +WORKLOAD +RUNNING +IMAGE +DIGEST\nshop +Deployment/web +yes +`+tuesday.Reference+` +`+tuesday.Digest[:19]+`\n$`, stdout)
	assert.Contains(t, stderr, "using snapshot snapshot/prod/prod-22/uid, taken 2026-12-22T02:00:00Z of all namespaces")
	stdout, _ = succeed(t, "list", "--store", "second", "--snapshots", "--snapshot", "prod-23")
	assert.Regexp(t, `\nblog +"CronJob/feed\\x1b\[2J" +no .*\nblog +Pod/tool +yes +gone.test/tool:1 +missing \(NotFound\)\nshop `, stdout)

	_, stderr = succeed(t, "restore", "--store", "second", "--original-names", "--at", "2026-12-23T00:00Z")
	assert.Contains(t, stderr, "using snapshot snapshot/prod/prod-22/uid")
	assert.Equal(t, tuesday.Digest, lab.Pull(t, tuesday.Reference))
	_, stderr = succeed(t, "restore", "--store", "second", "--original-names", "--at", "2026-12-24T00:00Z", "--namespace", "shop")
	assert.NotContains(t, stderr, "lacks 1 of 2 images, which could not")
	assert.Equal(t, h.image.Digest, lab.Pull(t, tuesday.Reference))

	for says, args := range map[string][]string{
		"either --at or references":            {"restore", "--original-names", "--at", "now", tuesday.Reference},
		"[at snapshot] were all set":           {"restore", "--original-names", "--at", "now", "--snapshot", "prod-22"},
		"--namespace needs --snapshot or --at": {"list", "--snapshots", "--namespace", "shop"},
		"want a time such as":                  {"list", "--snapshots", "--at", "Tuesday"},
	} {
		_, _, err := execute(t, "", args...)
		assert.ErrorContains(t, err, says)
	}
}

func TestAnImageThatCannotBeExportedDoesNotHideLaterSnapshots(t *testing.T) {
	h := newHistory(t)
	h.take("prod", 1, whole())
	h.moveTag()
	typo := lackingIn("shop")
	typo.MissingImages[0].Workloads[0].Running = false
	h.take("prod", 2, typo)
	_, stderr := succeed(t, "restore", "--to", "http://"+h.host+"/typo", "--at", "2026-12-31")
	assert.Contains(t, stderr, "the last complete snapshot before it is snapshot/prod/prod-1/uid")
	assert.Contains(t, stderr, `lacks "gone.test/tool:1" (NotFound)`)
	ref, err := imageref.Parse(h.image.Reference)
	require.NoError(t, err)
	restored := func(prefix string) string { return lab.Pull(t, h.host+"/"+prefix+"/"+layout.Repository(ref)+":v1") }
	assert.Equal(t, h.image.Digest, restored("typo"))

	h.moveTag()
	h.take("prod", 3, lackingIn("shop"))
	_, _, err = execute(t, "", "restore", "--to", "http://"+h.host+"/lost", "--at", "2026-12-31")
	require.ErrorContains(t, err, `"gone.test/tool:1" was running, but snapshot prod-3 lacks it`)
	assert.Equal(t, h.image.Digest, restored("lost"), "the other images are still restored")
	succeed(t, "restore", "--to", "http://"+h.host+"/lost", "--at", "2026-12-31", "--namespace", "blog")

	h.take("prod", 4, wire.Snapshot{Scope: &snapshots.Scope{}, Desired: 1})
	_, _, err = execute(t, "", "restore", "--to", "http://"+h.host+"/lost", "--at", "2026-12-31")
	require.ErrorContains(t, err, "lacks images that it does not name")
}

func TestAtNeverGuessesBetweenSnapshots(t *testing.T) {
	h := newHistory(t)
	assert.Contains(t, h.chosen(1, ""), "the store has none at all")
	h.take("prod", 2, only("shop"))
	assert.Contains(t, h.chosen(1, ""), "the first is snapshot/prod/prod-2/uid")
	assert.Equal(t, "prod-2", h.chosen(2, ""))
	assert.Contains(t, h.chosen(2, "blog"), "there is no snapshot of namespace blog")

	h.take("prod", 3, only("blog"))
	assert.Regexp(t, `(?s)give --snapshot one of:.*prod-2/uid.* of only shop.*prod-3/uid.* of only blog`, h.chosen(3, ""))
	assert.Equal(t, "prod-2", h.chosen(3, "shop"))

	h.take("prod", 4, lackingIn("blog"))
	assert.Equal(t, "prod-4", h.chosen(4, ""))
	assert.Equal(t, "prod-4", h.chosen(4, "shop"))
	assert.Equal(t, "prod-4", h.chosen(4, "blog"))

	h.take("prod", 5, wire.Snapshot{}) // as an earlier version wrote it, without a scope
	h.take("prod", 6, only("shop"))
	assert.Equal(t, "prod-5", h.chosen(7, ""))
	assert.Equal(t, "prod-5", h.chosen(7, "blog"))
	assert.Equal(t, "prod-6", h.chosen(7, "shop"))

	h.image.Namespaces, h.image.Workloads = []string{"blog"}, nil
	h.take("staging", 8, lackingIn("blog"))
	assert.Regexp(t, `(?s)several clusters.*prod-5/uid.*staging-8/uid`, h.chosen(8, ""))
	assert.Regexp(t, `(?s)several clusters.*prod-5/uid.*staging-8/uid`, h.chosen(8, "blog"))
	assert.Equal(t, "prod-6", h.chosen(8, "shop"))
	stdout, _ := succeed(t, "list", "--snapshots", "--snapshot", "staging-8")
	assert.Regexp(t, `\nblog +- +- +`+h.image.Reference, stdout, "a snapshot without workloads still shows its namespaces")

	require.NoError(t, os.WriteFile(defaultStore+"/"+layout.SnapshotRecord("snapshot/prod/prod-6/uid"), []byte("{"), 0o600))
	assert.Contains(t, h.chosen(8, "shop"), "cannot tell which snapshot was the last")
}
