//go:build bench

package bench

import (
	"context"
	"fmt"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

// records are ClusterImages that say Exported, with no bytes behind them.
type records []*v1alpha1.ClusterImage

// seedRecords exports one image and gives its status to many. The manager is stopped meanwhile, or
// it would start Jobs for them in the moment before they have a status.
func seedRecords(b *testing.B, c client.Client, count int) records {
	model := newRecord(b, cluster.Registry+"/library/busybox:latest")
	require.NoError(b, c.Create(b.Context(), model))
	model = kubetest.Await(b, c, model, func(record *v1alpha1.ClusterImage) bool {
		return record.Status.Phase == v1alpha1.PhaseExported && record.Status.Job == ""
	})
	model.Status.LastUsedAt = new(metav1.Now())

	seeded := make(records, count)
	for i := range seeded {
		seeded[i] = newRecord(b, fmt.Sprintf("%s/team-%d/service-%d:v1.%d.0", cluster.Registry, i%50, i/10, i%10))
	}
	restart := cluster.StopManager(b)
	b.Cleanup(func() {
		seeded.each(b, func(record *v1alpha1.ClusterImage) error {
			return client.IgnoreNotFound(c.Delete(context.Background(), record))
		})
	})
	seeded.each(b, func(record *v1alpha1.ClusterImage) error {
		if err := c.Create(b.Context(), record); err != nil {
			return err
		}
		record.Status = *model.Status.DeepCopy()
		record.Status.ExportedUID = record.UID
		record.Status.Digest = digest.FromString(record.Name).String()
		return c.Status().Update(b.Context(), record)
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

func (r records) each(b *testing.B, write func(*v1alpha1.ClusterImage) error) {
	var writes errgroup.Group
	writes.SetLimit(16)
	for _, record := range r {
		writes.Go(func() error { return write(record) })
	}
	require.NoError(b, writes.Wait())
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
