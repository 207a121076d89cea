package registry_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/registry"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/ticket"
	"github.com/imagevault/imagevault/test/lab"
)

func TestStoreWithoutItsIdentityIsServed(t *testing.T) {
	const identity = "imagevault/store.json"
	onEachBackend(t, func(t *testing.T, v *vault) {
		name, d := v.export("anonymous:v1", lab.RandomImage(t, "linux/amd64"))
		require.NoError(t, v.backend.Delete(t.Context(), identity))
		assert.Equal(t, d, lab.Pull(t, v.host+"/"+name+":v1"))

		rescue := start(t, registry.Config{Backend: v.backend, RescueKeyFile: newFile(t, key)})
		lab.Pull(t, rescue.host+"/"+sign(key, ticket.Canary, d, time.Hour)+":latest")
		_, err := v.backend.Size(t.Context(), identity)
		assert.ErrorIs(t, err, store.ErrNotFound)
	})
}
