package coverage

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
)

func TestATenantsReportExaminesAnImageOnceForAllItsPods(t *testing.T) {
	const pods = 1000
	cluster := inventory.NewStatic(inventory.Installation{}, clock.RealClock{})
	cluster.Add(&v1alpha1.ImagePolicy{Spec: v1alpha1.ImagePolicySpec{Store: "default"}})
	images := []inventory.ContainerImage{{Image: cluster.Inventory.Parse("registry.test/app:1")}}
	for n := range pods {
		cluster.Add(&inventory.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: strconv.Itoa(n)}, Images: images})
	}
	var summary v1alpha1.ImageSummary
	allocations := testing.AllocsPerRun(1, func() { summary, _ = ForTenant(cluster.Inventory, nil, "shop") })
	assert.Equal(t, v1alpha1.ImageSummary{Pending: 1}, summary)
	pod := cluster.Inventory.PodsIn("shop")[0]
	toSelect := testing.AllocsPerRun(1, func() { cluster.Inventory.StoresFor(pod, images[0].Ref) })
	assert.Less(t, allocations, (toSelect+1)*pods, "a pod should cost no more than the choice of its stores")
}
