package certs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	cmv1 "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/imagevault/imagevault/internal/kube"
)

// issuer keeps a valid certificate in the serving Secret.
type issuer struct {
	*Server
	client client.Client
	// live is for cert-manager's kinds, which cannot be watched because they may come and go.
	live client.Client
	// service is the owner of all that the issuer creates, so that uninstalling the chart deletes it.
	service *metav1.PartialObjectMetadata
	// waitingSince is when a certificate from cert-manager was first found missing or due.
	waitingSince time.Time
	// fatal carries the error that stops the manager; see exitOnFatal.
	fatal chan error
}

func newIssuer(mgr ctrl.Manager, server *Server) (*issuer, error) {
	scheme := runtime.NewScheme()
	if err := cmv1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	live, err := client.New(mgr.GetConfig(), client.Options{Scheme: scheme, HTTPClient: mgr.GetHTTPClient()})
	return &issuer{Server: server, client: mgr.GetClient(), live: live, fatal: make(chan error, 1)}, err
}

// Reconcile implements reconcile.Reconciler.
func (i *issuer) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	i.service = &metav1.PartialObjectMetadata{}
	i.service.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Service"))
	if err := i.client.Get(ctx, client.ObjectKey{Namespace: i.Namespace, Name: kube.Name}, i.service); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if err := i.issue(ctx); err != nil {
		return ctrl.Result{}, err
	}
	if !i.waitingSince.IsZero() {
		return ctrl.Result{RequeueAfter: min(i.check, i.issueTimeout/4)}, nil
	}
	return ctrl.Result{RequeueAfter: i.check}, nil
}

func (i *issuer) issue(ctx context.Context) error {
	// cert-manager's own webhook may hang, which must not hold up the alternatives.
	limited, cancel := context.WithTimeout(ctx, max(i.issueTimeout, 10*time.Second))
	defer cancel()
	err := i.syncCertManager(limited)
	switch absent := errors.Is(err, errNoCertManager); {
	case absent && i.maySelfSign():
		i.waitingSince = time.Time{}
		return i.selfSign(ctx)
	case i.Provider == selfSigned:
		return errors.Join(err, i.selfSign(ctx))
	default:
		return i.awaitCertManager(ctx, err)
	}
}

// awaitCertManager gives cert-manager issueTimeout to issue a certificate, and then self-signs one if the options
// allow it. failure is the error, if any, from configuring cert-manager.
func (i *issuer) awaitCertManager(ctx context.Context, failure error) error {
	if newest, err := i.newest(ctx); err == nil && !needsRenewal(newest.Leaf) {
		i.waitingSince = time.Time{}
		return cmp.Or(failure, i.adoptOrRemoveSecrets(ctx))
	}
	if i.waitingSince.IsZero() {
		i.waitingSince = time.Now()
	}
	waited := time.Since(i.waitingSince)
	if waited < i.issueTimeout {
		return failure
	}
	failure = cmp.Or(failure, fmt.Errorf("cert-manager has not issued Secret %s; see `kubectl describe certificates,certificaterequests -n %s`",
		servingName, i.Namespace))
	if i.maySelfSign() {
		ctrl.LoggerFrom(ctx).Info("Signing the certificate without cert-manager", "reason", failure.Error())
		return i.selfSign(ctx)
	}
	if waited > 2*i.issueTimeout && i.current.Load() == nil {
		select {
		case i.fatal <- failure:
		default:
		}
	}
	return failure
}

// exitOnFatal stops a leader that never got a certificate. It would otherwise keep the leader lease from a replica
// with corrected options, while the rollout waited for that replica to be ready.
func (i *issuer) exitOnFatal(ctx context.Context) error {
	select {
	case err := <-i.fatal:
		return fmt.Errorf("the webhook has no certificate: %w", err)
	case <-ctx.Done():
		return nil
	}
}

func (i *issuer) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: i.Namespace, Name: name}
}

func (i *issuer) own(object client.Object) error {
	return controllerutil.SetOwnerReference(i.service, object, i.client.Scheme())
}

func (i *issuer) owns(object client.Object) bool {
	return slices.ContainsFunc(object.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.UID == i.service.UID })
}

// ignoreRace drops the error of a write that was based on a stale cached Secret. The watch brings another
// reconcile.
func ignoreRace(err error) error { return kube.IgnoreStale(client.IgnoreAlreadyExists(err)) }

func withNames(names ...string) builder.Predicates {
	return builder.WithPredicates(predicate.NewPredicateFuncs(func(object client.Object) bool {
		return slices.Contains(names, object.GetName())
	}))
}
