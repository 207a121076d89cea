package snapshot

import (
	"fmt"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/work"
)

func TestLargeSnapshotsAreCutIntoOrdersThatFit(t *testing.T) {
	var list settled
	for i := range 1000 {
		list.Images = append(list.Images, Image{Reference: fmt.Sprint("registry.test/app:", i), Digest: digest.FromString("").String(), Namespaces: make([]string, i%500*10)})
	}
	var again []Image
	for _, part := range list.parts() {
		_, err := work.Order{Details: Order{Images: part}}.Encode()
		require.NoError(t, err)
		require.LessOrEqual(t, len(part), work.MaxVerifyImages)
		again = append(again, part...)
	}
	assert.Equal(t, list.Images, again)
}
