package jobs

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/kube"
)

// nodePatience is how long a Job's node may be unreachable. Kubernetes would wait five minutes before it evicted the
// pod, and for ever if that tolerates every taint.
const nodePatience = 10 * time.Second

// onDeadNode asks about the node only if the pod is not ready, since Kubernetes marks the pods of a lost node so.
func (c *Client) onDeadNode(ctx context.Context, j *Job, timer *kube.Timer) bool {
	if j.Pod == nil || j.Pod.Spec.NodeName == "" || slices.ContainsFunc(j.Pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	}) || !timer.DueOrRequeue(j.Pod.CreationTimestamp.Add(nodePatience)) {
		return false
	}
	var nodes corev1.NodeList // the manager may list nodes, but not get them
	if err := c.Live.List(ctx, &nodes, client.MatchingFields{metav1.ObjectNameField: j.Pod.Spec.NodeName}); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot read a Job's node", "job", j.Name())
	}
	return len(nodes.Items) > 0 && slices.ContainsFunc(nodes.Items[0].Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown && timer.DueOrRequeue(c.LastTransitionTime.Add(nodePatience))
	})
}
