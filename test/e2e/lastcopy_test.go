//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

func testLastCopy(t *testing.T) {
	u := newUser(t)
	kept, _ := u.backUp("kept")
	lost, digest := u.backUp("lost")
	cluster.Crane(t, "delete", atDigest(lost, digest))

	// Going back in time spares the wait for the shortest interval. Other tests' images may come first.
	var record *v1alpha1.ClusterImage
	kubetest.EventuallySlowly(t, "the loss is noticed", func() bool {
		if record = u.awaitExported(lost); !record.LastCopy() {
			cluster.Kubectl(t, "patch", "imagestore/default", "--subresource=status", "--type=merge",
				"-p", `{"status":{"sourceCheck":{"last":{"startedAt":"2000-01-01T00:00:00Z"}}}}`)
		}
		return record.LastCopy()
	})
	condition := meta.FindStatusCondition(record.Status.Conditions, v1alpha1.ConditionLastCopy)
	require.Equal(t, "NotFound", condition.Reason)
	require.Contains(t, condition.Message, digest)
	require.False(t, u.awaitExported(kept).LastCopy())
	u.awaitWarning(lost, "LastCopy", "")
}
