package webhook

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
)

func TestFloodMeetsALimitThatSparesOthersAndWhatRuns(t *testing.T) {
	f := newFixture(t)
	f.restartWith(func(options *Options) { options.MaxPendingImages = 3 })
	policy := f.addPolicy("default", v1alpha1.ImagePolicySpec{})
	for n := range 3 {
		f.Add(t, f.pod(fmt.Sprint("a.test/made-up:", n)))
		f.awaitRecord(fmt.Sprint("a.test/made-up:", n))
	}
	kubetest.Eventually(t, "the namespace is told", func() bool {
		return strings.Contains(f.awaitAdmitted(f.pod("a.test/more:1")), "is at its limit of 3 images")
	})
	runs, elsewhere := f.pod("a.test/runs:1"), f.pod("a.test/elsewhere:1")
	elsewhere.Namespace = f.Namespace(t, nil)
	f.Add(t, f.pod("a.test/more:1"), runs, elsewhere)
	f.awaitRecord("a.test/elsewhere:1")
	f.markRunning(runs)
	f.awaitRecord("a.test/runs:1")
	var brought v1alpha1.ClusterImageList
	require.NoError(t, f.List(t.Context(), &brought, client.MatchingLabels{v1alpha1.LabelFirstSeenIn: f.namespace}))
	require.Len(t, brought.Items, 4)

	kubetest.Edit(t, f, policy, func(policy *v1alpha1.ImagePolicy) { policy.Spec.Mode = v1alpha1.ModeEnforce })
	f.awaitDenied(f.pod("a.test/denied:1"), "is not being exported, because namespace "+f.namespace)
	for _, image := range []string{"a.test/made-up:0", "a.test/made-up:1", "a.test/made-up:2"} {
		f.export(image)
	}
	f.awaitDenied(f.pod("a.test/denied:1"), "a dry run starts no export")
}

func TestRunningPodGetsNoMadeUpImagePastTheLimit(t *testing.T) {
	for _, mode := range []v1alpha1.Mode{v1alpha1.ModeEnforce, v1alpha1.ModeCapture} {
		t.Run(string(mode), func(t *testing.T) {
			f := newFixture(t)
			f.stop()
			f.options.MaxPendingImages = 1
			pod := f.pod("a.test/runs:1")
			f.Add(t, pod)
			f.markRunning(pod)
			f.start()
			f.addPolicy("default", v1alpha1.ImagePolicySpec{Mode: mode})
			f.awaitRecord("a.test/runs:1")
			kubetest.Eventually(t, "the namespace is at its limit", func() bool {
				warnings, err := f.create(f.pod("a.test/more:1"), client.DryRunAll)
				return strings.Contains(fmt.Sprint(warnings, err), "is at its limit")
			})
			for n := range 5 {
				update := fmt.Appendf(nil, `[{"op":"replace","path":"/spec/containers/0/image","value":"a.test/made-up:%d"}]`, n)
				err := f.Patch(t.Context(), pod.DeepCopy(), client.RawPatch(types.JSONPatchType, update))
				require.Equal(t, mode == v1alpha1.ModeEnforce, apierrors.IsForbidden(err), err)
			}
			f.namespace = f.Namespace(t, nil)
			require.Equal(t, []string{"a.test/runs:1"}, f.recorded())
		})
	}
}
