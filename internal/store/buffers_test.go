package store

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/manifest"
)

func TestPartsFitTheLimits(t *testing.T) {
	for _, size := range []int64{1, backend.MinPartSize * backend.MaxParts, backend.MinPartSize*backend.MaxParts + 1, manifest.MaxBlobBytes} {
		assert.GreaterOrEqual(t, backend.PartSize(size)*backend.MaxParts, size)
		assert.Less(t, backend.PartSize(size), int64(partBudget))
	}
}
