package verdict

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
)

func TestAFindingNamesNoCommandOfAnAdministrator(t *testing.T) {
	listed := inventory.NewStatic(inventory.Installation{}, clock.RealClock{})
	cluster := listed.Inventory
	listed.Add(&v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: "default"}})
	lost := &v1alpha1.ClusterImage{
		ObjectMeta: metav1.ObjectMeta{Name: "lost"},
		Spec:       v1alpha1.ClusterImageSpec{Image: "r.test/lost:1", Store: "default"},
		Status:     v1alpha1.ClusterImageStatus{Phase: v1alpha1.PhaseFailed},
	}
	kube.SetReady(&lost.Status.Conditions, 1, metav1.ConditionFalse, "NotFound", "It is gone. To save it, run: kubectl patch imagestore default", time.Now())
	listed.Add(lost)

	assert.Equal(t, "r.test/lost:1 is Failed: It is gone. Ask a cluster administrator; "+
		"r.test/new:1 is Pending: ImageStore default is not ready (). Ask a cluster administrator (see: imagevault status -n shop)",
		Describe([]Finding{
			Examine(cluster, "default", "shop", cluster.Parse("r.test/lost:1")), Examine(cluster, "default", "shop", cluster.Parse("r.test/new:1")),
		}))
}
