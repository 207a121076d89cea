package webhook

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
)

// The status command reads the images back from a denial, so the two must agree on its wording.
func TestTheImagesOfADenialCanBeReadBack(t *testing.T) {
	m := newListedMemory(Options{})
	failed := &v1alpha1.ClusterImage{Status: v1alpha1.ClusterImageStatus{Phase: v1alpha1.PhaseFailed}}
	kube.SetReady(&failed.Status.Conditions, 1, metav1.ConditionFalse, "NotFound", "The registry moved it to r.test/quoted:1 last year.")
	denial := describe([]finding{
		{image: m.parse("nginx"), store: "default"},
		{image: m.parse("r.test/failed:1"), store: "default", record: failed},
		{image: m.parse("r.test/limited:1"), store: "default", limit: m.limitNotice("shop")},
	})

	var names []string
	for _, each := range (&heldBackFinder{memory: m}).imagesNamedIn(denial, "default") {
		names = append(names, each.name)
	}
	assert.Equal(t, []string{"docker.io/library/nginx:latest", "r.test/failed:1", "r.test/limited:1"}, names)
}
