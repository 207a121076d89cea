// Package registrar fills in the webhook configurations, which the chart ships empty, with entries for
// each policy, and reports on each policy whether it is in force. It never creates a configuration, so
// none outlives an uninstall.
package registrar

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
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/bypass"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/policy"
	"github.com/imagevault/imagevault/internal/webhookconfig"
)

// Config says how the API server reaches the webhook.
type Config struct {
	inventory.Installation
	// Port is that of the webhook's Service.
	Port int32
	// CABundle returns the CA certificates that the API server must trust, given those that it trusts now.
	CABundle func(ctx context.Context, published []byte) ([]byte, error)
	Clock    clock.PassiveClock
}

type registrar struct {
	Config
	client client.Client
}

// Setup adds the registrar's controller.
func Setup(mgr ctrl.Manager, config Config) error {
	return ctrl.NewControllerManagedBy(mgr).Named("registrar").
		Watches(&v1alpha1.ImagePolicy{}, kube.EnqueueOne()).
		Watches(&v1alpha1.ImageStore{}, kube.EnqueueOne()).
		Watches(&corev1.Secret{}, kube.EnqueueOne()).
		Watches(&admissionv1.ValidatingWebhookConfiguration{}, kube.EnqueueOne()).
		Watches(&admissionv1.MutatingWebhookConfiguration{}, kube.EnqueueOne()).
		WithOptions(controller.Options{RateLimiter: kube.CappedBackoff(30 * time.Second)}).
		Complete(registrar{config, mgr.GetClient()})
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
	// No event says that a replaced CA may leave the bundle, or that a bypass has expired.
	again := 10 * time.Minute
	for _, each := range open {
		again = min(again, max(each.Expires.Sub(r.Clock.Now()), time.Millisecond))
	}
	return ctrl.Result{RequeueAfter: again}, nil
}

// register brings both configurations up to date, and returns the bypasses that are still open.
func (r registrar) register(ctx context.Context, policies []*policy.Policy) (bypass.Set, error) {
	validating, mutating, err := webhookconfig.Get(ctx, r.client)
	if err != nil {
		return nil, err
	}
	var published []byte
	if len(validating.Webhooks) > 0 {
		published = validating.Webhooks[0].ClientConfig.CABundle
	}
	caBundle, err := r.CABundle(ctx, published)
	if err != nil {
		return nil, err
	}
	open := bypass.Unexpired(validating, r.Clock.Now())
	wantValidating, wantMutating := validating.DeepCopy(), mutating.DeepCopy()
	wantValidating.Webhooks, wantMutating.Webhooks = nil, nil
	build := entries{
		namespace: r.OwnNamespace,
		port:      r.Port,
		caBundle:  caBundle,
		token:     webhookconfig.EnsureToken(wantValidating),
		spared:    sets.List(sets.New(r.Exempt()...).Insert(open.Namespaces()...)),
	}
	for _, p := range policies {
		wantValidating.Webhooks = append(wantValidating.Webhooks, build.validating(p)...)
		wantMutating.Webhooks = append(wantMutating.Webhooks, build.mutating(p)...)
	}
	open.Annotate(wantValidating)
	// Pods must be given gates before they are required to have them.
	if err := r.update(ctx, mutating, wantMutating, "configuration", "mutating", "entries", len(wantMutating.Webhooks)); err != nil {
		return nil, err
	}
	return open, r.update(ctx, validating, wantValidating, "configuration", "validating", "entries", len(wantValidating.Webhooks), "bypasses", open.Namespaces())
}

// update writes a configuration if it has changed, and then logs that with the given keys and values.
func (r registrar) update(ctx context.Context, current, want client.Object, keysAndValues ...any) error {
	if equality.Semantic.DeepEqual(current, want) {
		return nil
	}
	if err := r.client.Update(ctx, want); err != nil {
		return err
	}
	ctrl.LoggerFrom(ctx).Info("Changed the webhook entries", keysAndValues...)
	return nil
}

// report sets a policy's Ready condition. Failure is the error of registering the entries, or nil.
func (r registrar) report(ctx context.Context, source *v1alpha1.ImagePolicy, p *policy.Policy, failure error) error {
	before := source.DeepCopy()
	setReady := func(status metav1.ConditionStatus, reason, message string) {
		kube.SetReady(&source.Status.Conditions, source.Generation, status, reason, message, r.Clock.Now())
	}
	switch {
	case p.Err != nil:
		setReady(metav1.ConditionFalse, "Invalid", fmt.Sprintf("%v. Until that is corrected, the policy applies without that part.", p.Err))
	case failure != nil:
		setReady(metav1.ConditionFalse, "NotRegistered", fmt.Sprintf("The API server does not call the webhook for this policy yet: %v.", failure))
	case p.Spec.Mode == v1alpha1.ModeWait && !r.PatchPods:
		setReady(metav1.ConditionFalse, "CannotPatchPods", "Wait takes the right to patch pods, so this policy denies as Enforce does. Set the chart's rbac.patchPods.")
	case apierrors.IsNotFound(r.client.Get(ctx, client.ObjectKey{Name: p.Spec.Store}, &v1alpha1.ImageStore{})):
		setReady(metav1.ConditionFalse, "StoreNotFound", fmt.Sprintf("ImageStore %s does not exist. Create it, or correct spec.store.", p.Spec.Store))
	default:
		setReady(metav1.ConditionTrue, "InForce", "The policy is in force.")
	}
	return kube.IgnoreStale(kube.PatchStatus(ctx, r.client, before, source))
}
