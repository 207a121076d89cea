package exporter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/ticket"
)

// Deployments are not cached, so they are looked at again after these times.
const (
	serversInterval = time.Minute
	rolloutInterval = 5 * time.Second
)

// servers runs `serve` for the default store, and for each store that a policy rescues from. The chart's Service owns
// the Deployments, and each of those its own Service and orders, so that an uninstall deletes them all.
type servers struct {
	jobs     *jobs.Client
	live     client.Reader
	events   events.EventRecorder
	settings jobs.ServeSettings
}

func setupServers(mgr ctrl.Manager, jobClient *jobs.Client, settings string) error {
	if settings == "" {
		return nil
	}
	s := &servers{jobs: jobClient, live: mgr.GetAPIReader(), events: mgr.GetEventRecorder(kube.Name)}
	s.settings.Replicas = 1
	decoder := json.NewDecoder(strings.NewReader(settings))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&s.settings); err != nil {
		return fmt.Errorf("invalid settings for serve: %w", err)
	}
	all := kube.EnqueueOne()
	edited := builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}))
	notOfJobs := builder.WithPredicates(predicate.NewPredicateFuncs(func(object client.Object) bool {
		return !labels.SelectorFromSet(kube.JobLabels()).Matches(labels.Set(object.GetLabels()))
	}))
	return ctrl.NewControllerManagedBy(mgr).Named("serve").
		Watches(&v1alpha1.ImageStore{}, all, edited).
		Watches(&v1alpha1.ImagePolicy{}, all, edited).
		Watches(&corev1.Secret{}, all, notOfJobs).
		Watches(&corev1.PersistentVolumeClaim{}, all).
		Watches(&corev1.Service{}, all).
		WithOptions(task.ControllerOptions(mgr, "serve", 1)).
		Complete(s)
}

// Reconcile implements reconcile.Reconciler, for all stores at once.
func (s *servers) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	var owner corev1.Service
	if err := s.jobs.API.Get(ctx, client.ObjectKey{Namespace: s.jobs.Namespace, Name: jobs.ServeService}, &owner); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	stores, err := s.servedStores(ctx)
	if err != nil {
		return ctrl.Result{}, err
	}
	var list appsv1.DeploymentList
	if err := s.live.List(ctx, &list, client.InNamespace(s.jobs.Namespace), client.HasLabels{jobs.LabelServe}); err != nil {
		return ctrl.Result{}, err
	}
	existing := map[string]*appsv1.Deployment{}
	for i := range list.Items {
		existing[list.Items[i].Name] = &list.Items[i]
	}
	next := serversInterval
	var errs []error
	for _, store := range stores {
		name := jobs.ServeName(store.Name)
		rolling, err := s.serve(ctx, store, existing[name], &owner)
		if err = kube.IgnoreStale(err); err != nil {
			kube.Event(s.events, store, corev1.EventTypeWarning, "NotServed", fmt.Sprintf("Cannot run serve for this store: %v", err))
			errs = append(errs, fmt.Errorf("serve ImageStore %s: %w", store.Name, err))
		}
		if rolling {
			next = rolloutInterval
		}
		delete(existing, name)
	}
	for _, unwanted := range existing {
		errs = append(errs, client.IgnoreNotFound(s.jobs.API.Delete(ctx, unwanted)))
	}
	if err := errors.Join(errs...); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: next}, nil
}

func (s *servers) servedStores(ctx context.Context) (served []*v1alpha1.ImageStore, _ error) {
	var stores v1alpha1.ImageStoreList
	var policies v1alpha1.ImagePolicyList
	if err := errors.Join(s.jobs.API.List(ctx, &stores), s.jobs.API.List(ctx, &policies)); err != nil {
		return nil, err
	}
	for i, store := range stores.Items {
		rescues := func(p v1alpha1.ImagePolicy) bool {
			return p.Spec.Store == store.Name && p.Spec.Rescue != v1alpha1.RescueNever
		}
		if store.Name == ticket.DefaultStore || slices.ContainsFunc(policies.Items, rescues) {
			served = append(served, &stores.Items[i])
		}
	}
	return served, nil
}

