package bypass

import (
	"context"
	"errors"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/paging"
	"github.com/imagevault/imagevault/internal/podpatch"
)

// Withdraw deletes the webhook configurations, and then removes the scheduling gates and finalizers that
// would otherwise wait for the manager. It returns how many gates it lifted.
func Withdraw(ctx context.Context, c client.Client) (lifted int, err error) {
	ours := metav1.ObjectMeta{Name: kube.Name}
	if err := errors.Join(
		client.IgnoreNotFound(c.Delete(ctx, &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: ours})),
		client.IgnoreNotFound(c.Delete(ctx, &admissionv1.MutatingWebhookConfiguration{ObjectMeta: ours})),
	); err != nil {
		return 0, err
	}
	lifted, err = liftAllGates(ctx, c, metav1.NamespaceAll)
	return lifted, errors.Join(err, dropFinalizers(ctx, c, &v1alpha1.ImageStoreList{}), dropFinalizers(ctx, c, &v1alpha1.ClusterImageExportList{}))
}

// dropFinalizers lets objects be deleted while their stored data stays. The manager adds no finalizers
// while its webhook configurations are gone.
func dropFinalizers(ctx context.Context, c client.Client, list client.ObjectList) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if err := c.List(ctx, list); meta.IsNoMatchError(err) {
			return nil
		} else if err != nil {
			return err
		}
		return meta.EachListItem(list, func(item runtime.Object) error {
			return client.IgnoreNotFound(kube.RemoveFinalizer(ctx, c, item.DeepCopyObject().(client.Object)))
		})
	})
}

// liftAllGates repeats until no gated pod is left. It looks at least twice, because the API server
// needs a moment to stop calling a webhook, and may gate new pods or deny the patch until then.
func liftAllGates(ctx context.Context, c client.Client, namespace string) (lifted int, _ error) {
	var failure error
	rounds := 0
	err := wait.PollUntilContextTimeout(ctx, time.Second, 5*time.Minute, true, func(ctx context.Context) (bool, error) {
		gated, err := gatedPods(ctx, c, namespace)
		if err != nil {
			return false, err
		}
		for _, pod := range gated {
			patch := client.RawPatch(types.JSONPatchType, podpatch.LiftGate(pod).JSON())
			if err := c.Patch(ctx, pod.Reference(), patch); err != nil {
				failure = err
			} else {
				lifted++
			}
		}
		if rounds++; rounds > 10 && len(gated) > 0 {
			return false, errors.New("some pods still wait")
		}
		return rounds > 1 && len(gated) == 0, nil
	})
	if err != nil {
		return lifted, fmt.Errorf("lift the gates: %w", errors.Join(err, failure))
	}
	return lifted, nil
}

func gatedPods(ctx context.Context, c client.Reader, namespace string) (gated []*inventory.Pod, _ error) {
	parser := inventory.NewParser(inventory.Installation{})
	err := paging.Each(ctx, c, &corev1.PodList{}, func(source *corev1.Pod) {
		if pod := parser.Summarise(source); pod.Gated() {
			gated = append(gated, pod)
		}
	}, client.InNamespace(namespace), client.MatchingFields{"spec.nodeName": ""})
	return gated, err
}
