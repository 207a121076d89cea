package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/policy"
)

// registrar fills in the webhook configurations that the chart ships empty, with entries for each
// policy, and says on each policy whether it is in force. It never creates a configuration, so
// none outlives an uninstall.
type registrar struct {
	Options
	client client.Client
}

func setupRegistrar(mgr ctrl.Manager, options Options) error {
	return ctrl.NewControllerManagedBy(mgr).Named("registrar").
		Watches(&v1alpha1.ImagePolicy{}, kube.EnqueueOne()).
		Watches(&v1alpha1.ImageStore{}, kube.EnqueueOne()).
		Watches(&corev1.Secret{}, kube.EnqueueOne()).
		Watches(&admissionv1.ValidatingWebhookConfiguration{}, kube.EnqueueOne()).
		Watches(&admissionv1.MutatingWebhookConfiguration{}, kube.EnqueueOne()).
		WithOptions(controller.Options{RateLimiter: kube.RetryWithin(30 * time.Second)}).
		Complete(registrar{options, mgr.GetClient()})
}

// Reconcile implements reconcile.Reconciler.
func (r registrar) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	var list v1alpha1.ImagePolicyList
	if err := r.client.List(ctx, &list); err != nil {
		return ctrl.Result{}, err
	}
	slices.SortFunc(list.Items, func(a, b v1alpha1.ImagePolicy) int { return cmp.Compare(a.Name, b.Name) })
	policies := make([]*policy.Policy, len(list.Items))
	for i := range list.Items {
		policies[i] = policy.Compile(&list.Items[i])
	}
	open, failure := r.register(ctx, policies)
	if apierrors.IsConflict(failure) {
		return ctrl.Result{}, nil // the newer configuration is on its way through the watch
	}
	err := kube.IgnoreStale(failure)
	for i := range list.Items {
		err = errors.Join(err, r.report(ctx, &list.Items[i], policies[i], failure))
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	again := 10 * time.Minute // a replaced CA leaves the bundle in time
	for _, bypass := range open {
		again = min(again, max(time.Until(bypass.Expires), time.Millisecond))
	}
	return ctrl.Result{RequeueAfter: again}, nil
}

// register returns the bypasses that are open.
func (r registrar) register(ctx context.Context, policies []*policy.Policy) (bypasses, error) {
	validating, mutating, err := getConfigurations(ctx, r.client)
	if err != nil {
		return nil, err
	}
	var published []byte
	if len(validating.Webhooks) > 0 {
		published = validating.Webhooks[0].ClientConfig.CABundle
	}
	open := bypassesOn(validating, time.Now())
	build := entries{Options: r.Options, open: open.namespaces()}
	if build.caBundle, err = r.CABundle(ctx, published); err != nil {
		return nil, err
	}
	wantValidating, wantMutating := validating.DeepCopy(), mutating.DeepCopy()
	wantValidating.Webhooks, wantMutating.Webhooks = nil, nil
	build.token = ensureToken(wantValidating)
	for _, p := range policies {
		wantValidating.Webhooks = append(wantValidating.Webhooks, build.validating(p)...)
		wantMutating.Webhooks = append(wantMutating.Webhooks, build.mutating(p)...)
	}
	open.writeTo(wantValidating)
	// Pods must be given gates before they are required to have them.
	if err := r.update(ctx, mutating, wantMutating); err != nil {
		return nil, err
	}
	return open, r.update(ctx, validating, wantValidating)
}

func (r registrar) update(ctx context.Context, is, want client.Object) error {
	if equality.Semantic.DeepEqual(is, want) {
		return nil
	}
	return r.client.Update(ctx, want)
}

func getConfigurations(ctx context.Context, c client.Reader) (*admissionv1.ValidatingWebhookConfiguration, *admissionv1.MutatingWebhookConfiguration, error) {
	validating, mutating := &admissionv1.ValidatingWebhookConfiguration{}, &admissionv1.MutatingWebhookConfiguration{}
	key := client.ObjectKey{Name: kube.Name}
	return validating, mutating, cmp.Or(c.Get(ctx, key, validating), c.Get(ctx, key, mutating))
}

func (r registrar) report(ctx context.Context, source *v1alpha1.ImagePolicy, p *policy.Policy, failure error) error {
	before := source.DeepCopy()
	status, reason, message := metav1.ConditionFalse, "", ""
	switch {
	case p.Err != nil:
		reason, message = "Invalid", fmt.Sprintf("%v. Until that is corrected, the policy applies without that part.", p.Err)
	case failure != nil:
		reason, message = "NotRegistered", fmt.Sprintf("The API server does not call the webhook for this policy yet: %v.", failure)
	case p.Spec.Mode == v1alpha1.ModeWait && !r.PatchPods:
		reason, message = "CannotPatchPods", "Wait takes the right to patch pods, so this policy denies as Enforce does. Set the chart's rbac.patchPods."
	case apierrors.IsNotFound(r.client.Get(ctx, client.ObjectKey{Name: p.Spec.Store}, &v1alpha1.ImageStore{})):
		reason, message = "StoreNotFound", fmt.Sprintf("ImageStore %s does not exist. Create it, or correct spec.store.", p.Spec.Store)
	default:
		status, reason, message = metav1.ConditionTrue, "InForce", "The policy is in force."
	}
	kube.SetReady(&source.Status.Conditions, source.Generation, status, reason, message)
	return kube.IgnoreStale(kube.PatchStatus(ctx, r.client, before, source))
}
