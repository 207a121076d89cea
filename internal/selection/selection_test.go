package selection_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/selection"
	"github.com/imagevault/imagevault/internal/store"
)

func parse(t *testing.T, image string) imageref.Ref {
	t.Helper()
	ref, err := imageref.Parse(image)
	require.NoError(t, err)
	return ref
}

func TestOnlyEachHoldersLatestDigestIsDisputed(t *testing.T) {
	agreed, disputed := parse(t, "agreed:1"), parse(t, "disputed:1")
	assert.Equal(t, map[imageref.Ref]string{disputed: `"prod" has new, "staging" has old`}, selection.Disputes([]store.Hold{
		{Reference: agreed, Holder: "prod", Digest: "new"},
		{Reference: agreed, Holder: "staging", Digest: "new"},
		{Reference: agreed, Holder: "prod", Digest: "old"},
		{Reference: disputed, Holder: "prod", Digest: "new"},
		{Reference: disputed, Holder: "staging", Digest: "old"},
	}))
}
