package all_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/wire"
)

func TestReleaseAndPrune(t *testing.T) {
	dir := t.TempDir()
	old := lab.PushImage(t, upstream(t).Host+"/moving:v1")
	export := exportOrder(t, backend.Location{Directory: dir}, nothing, "/moving:v1")
	answer(t, export)
	current := lab.PushImage(t, upstream(t).Host+"/moving:v1")
	answer(t, export)
	s, err := store.Open(t.Context(), directory.New(dir))
	require.NoError(t, err)
	heldAfter := func(order wire.Order) (digests []string) {
		order.Task, order.Store, order.StoreID = wire.Release, export.Store, export.StoreID
		require.Equal(t, wire.Report{StoreID: export.StoreID}, answer(t, order))
		holds, err := s.Holds(t.Context())
		require.NoError(t, err)
		for _, hold := range holds {
			digests = append(digests, hold.Digest.String())
		}
		return digests
	}
	repository := export.Images[0].Reference[:len(export.Images[0].Reference)-len(":v1")]
	both := []wire.Image{{Reference: repository + "@" + old}, {Reference: repository + "@" + current}}
	assert.Len(t, heldAfter(wire.Order{Holder: "other", Images: export.Images}), 2)
	assert.Len(t, heldAfter(wire.Order{Holder: "other", Everything: true}), 2)
	assert.Equal(t, []string{current}, heldAfter(wire.Order{Holder: "prod", Images: both}))
	assert.Empty(t, heldAfter(wire.Order{Holder: "prod", Everything: true}))

	prune := wire.Order{Task: wire.Prune, Store: export.Store, StoreID: export.StoreID}
	assert.Positive(t, answer(t, prune).FreedBytes)
	assert.Equal(t, wire.Report{StoreID: export.StoreID}, answer(t, prune))

	answer(t, export)
	holds, err := filepath.Glob(dir + "/imagevault/holds/*/*/*/prod.json")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(holds[0], nil, 0o600))
	report := answer(t, prune)
	assert.Nil(t, report.Fault)
	require.NotNil(t, report.Failure)
	assert.Contains(t, report.Failure.Message, "/moving:v1 "+current)
}

func TestPruneJobKeepsAStoreThatHasLostItsHolds(t *testing.T) {
	dir := t.TempDir()
	lab.PushImage(t, upstream(t).Host+"/unheld:v1")
	export := exportOrder(t, backend.Location{Directory: dir}, nothing, "/unheld:v1")
	answer(t, export)
	require.NoError(t, os.RemoveAll(dir+"/imagevault/holds"))

	prune := wire.Order{Task: wire.Prune, Store: export.Store, StoreID: export.StoreID}
	report := answer(t, prune)
	assert.DirExists(t, dir+"/docker")
	assert.Nil(t, report.Fault)
	require.NotNil(t, report.Failure)
	assert.Equal(t, "HoldsLost", report.Failure.Reason)

	require.NoError(t, os.Remove(dir+"/imagevault/store.json"))
	report = answer(t, prune)
	require.NotNil(t, report.Fault)
	assert.EqualValues(t, work.StoreChanged, report.Fault.Reason)
}
