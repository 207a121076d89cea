package all_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/wire"
)

// verifyOrder exports new images, and orders them to be hashed.
func verifyOrder(t *testing.T, location backend.Location, names ...string) wire.Order {
	t.Helper()
	order := exportOrder(t, location, nothing, names...)
	for i, name := range names {
		order.Images[i].Digest = lab.PushImage(t, upstream(t).Host+name)
	}
	require.Len(t, answer(t, order).Answers, len(names))
	order.Task = wire.CheckContent
	return order
}

func TestVerifyTellsDamageFromFaults(t *testing.T) {
	dir := t.TempDir()
	order := verifyOrder(t, backend.Location{Directory: dir}, "/sound:v1", "/untagged:v1", "/blocked:v1", "/unheld:v1")
	order.Images[3].Digest = order.Images[0].Digest
	tagLink := func(name string) string {
		links, err := filepath.Glob(dir + "/docker/registry/v2/repositories/*/" + name + "/_manifests/tags/v1/current/link")
		require.NoError(t, err)
		require.NoError(t, os.Remove(links[0]))
		return links[0]
	}
	tagLink("untagged")
	require.NoError(t, os.Mkdir(tagLink("blocked"), 0o700))

	for _, order.Task = range []wire.Task{wire.CheckContent, wire.CheckPresence} {
		report := answer(t, order)
		require.Nil(t, report.Fault)
		require.Equal(t, "sdud", report.Verification.Verdicts)
		require.Equal(t, order.Task == wire.CheckContent, report.Verification.HashedBytes > 0)
		require.Len(t, report.Answers, 3)
		for _, a := range report.Answers {
			require.Contains(t, a.Fault.Message, []string{"", "tag v1 is missing", "is a directory", "its hold is missing"}[a.Index])
		}
	}

	require.NoError(t, os.RemoveAll(dir))
	report := answer(t, order)
	require.Equal(t, work.StoreChanged, report.Fault.Reason)
	require.Equal(t, work.NotReached, report.VerdictOn(0))
}
