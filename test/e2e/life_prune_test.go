//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

func (u *user) expireUnused() {
	u.changeStore(func(spec *v1alpha1.ImageStoreSpec) {
		spec.Retention = &v1alpha1.Retention{UnusedFor: metav1.Duration{Duration: 5 * time.Second}}
	})
}

func isStored(t *testing.T, bucket, digest string) bool {
	return strings.Contains(keysOf(t, bucket), strings.TrimPrefix(digest, "sha256:")+"/data")
}

func testPruneBesideAnExport(t *testing.T, bucket string) {
	u := newUser(t)
	_, unusedDigest := u.backUp("unused")
	cluster.Kubectl(t, "delete", "pods", "--all", "-n", u.namespace)
	// The lease is all that a prune sees of another cluster's long export.
	lease := "s3/" + bucket + "/imagevault/leases/write/" + strings.Repeat("A", 26)
	cluster.MC(t, "cp", "README.md", lease)
	u.expireUnused()
	kubetest.EventuallySlowly(t, "a prune waits for the export", func() bool {
		log, _, _ := cluster.Try(t, "kubectl", "logs", "-n", cluster.Namespace, "-l", jobs.LabelKind+"=prune")
		return strings.Contains(log, "waiting for the exports")
	})

	_, newDigest := u.backUp("new")
	require.True(t, isStored(t, bucket, unusedDigest), "the prune still waits")
	cluster.MC(t, "rm", lease)
	kubetest.EventuallySlowly(t, "the prune has its turn", func() bool { return !isStored(t, bucket, unusedDigest) })
	require.True(t, isStored(t, bucket, newDigest))
}

func testFullStore(t *testing.T, bucket string) {
	u := newUser(t)
	old, oldDigest := u.backUp("app")
	cluster.Kubectl(t, "delete", "pods", "--all", "-n", u.namespace)
	cluster.MC(t, "quota", "set", "s3/"+bucket, "--size", "1")
	t.Cleanup(func() { cluster.MC(t, "quota", "clear", "s3/"+bucket) })
	next := strings.TrimSuffix(old, "v1") + "v2"
	lab.PushRunnable(t, next)
	u.add(u.newIdlePod(next))
	u.awaitStoreFault("is full")

	u.expireUnused()
	kubetest.EventuallySlowly(t, "the unused image is pruned", func() bool { return !isStored(t, bucket, oldDigest) })
	cluster.MC(t, "quota", "clear", "s3/"+bucket)
	u.awaitExported(next)
}
