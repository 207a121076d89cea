package compat

import (
	"log"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/release"
	"github.com/imagevault/imagevault/test/wire"
)

func TestTheReleaseHandlesASnapshotWithWorkloads(t *testing.T) {
	t.Parallel()
	directory, app := t.TempDir(), newRepository(t)+":v1"
	old := program{t, release.Last(t).Program, []string{"--store", directory}}
	digest := lab.PushImage(t, app)
	old.run("export", app)
	usage := snapshots.Usage{Namespaces: []string{"shop"}, Workloads: []snapshots.Workload{{Namespace: "shop", Kind: "Deployment", Name: "web", Running: true}}}
	snapshot := &wire.Snapshot{
		Name: "nightly-1", Holder: "snapshot/prod/nightly-1/uid", Parts: 1, Desired: 2, Schedule: "nightly", Scope: &snapshots.Scope{},
		MissingImages: []snapshots.MissingImage{{Reference: "not valid", Reason: "InvalidReference", Usage: usage}},
	}
	order, err := wire.Order{
		Task: wire.WriteSnapshot, Store: backend.Location{Directory: directory}, Holder: "prod", Snapshot: snapshot,
		StoreID: decodeFile[struct{ ID string }](t, directory, "imagevault/store.json").ID,
		Images:  []wire.Image{{Reference: app, Digest: digest, Namespaces: usage.Namespaces, Workloads: usage.Workloads}},
	}.Encode()
	require.NoError(t, err)
	require.NotEmpty(t, wire.Run(t.Context(), t, order, log.New(t.Output(), "", 0)).StoreID)

	old.run("forget", app)
	old.run("prune")
	old.run("restore", "--snapshot", snapshot.Name, "--namespace", "shop", "--to", registry(t).Host+"/from-snapshot")
	assert.Equal(t, digest, lab.Pull(t, registry(t).Host+"/from-snapshot/"+asStored(app)))

	old.run("forget", "--holder", snapshot.Holder, "*")
	left, err := filepath.Glob(filepath.Join(directory, "imagevault/snapshots/*/*.json"))
	require.NoError(t, err)
	assert.Empty(t, left)
}
