package verify

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

func TestPagesAreBoundedAndCoverEveryImageOnce(t *testing.T) {
	images := make([]v1alpha1.ClusterImage, 600)
	for i := range images {
		images[i].Name = fmt.Sprint("image-", i)
		images[i].Status = v1alpha1.ClusterImageStatus{Phase: v1alpha1.PhaseExported, Size: 1 << 30}
	}
	for hashing, want := range map[bool][]int{true: {10, 10, 5}, false: {256, 256, 88}} {
		round, imageStore := &v1alpha1.VerifyProgress{Hashing: hashing}, &v1alpha1.ImageStore{}
		imageStore.Spec.Verify.MaxBytes, imageStore.Status.Verify.Current = new(resource.MustParse("25Gi")), round
		var sizes []int
		for page := nextPage(imageStore, images); len(page) > 0; page = nextPage(imageStore, images) {
			sizes, round.Done = append(sizes, len(page)), page[len(page)-1].cursor
			round.HashedBytes += int64(len(page)) << 30
		}
		require.Equal(t, want, sizes)
	}
}
