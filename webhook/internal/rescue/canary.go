package rescue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/ticket"
)

const (
	canaryName = "imagevault-canary"
	// canaryInterval is how often the canary checks whether a probe is due.
	canaryInterval = 2 * time.Second
	// canaryTimeout is how long a node has to try the canary pod's image.
	canaryTimeout = 2 * time.Minute
	// proofLifetime is how long a successful probe counts.
	proofLifetime = 24 * time.Hour
)

// canary probes whether nodes can pull from `serve`, and reports that in each policy's RescueReady condition.
type canary struct {
	cluster *inventory.Inventory
	client  client.Client
	live    client.Reader
	log     logr.Logger

	// result is that of the last probe, and storeSettings identifies the store's settings at the time.
	result        metav1.Condition
	storeSettings string
	nextProbeAt   time.Time
	// failures counts the probes that have failed in a row.
	failures       int
	probeRequested atomic.Bool
}

// requestProbe asks for a new probe if the last one succeeded. Failed probes keep to their backoff.
func (c *canary) requestProbe() { c.probeRequested.Store(true) }

func (c *canary) sync(ctx context.Context) {
	var policies v1alpha1.ImagePolicyList
	err := c.client.List(ctx, &policies)
	if err == nil && c.cluster.RescueAddress != "" {
		wanted := slices.ContainsFunc(policies.Items, func(p v1alpha1.ImagePolicy) bool { return p.Spec.Rescue != v1alpha1.RescueNever })
		err = c.probeIfDue(ctx, wanted)
	}
	for i := range policies.Items {
		err = errors.Join(err, c.report(ctx, &policies.Items[i]))
	}
	if err != nil && ctx.Err() == nil {
		c.log.Info("Cannot prove the rescue path yet; will try again", "reason", err.Error())
	}
}

func (c *canary) probeIfDue(ctx context.Context, wanted bool) error {
	// `serve` cannot start without the key, even if no policy wants rescue.
	key, err := signingKey(ctx, c.client, c.live, c.cluster.OwnNamespace)
	store := c.cluster.Store(servedStore)
	if err != nil || !wanted || store == nil || !store.Ready() {
		return err
	}
	requested := c.probeRequested.Swap(false) && c.failures == 0
	if !requested && c.storeSettings == store.Status.ProbedSettings && c.cluster.Clock.Now().Before(c.nextProbeAt) {
		return nil
	}
	c.result = c.probe(ctx, key)
	c.storeSettings = store.Status.ProbedSettings
	delay := proofLifetime
	if c.result.Status == metav1.ConditionTrue {
		c.failures = 0
	} else {
		delay = min(2*time.Second<<min(c.failures, 10), 10*time.Minute)
		c.failures++
	}
	c.nextProbeAt = c.cluster.Clock.Now().Add(delay)
	return nil
}

// probe has a node pull an empty image the way that it would pull a rescued one. The pod has no command,
// so nothing ever runs.
func (c *canary) probe(ctx context.Context, key ticket.Key) metav1.Condition {
	namespace := c.cluster.OwnNamespace
	address := c.cluster.RescueAddress
	signed := key.Sign(ticket.Ticket{Repository: ticket.Canary, Digest: digest.FromString(""), Expires: c.cluster.Clock.Now().Add(canaryTimeout)})
	pod := newCanaryPod(namespace, address+"/"+signed)
	remove := func() {
		old := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: canaryName}}
		_ = c.client.Delete(ctx, old, client.GracePeriodSeconds(0)) // a failure shows when the next pod cannot be created
	}
	remove()
	defer remove()
	if err := createOwned(ctx, c.client, pod); err != nil {
		return rescueReady(metav1.ConditionUnknown, "CanaryRefused", fmt.Sprintf("Cannot create the canary pod: %v", err))
	}
	result := rescueReady(metav1.ConditionUnknown, "CanaryNotStarted",
		fmt.Sprintf("No node tried the canary pod's image within %s. See: kubectl get events -n %s", canaryTimeout, namespace))
	_ = wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, canaryTimeout, false, func(ctx context.Context) (bool, error) {
		if c.live.Get(ctx, client.ObjectKeyFromObject(pod), pod) != nil || len(pod.Status.ContainerStatuses) == 0 {
			return false, nil
		}
		switch waiting := pod.Status.ContainerStatuses[0].State.Waiting; {
		case inventory.PullFailed(waiting):
			result = rescueReady(metav1.ConditionFalse, "PullFailed", fmt.Sprintf(
				"Node %s cannot pull from %s: %.600s. Check the pods of imagevault-serve; if nodes have no loopback NodePorts, set the chart's serve.rescueHost.",
				pod.Spec.NodeName, address, strings.ReplaceAll(waiting.Message, signed, ticket.Canary)))
		case waiting == nil || strings.HasPrefix(waiting.Reason, "CreateContainer") || waiting.Reason == "RunContainerError":
			result = rescueReady(metav1.ConditionTrue, "Proved", fmt.Sprintf("A canary pod pulled from %s.", address))
		default:
			return false, nil
		}
		return true, nil
	})
	return result
}

func (c *canary) report(ctx context.Context, policy *v1alpha1.ImagePolicy) error {
	before := policy.DeepCopy()
	condition := c.result
	switch {
	case policy.Spec.Rescue == v1alpha1.RescueNever:
		meta.RemoveStatusCondition(&policy.Status.Conditions, v1alpha1.ConditionRescueReady)
		return kube.IgnoreStale(kube.PatchStatus(ctx, c.client, before, policy))
	case c.cluster.RescueAddress == "" || !c.cluster.PatchPods:
		condition = rescueReady(metav1.ConditionFalse, "NotServed", "Nothing serves the store to nodes. Set the chart's serve.enabled and rbac.patchPods.")
	case policy.Spec.Store != servedStore:
		condition = rescueReady(metav1.ConditionFalse, "NotServed", "Only ImageStore "+servedStore+" is served to nodes.")
	case condition.Type == "":
		condition = rescueReady(metav1.ConditionUnknown, "StoreNotReady", "A canary pod will try the path once the store is ready.")
	}
	condition.ObservedGeneration = policy.Generation
	condition.LastTransitionTime = metav1.NewTime(c.cluster.Clock.Now())
	meta.SetStatusCondition(&policy.Status.Conditions, condition)
	return kube.IgnoreStale(kube.PatchStatus(ctx, c.client, before, policy))
}

func rescueReady(status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Type: v1alpha1.ConditionRescueReady, Status: status, Reason: reason, Message: message}
}

func newCanaryPod(namespace, image string) *corev1.Pod {
	least := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("16Mi")}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   namespace,
			Name:        canaryName,
			Labels:      map[string]string{"app.kubernetes.io/name": kube.Name, "app.kubernetes.io/component": "canary", "sidecar.istio.io/inject": "false"},
			Annotations: map[string]string{"linkerd.io/inject": "disabled"},
		},
		Spec: corev1.PodSpec{
			RestartPolicy:                corev1.RestartPolicyNever,
			AutomountServiceAccountToken: new(false),
			NodeSelector:                 map[string]string{corev1.LabelOSStable: "linux"},
			Tolerations:                  []corev1.Toleration{{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}},
			Containers: []corev1.Container{{
				Name: "canary", Image: image, ImagePullPolicy: corev1.PullAlways,
				Resources:       corev1.ResourceRequirements{Requests: least, Limits: least},
				SecurityContext: kube.Restricted(),
			}},
		},
	}
}
