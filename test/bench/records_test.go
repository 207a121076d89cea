//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

// records are ClusterImages that say Exported, with no bytes behind them.
type records []*v1alpha1.ClusterImage

// seedRecords exports one image and gives its status to many. The manager then starts anew.
func seedRecords(b *testing.B, c client.Client, count int) records {
	model := newRecord(b, cluster.Registry+"/library/busybox:latest")
	require.NoError(b, c.Create(b.Context(), model))
	model = kubetest.Await(b, c, model, func(record *v1alpha1.ClusterImage) bool {
		return record.Status.Phase == v1alpha1.PhaseExported && record.Status.Job == ""
	})
	model.Status.LastUsedAt = new(metav1.Now())

	model.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("ClusterImage"))
	model.ResourceVersion = ""

	seeded := make(records, count)
	for i := range seeded {
		named := newRecord(b, fmt.Sprintf("%s/team-%d/service-%d:v1.%d.0", cluster.Registry, i%50, i/10, i%10))
		record := model.DeepCopy()
		record.Name, record.UID, record.Spec.Image = named.Name, uuid.NewUUID(), named.Spec.Image
		record.Status.ExportedUID = record.UID
		record.Status.Digest = digest.FromString(record.Name).String()
		seeded[i] = record
	}
	restart := cluster.StopManager(b)
	putInEtcd(b, c, "/registry/"+v1alpha1.GroupVersion.Group+"/clusterimages/", seeded, func(record *v1alpha1.ClusterImage) ([]byte, error) {
		return json.Marshal(record)
	})
	restart()
	return seeded
}

func newRecord(b *testing.B, image string) *v1alpha1.ClusterImage {
	ref, err := imageref.Parse(image)
	require.NoError(b, err)
	return &v1alpha1.ClusterImage{
		ObjectMeta: metav1.ObjectMeta{Name: kube.ImageName("default", ref)},
		Spec:       v1alpha1.ClusterImageSpec{Image: ref.String()},
	}
}

// requireUntouched shows that no Job was given one of them, and that using them cost no write.
func (r records) requireUntouched(b *testing.B, c client.Client) {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("ClusterImageList"))
	require.NoError(b, c.List(b.Context(), &list))
	versions := map[string]string{}
	for _, item := range list.Items {
		versions[item.Name] = item.ResourceVersion
	}
	for _, record := range r {
		require.Equal(b, record.ResourceVersion, versions[record.Name], "ClusterImage %s was written to", record.Name)
	}
}
