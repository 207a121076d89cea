package coverage

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/verdict"
)

// The status command reads the images back from a denial, so the two must agree on its wording.
func TestTheImagesOfADenialCanBeReadBack(t *testing.T) {
	cluster := inventory.NewStatic(inventory.Installation{}, clock.RealClock{}).Inventory
	failed := &v1alpha1.ClusterImage{Status: v1alpha1.ClusterImageStatus{Phase: v1alpha1.PhaseFailed}}
	kube.SetReady(&failed.Status.Conditions, 1, metav1.ConditionFalse, "NotFound", "The registry moved it to r.test/quoted:1 last year.", time.Now())
	denial := verdict.Describe([]verdict.Finding{
		{Image: cluster.Parse("nginx"), Store: "default"},
		{Image: cluster.Parse("r.test/failed:1"), Store: "default", ClusterImage: failed},
		{Image: cluster.Parse("r.test/limited:1"), Store: "default", Limit: cluster.LimitMessage("shop")},
	})

	var names []string
	for _, each := range (&heldBackFinder{cluster: cluster}).imagesNamedIn(denial, "default") {
		names = append(names, each.Name)
	}
	assert.Equal(t, []string{"docker.io/library/nginx:latest", "r.test/failed:1", "r.test/limited:1"}, names)
}
