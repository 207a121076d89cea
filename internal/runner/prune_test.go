package runner_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/lab"
)

func TestReleaseAndPrune(t *testing.T) {
	dir := t.TempDir()
	old := lab.PushImage(t, upstream(t).Host+"/moving:v1")
	export := exportOrder(t, work.Store{Directory: dir}, nothing, "/moving:v1")
	answer(t, export)
	current := lab.PushImage(t, upstream(t).Host+"/moving:v1")
	answer(t, export)
	s, err := store.Open(t.Context(), directory.New(dir))
	require.NoError(t, err)
	heldAfter := func(order work.Order) (digests []string) {
		order.Task, order.Store, order.StoreID = work.Release, export.Store, export.StoreID
		require.Equal(t, work.Report{StoreID: export.StoreID}, answer(t, order))
		holds, err := s.Holds(t.Context())
		require.NoError(t, err)
		for _, hold := range holds {
			digests = append(digests, hold.Digest.String())
		}
		return digests
	}
	repository := export.Images[0].Reference[:len(export.Images[0].Reference)-len(":v1")]
	both := []work.Image{{Reference: repository + "@" + old}, {Reference: repository + "@" + current}}
	assert.Len(t, heldAfter(work.Order{Holder: "other", Images: export.Images}), 2)
	assert.Len(t, heldAfter(work.Order{Holder: "other", Everything: true}), 2)
	assert.Equal(t, []string{current}, heldAfter(work.Order{Holder: "prod", Images: both}))
	assert.Empty(t, heldAfter(work.Order{Holder: "prod", Everything: true}))

	prune := work.Order{Task: work.Prune, Store: export.Store, StoreID: export.StoreID}
	assert.Positive(t, answer(t, prune).FreedBytes)
	assert.Equal(t, work.Report{StoreID: export.StoreID}, answer(t, prune))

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
	export := exportOrder(t, work.Store{Directory: dir}, nothing, "/unheld:v1")
	answer(t, export)
	require.NoError(t, os.RemoveAll(dir+"/imagevault/holds"))

	prune := work.Order{Task: work.Prune, Store: export.Store, StoreID: export.StoreID}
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
