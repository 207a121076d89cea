package exporter

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/wire"
)

func TestASnapshotsMemoryDoesNotDependOnTheSizeOfWorkloads(t *testing.T) {
	const count = 32
	f := newReadyFixture(t, limit(1))
	f.addExported("registry.test/app:v1")
	shop, large := f.Namespace(t, nil), strings.Repeat("x", 1<<20)
	for n := range count {
		name := fmt.Sprint("app-", n)
		f.Add(t,
			&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: shop, Name: name}, ImagePullSecrets: []corev1.LocalObjectReference{{Name: large}}},
			&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: shop, Name: name}, Spec: corev1.PodSpec{ServiceAccountName: name, Containers: []corev1.Container{
				{Name: "app", Image: "registry.test/app:v1"}, {Name: "invalid", Image: name + large},
			}}})
	}
	require.Less(t, kubetest.HeapGrowthMiB(func() {
		f.addExport("large", v1alpha1.ClusterImageExportSpec{Namespaces: []v1alpha1.NamespaceName{v1alpha1.NamespaceName(shop)}})
		f.nextJob(wire.WriteSnapshot)
	}), 0.75*count, "MiB to read %d MiB of pods, and as much of service accounts", count)
}
