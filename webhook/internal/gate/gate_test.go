package gate

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	clocktesting "k8s.io/utils/clock/testing"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/bypass"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
)

var someDigest = "sha256:" + strings.Repeat("a", 64)

// fixture has one gated pod under a policy in Wait mode. It plays the API server and the recorder.
type fixture struct {
	client.Writer
	clock   *clocktesting.FakeClock
	cluster inventory.Static
	policy  *v1alpha1.ImagePolicy
	pod     *corev1.Pod
	// refusal is the answer to each patch.
	refusal error
	patches int
}

func newFixture(image string) *fixture {
	f := &fixture{
		clock:  clocktesting.NewFakeClock(time.Now()),
		policy: &v1alpha1.ImagePolicy{Spec: v1alpha1.ImagePolicySpec{Store: "default", Mode: v1alpha1.ModeWait}},
		pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "app", UID: "1"}, Spec: corev1.PodSpec{
			Containers:      []corev1.Container{{Image: image}},
			SchedulingGates: []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGate}},
		}},
	}
	f.cluster = inventory.NewStatic(inventory.Installation{}, f.clock)
	f.cluster.Add(f.policy)
	f.cluster.Add(f.cluster.Inventory.Summarise(f.pod))
	return f
}

func (f *fixture) Patch(context.Context, client.Object, client.Patch, ...client.PatchOption) error {
	f.patches++
	return f.refusal
}

func (*fixture) Requested(*inventory.Image, string, imagestate.Request) {}

func TestWhatAGatedPodGetsOverTime(t *testing.T) {
	const image = "a.test/app:1"
	type step struct {
		after  time.Duration
		change func(*fixture)
		// patches counts the attempts to lift the gate, and event is the reason of the event, if any.
		patches int
		event   string
	}
	exceptForAnHour := func(f *fixture) {
		f.policy.Spec.Exceptions = []v1alpha1.Exception{{Image: image, Expires: &metav1.Time{Time: f.clock.Now().Add(time.Hour)}}}
		f.cluster.Add(f.policy)
	}
	bypassForAnHour := func(f *fixture) {
		configuration := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: kube.Name}}
		bypass.Set{"shop": {Expires: f.clock.Now().Add(time.Hour)}}.Annotate(configuration)
		f.cluster.Add(configuration)
	}
	siblingEnds := func(f *fixture) {
		sibling := f.cluster.Inventory.Summarise(f.pod)
		sibling.Images[0].Started = true
		sibling.EndedAt = f.clock.Now()
		f.cluster.AddRuns(sibling)
	}
	refusePatches := func(f *fixture) {
		exceptForAnHour(f)
		f.refusal = errors.New("frozen")
	}
	replacePod := func(f *fixture) {
		f.pod.UID = "2"
		f.cluster.Add(f.cluster.Inventory.Summarise(f.pod))
	}
	for name, steps := range map[string][]step{
		"the event is repeated before it is dropped": {
			{event: "WaitingForExport"}, {after: 30 * time.Minute}, {after: time.Second, event: "WaitingForExport"},
		},
		"a successor of the same name gets its own event": {{event: "WaitingForExport"}, {change: replacePod, event: "WaitingForExport"}},
		"an exception counts until it expires": {
			{change: exceptForAnHour, after: time.Hour - time.Second, patches: 1}, {after: time.Second, event: "WaitingForExport"},
		},
		"a bypass counts until it expires": {
			{change: bypassForAnHour, after: time.Hour - time.Second, patches: 1}, {after: time.Second, event: "WaitingForExport"},
		},
		"an image that ran counts for an hour": {
			{change: siblingEnds, after: time.Hour - time.Second, patches: 1}, {after: time.Second, event: "WaitingForExport"},
		},
		"only a failure that lasts is reported, once": {
			{change: refusePatches, patches: 1}, {after: time.Second, patches: 1},
			{after: time.Second, patches: 1, event: "GateNotLifted"}, {after: time.Minute, patches: 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(image)
			sent := events.NewFakeRecorder(10)
			r := newReconciler(f.cluster.Inventory, f, f, sent)
			ctx := ctrl.LoggerInto(t.Context(), logr.Discard())
			request := ctrl.Request{NamespacedName: client.ObjectKeyFromObject(f.pod)}
			for i, s := range steps {
				if s.change != nil {
					s.change(f)
				}
				f.clock.Step(s.after)
				f.patches = 0
				result, err := r.Reconcile(ctx, request)
				require.NoError(t, err)
				assert.Equal(t, 2*time.Second, result.RequeueAfter, "step %d", i)
				assert.Equal(t, s.patches, f.patches, "step %d", i)
				event := ""
				if len(sent.Events) > 0 {
					event = strings.Fields(<-sent.Events)[1]
				}
				assert.Equal(t, s.event, event, "step %d", i)
			}

			f.pod.Spec.SchedulingGates = nil
			f.cluster.Add(f.cluster.Inventory.Summarise(f.pod))
			result, err := r.Reconcile(ctx, request)
			require.NoError(t, err)
			assert.Zero(t, result, "a pod without the gate leaves the queue")
			assert.Empty(t, r.waits)
		})
	}
}

func TestAnExportWakesThePodsThatItCovers(t *testing.T) {
	exported := &v1alpha1.ClusterImage{
		Spec:   v1alpha1.ClusterImageSpec{Image: "a.test/app:1"},
		Status: v1alpha1.ClusterImageStatus{Phase: v1alpha1.PhaseExported, Digest: someDigest},
	}
	for image, woken := range map[string]bool{
		"a.test/app:1":               true,
		"a.test/app@" + someDigest:   true,
		"a.test/app:2@" + someDigest: true,
		"a.test/app:2":               false,
		"a.test/other@" + someDigest: false,
	} {
		assert.Equal(t, woken, len(newFixture(image).cluster.Inventory.GatedPodsFor(exported)) > 0, image)
	}
}
