package main

import (
	"encoding/json"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/wire"
)

// runSnapshotJob does to the default store what a cluster's Job would.
func runSnapshotJob(t *testing.T, task wire.Task, snapshot wire.Snapshot, images ...wire.Image) wire.Report {
	s, err := store.Open(t.Context(), directory.New(defaultStore))
	require.NoError(t, err)
	order, err := wire.Order{Task: task, Store: backend.Location{Directory: defaultStore}, StoreID: s.ID(), Snapshot: &snapshot, Images: images}.Encode()
	require.NoError(t, err)
	return wire.Run(t.Context(), t, order, log.New(t.Output(), "", 0))
}

func TestSnapshotsBringBackWhatTagsMeant(t *testing.T) {
	isolate(t)
	host := lab.StartRegistry(t).Host
	app, back := host+"/app:v1", "/"+strings.Replace(host, ":", "__", 1)+"/app"
	large, err := random.Image(9<<20, 1) // its tar has two parts
	require.NoError(t, err)
	var digests []string
	for _, image := range []lab.Artifact{large, lab.RandomImage(t, "linux/amd64"), lab.RandomImage(t, "linux/amd64")} {
		digests = append(digests, lab.Push(t, app, image))
		succeed(t, "export", app)
	}
	snapshot := wire.Snapshot{Name: "nightly", Holder: "snapshot/prod/nightly/1", Parts: 2, Desired: 3, Archives: "exports/nightly"}
	first := runSnapshotJob(t, wire.WriteSnapshot, snapshot,
		wire.Image{Reference: host + "/absent:v1", Digest: digests[0]}, wire.Image{Reference: app, Digest: digests[1], Namespaces: []string{"shop"}})
	require.Equal(t, &work.Verification{Verdicts: "ds"}, first.Verification)
	_, _, err = execute(t, "", "restore", "--to", host, "--snapshot", "nightly")
	require.ErrorContains(t, err, "there is no snapshot", "it is unfinished")
	snapshot.Part++
	require.Nil(t, runSnapshotJob(t, wire.WriteSnapshot, snapshot, wire.Image{Reference: app, Digest: digests[0], Namespaces: []string{"blog"}}).Failure)

	t.Run("the tag gets the snapshot's newest digest, and the stored tag stays", func(t *testing.T) {
		_, stderr := succeed(t, "restore", "--to", host+"/all", "--snapshot", "nightly")
		assert.Contains(t, stderr, "lacks 1 of 3 images")
		assert.Equal(t, digests[1], lab.Pull(t, host+"/all"+back+":v1"))
		assert.Equal(t, digests[0], lab.Pull(t, host+"/all"+back+"@"+digests[0]))
		block, _ := succeed(t, "restore", "--map", host+"="+host+"/mapped", "--snapshot", "nightly", "-o", "kustomize")
		assert.Equal(t, digests[1], lab.Pull(t, host+"/mapped/app:v1"))
		assert.Equal(t, []string{host + "/mapped/app:v1"}, lab.Kustomize(t, block, app))
		stdout, _ := succeed(t, "restore", "--to", host+"/now", app)
		assert.Contains(t, stdout, digests[2])
	})
	t.Run("one namespace, whose archive is the one that restore writes", func(t *testing.T) {
		stdout, _ := succeed(t, "restore", "--archive", "blog.tar", "--snapshot", "nightly", "--namespace", "blog")
		assert.Equal(t, app+" "+digests[0]+"\n", stdout)
		var listed []struct{ Contents []snapshots.Image }
		stdout, _ = succeed(t, "list", "--snapshots", "-o", "json")
		require.NoError(t, json.Unmarshal([]byte(stdout), &listed))
		want, err := os.ReadFile("blog.tar")
		require.NoError(t, err)
		got, err := os.ReadFile(filepath.Join(defaultStore, listed[0].Contents[1].Archive))
		require.NoError(t, err)
		assert.True(t, string(want) == string(got))
		_, _, err = execute(t, "", "restore", "--to", host, "--snapshot", "nightly", "--namespace", "other")
		assert.ErrorContains(t, err, "no image from other")
	})
	t.Run("a namesake is told apart, and outlives the other", func(t *testing.T) {
		namesake := wire.Snapshot{Name: "nightly", Holder: "snapshot/prod/nightly/2", Parts: 1, Desired: 1, Archives: "exports/nightly"}
		runSnapshotJob(t, wire.WriteSnapshot, namesake, wire.Image{Reference: app, Digest: digests[1]})
		_, _, err := execute(t, "", "restore", "--to", host, "--snapshot", "nightly")
		assert.ErrorContains(t, err, snapshot.Holder)
		assert.ErrorContains(t, err, namesake.Holder)
		succeed(t, "restore", "--to", host+"/second", "--snapshot", namesake.Holder)

		require.NotEmpty(t, runSnapshotJob(t, wire.DropSnapshot, snapshot).StoreID)
		holds, _ := succeed(t, "list")
		assert.NotContains(t, holds, snapshot.Holder)
		assert.Contains(t, holds, namesake.Holder)
		succeed(t, "restore", "--to", host+"/second", "--snapshot", "nightly")
		tars, err := os.ReadDir(filepath.Join(defaultStore, "exports/nightly"))
		require.NoError(t, err)
		assert.Len(t, tars, 1)

		succeed(t, "forget", "--holder", namesake.Holder, "*")
		listed, _ := succeed(t, "list", "--snapshots")
		assert.NotContains(t, listed, "nightly")
	})
	t.Run("a drop takes a damaged hold along, which would stop every prune", func(t *testing.T) {
		damaged := wire.Snapshot{Name: "damaged", Holder: "damaged", Parts: 1, Desired: 1}
		runSnapshotJob(t, wire.WriteSnapshot, damaged, wire.Image{Reference: app, Digest: digests[1]})
		holds, err := filepath.Glob(defaultStore + "/imagevault/holds/*/*/*/damaged.json")
		require.NoError(t, err)
		require.Len(t, holds, 1)
		require.NoError(t, os.WriteFile(holds[0], []byte("{"), 0o600))
		require.NotEmpty(t, runSnapshotJob(t, wire.DropSnapshot, damaged).StoreID)
		succeed(t, "prune")
	})
	t.Run("archives stay in the store and out of its own keys", func(t *testing.T) {
		for _, snapshot.Archives = range []string{"../outside", "docker/registry", "imagevault"} {
			report := runSnapshotJob(t, wire.WriteSnapshot, snapshot, wire.Image{Reference: app, Digest: digests[1]})
			require.NotNil(t, report.Failure, snapshot.Archives)
			assert.Contains(t, report.Failure.Message, "archives cannot go")
		}
	})
}
