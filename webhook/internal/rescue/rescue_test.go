package rescue

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	clocktesting "k8s.io/utils/clock/testing"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/ticket"
)

// failingNode plays the API server, and a node that can pull nothing that its one pod is given.
type failingNode struct {
	client.Client
	cluster inventory.Static
	// reason is why the container waits.
	reason string
}

func (n failingNode) setImage(image string) {
	waiting := &corev1.ContainerStateWaiting{Reason: n.reason, Message: "cannot pull " + image}
	n.cluster.Add(n.cluster.Inventory.Summarise(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "app"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Image: image}}},
		Status:     corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: waiting}}}},
	}))
}

func addServe(cluster inventory.Static, store string, ready corev1.ConditionStatus) {
	cluster.Add(cluster.Inventory.Summarise(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: store, Annotations: map[string]string{kube.AnnotationStore: store},
			Labels: map[string]string{"app.kubernetes.io/name": kube.Name, "app.kubernetes.io/component": "serve"},
		},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}},
	}))
}

func (failingNode) Get(_ context.Context, _ client.ObjectKey, secret client.Object, _ ...client.GetOption) error {
	secret.(*corev1.Secret).Data = map[string][]byte{kube.RescueKeyField: make([]byte, ticket.MinKeyBytes)}
	return nil
}

func (n failingNode) Patch(_ context.Context, pod client.Object, patch client.Patch, _ ...client.PatchOption) error {
	data, _ := patch.Data(pod)
	var changed corev1.Pod
	if err := json.Unmarshal(data, &changed); err != nil {
		return err
	}
	n.setImage(changed.Spec.Containers[0].Image)
	return nil
}

func TestAPodIsRescuedFromAStoreThatIsServedAndMayGiveItTheImage(t *testing.T) {
	const image = "a.test/app:1"
	cluster := inventory.NewStatic(inventory.Installation{RescueAddress: "127.0.0.1:30777"}, clocktesting.NewFakeClock(time.Now()))
	for name, c := range map[string]struct {
		rescue v1alpha1.Rescue
		ready  corev1.ConditionStatus
	}{
		"a-broken": {v1alpha1.RescueAll, corev1.ConditionFalse},
		"b-never":  {v1alpha1.RescueNever, corev1.ConditionTrue},
		"c-public": {v1alpha1.RescuePublic, corev1.ConditionTrue},
		"d-all":    {v1alpha1.RescueAll, corev1.ConditionTrue},
	} {
		named := metav1.ObjectMeta{Name: name}
		cluster.Add(&v1alpha1.ImageStore{ObjectMeta: named})
		addServe(cluster, name, c.ready)
		cluster.Add(&v1alpha1.ImagePolicy{ObjectMeta: named, Spec: v1alpha1.ImagePolicySpec{Store: name, Rescue: c.rescue}})
		cluster.Add(&v1alpha1.ClusterImage{
			ObjectMeta: named, Spec: v1alpha1.ClusterImageSpec{Image: image, Store: name},
			Status: v1alpha1.ClusterImageStatus{Phase: v1alpha1.PhaseExported, Digest: "sha256:" + strings.Repeat("a", 64)},
		})
	}
	failingNode{cluster: cluster, reason: "ErrImagePull"}.setImage(image)
	pod := cluster.Inventory.Pod(client.ObjectKey{Namespace: "shop", Name: "app"})
	copied, _ := (&reconciler{cluster: cluster.Inventory}).storedCopy(pod, pod.Images[0], make([]byte, ticket.MinKeyBytes))
	signed, _ := ticket.Read(cluster.Inventory.Parse(copied).Ticket)
	assert.Equal(t, "d-all", signed.Store)
}

func TestWhatAPodThatCannotPullGetsOverTime(t *testing.T) {
	const failed, backOff = "ErrImagePull", "ImagePullBackOff"
	type step struct {
		after time.Duration
		// event is the reason of the event, if any.
		event string
	}
	// fails is a rescue that is undone, but not while the kubelet may be trying the copy again.
	fails := []step{{0, "Rescued"}, {0, ""}, {15 * time.Second, ""}, {time.Second, "RescueFailed"}}
	backingOff := fails
	for _, seconds := range []int{30, 60, 120, 240, 480, 600, 600} {
		backingOff = slices.Concat(backingOff, []step{{time.Duration(seconds-1) * time.Second, ""}, {time.Second, "Rescued"}}, fails[1:])
	}
	for name, c := range map[string]struct {
		public bool
		reason string
		steps  []step
	}{
		"a refusal is repeated each half hour": {false, failed, []step{{0, "NotRescued"}, {30 * time.Minute, ""}, {time.Second, "NotRescued"}}},
		"the backoff doubles to ten minutes":   {true, backOff, backingOff},
		"a valid ticket that fails is undone":  {true, backOff, []step{{0, "Rescued"}, {2*time.Hour - time.Minute, ""}, {16 * time.Second, "RescueFailed"}}},
		"a failure of long ago does not count": {true, backOff, []step{{0, "Rescued"}, {0, ""}, {time.Hour, ""}, {16 * time.Second, "RescueFailed"}}},
		"a slow second pull is left to finish": {true, failed, []step{{0, "Rescued"}, {0, ""}, {30 * time.Second, ""}, {time.Hour, ""}}},
		"an expired ticket is renewed":         {true, failed, []step{{0, "Rescued"}, {2*time.Hour + time.Minute, "Rescued"}}},
	} {
		t.Run(name, func(t *testing.T) {
			const image = "a.test/app:1"
			clock := clocktesting.NewFakeClock(time.Now())
			cluster := inventory.NewStatic(inventory.Installation{RescueAddress: "127.0.0.1:30777"}, clock)
			cluster.Add(&v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: ticket.DefaultStore}})
			cluster.Add(&v1alpha1.ImagePolicy{Spec: v1alpha1.ImagePolicySpec{Store: ticket.DefaultStore, Rescue: v1alpha1.RescuePublic}})
			cluster.Add(&v1alpha1.ClusterImage{
				Spec:   v1alpha1.ClusterImageSpec{Image: image, Store: ticket.DefaultStore},
				Status: v1alpha1.ClusterImageStatus{Phase: v1alpha1.PhaseExported, Digest: "sha256:" + strings.Repeat("a", 64), Public: c.public},
			})
			addServe(cluster, ticket.DefaultStore, corev1.ConditionTrue)
			node := failingNode{cluster: cluster, reason: c.reason}
			node.setImage(image)
			sent := events.NewFakeRecorder(10)
			r := newReconciler(&canary{cluster: cluster.Inventory, client: node}, sent, newMetrics(nil))
			ctx := ctrl.LoggerInto(t.Context(), logr.Discard())
			for i, s := range c.steps {
				clock.Step(s.after)
				result, err := r.Reconcile(ctx, ctrl.Request{NamespacedName: client.ObjectKey{Namespace: "shop", Name: "app"}})
				require.NoError(t, err)
				assert.Equal(t, 2*time.Second, result.RequeueAfter, "step %d", i)
				event := ""
				if len(sent.Events) > 0 {
					event = strings.Fields(<-sent.Events)[1]
				}
				assert.Equal(t, s.event, event, "step %d", i)
			}
		})
	}
}