// serve brings one store's objects up to date, and reports whether its pods are still changing. Deployment is nil if
// there is none yet.
func (s *servers) serve(ctx context.Context, store *v1alpha1.ImageStore, deployment *appsv1.Deployment, owner *corev1.Service) (rolling bool, _ error) {
	api := s.jobs.API
	access, err := s.jobs.Access(ctx, store)
	if err != nil || access.Fault != nil {
		return false, err // the store's status names the fault, and running pods keep the settings that they have
	}
	if access.OnePod {
		return false, errors.New("it would hold the ReadWriteOncePod claim for good, and no Job could mount that; use ReadWriteOnce")
	}
	want, err := s.jobs.NewServer(store, access, s.settings)
	if err != nil {
		return false, err
	}
	switch {
	case deployment == nil:
		deployment = want.Deployment
		deployment.OwnerReferences = jobs.OwnedBy(owner, "v1", "Service")
		err = api.Create(ctx, deployment)
	case !want.Matches(deployment):
		deployment.Annotations, deployment.Spec = want.Deployment.Annotations, want.Deployment.Spec
		err = api.Update(ctx, deployment)
	}
	if err == nil {
		err = errors.Join(s.createFor(ctx, deployment, want.Order), s.createFor(ctx, deployment, want.Service))
	}
	if err != nil || !rolledOut(deployment) {
		return true, err
	}
	if store.Name == ticket.DefaultStore {
		err = s.retireChartDeployment(ctx)
	}
	return false, errors.Join(err, s.deleteOrdersBefore(ctx, want.Order))
}

// createFor creates an object that the Deployment owns, unless it exists. One that an earlier Deployment owns is
// about to be deleted, and is made again then.
func (s *servers) createFor(ctx context.Context, deployment *appsv1.Deployment, object client.Object) error {
	err := s.jobs.API.Get(ctx, client.ObjectKeyFromObject(object), object.DeepCopyObject().(client.Object))
	if err == nil || client.IgnoreNotFound(err) != nil {
		return err
	}
	object.SetOwnerReferences(jobs.OwnedBy(deployment, appsv1.SchemeGroupVersion.String(), "Deployment"))
	return client.IgnoreAlreadyExists(s.jobs.API.Create(ctx, object))
}

func rolledOut(d *appsv1.Deployment) bool {
	status, replicas := d.Status, *d.Spec.Replicas
	return status.ObservedGeneration == d.Generation && status.Replicas == replicas && status.UpdatedReplicas == replicas && status.AvailableReplicas == replicas
}

func (s *servers) deleteOrdersBefore(ctx context.Context, current *corev1.Secret) error {
	var orders corev1.SecretList
	err := s.jobs.API.List(ctx, &orders, client.InNamespace(current.Namespace), client.MatchingLabels(current.Labels))
	for i := range orders.Items {
		if order := &orders.Items[i]; order.Name != current.Name {
			err = errors.Join(err, client.IgnoreNotFound(s.jobs.API.Delete(ctx, order)))
		}
	}
	return err
}

// retireChartDeployment stops the `serve` that earlier versions of the chart ran, which the chart keeps through an
// upgrade so that rescue has no gap. Deleting it would fail a Helm that waits for it.
func (s *servers) retireChartDeployment(ctx context.Context) error {
	old := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: s.jobs.Namespace, Name: jobs.ServeService}}
	if err := s.live.Get(ctx, client.ObjectKeyFromObject(old), old); err != nil || *old.Spec.Replicas == 0 {
		return client.IgnoreNotFound(err)
	}
	old.Spec.Replicas = new(int32(0))
	return s.jobs.API.Update(ctx, old)
}
