package transfer_test

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/test/lab"
)

// emptiedOnce is a directory that someone empties just before the first link is written.
type emptiedOnce struct {
	*directory.Backend
	mutex   sync.Mutex
	emptied bool
}

func (e *emptiedOnce) Put(ctx context.Context, key string, data []byte) error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if !e.emptied && strings.Contains(key, "/_layers/") {
		e.emptied = true
		if err := os.RemoveAll(e.String()); err != nil {
			return err
		}
	}
	return e.Backend.Put(ctx, key, data)
}

func TestStoreEmptiedDuringAnExportHoldsNothingAndCanBeFilledAgain(t *testing.T) {
	image := upstream(t).Host + "/emptied:v1"
	digest := lab.PushIndex(t, image)
	dir := t.TempDir()
	storage := &emptiedOnce{Backend: directory.New(dir)}

	v := newVault(t, storage, nil)
	_, err := v.exporter("prod").Export(t.Context(), parse(t, image), nil)
	require.Error(t, store.Cause(err))
	require.Empty(t, v.puts.matching("/_manifests/"))
	require.Empty(t, v.puts.matching("imagevault/holds/"))

	newVault(t, storage, nil).export(t, image)
	require.Equal(t, digest, lab.Pull(t, lab.ServeDirectory(t, dir).Host+"/"+layout.Repository(parse(t, image))+":v1"))
}
