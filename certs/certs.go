// Package certs gives the webhook its serving certificate, and says what the API server must trust.
//
// A certificate takes three steps, so that no call fails while it changes: the leader has it issued
// into a Secret, its CA is added to the webhook entries, and only then does each replica serve it.
package certs

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/imagevault/imagevault/internal/kube"
)

// The providers.
const (
	auto        = "auto"
	certManager = "cert-manager"
	selfSigned  = "self-signed"
)

// The Secrets, in the layout that cert-manager uses.
const (
	caName      = "imagevault-ca"
	servingName = "imagevault-tls"
	caKey       = "ca.crt"
)

const (
	caLifetime      = 10 * 365 * 24 * time.Hour
	servingLifetime = 30 * 24 * time.Hour
)

// timing holds the intervals, so that tests can shorten them.
type timing struct {
	// check is how often the leader checks whether a certificate needs renewal, or cert-manager has been
	// installed.
	check time.Duration
	// issueTimeout is how long cert-manager may take to issue.
	issueTimeout time.Duration
	// settle is how long a replica waits before it serves a new certificate, so that every API server has learnt
	// of its CA.
	settle time.Duration
	// overlap is how long earlier CAs stay trusted beside a new one.
	overlap time.Duration
}

// Options say where certificates come from.
type Options struct {
	// Namespace holds the webhook's Service and the Secrets.
	Namespace string
	// Provider is auto, cert-manager or self-signed.
	Provider string
	// IssuerRef, if it has a name, is the user's own cert-manager issuer.
	IssuerRef struct{ Name, Kind, Group string }
	Metrics   prometheus.Registerer
}

func (o Options) dnsName() string { return kube.Name + "." + o.Namespace + ".svc" }

func (o Options) hasCustomIssuer() bool { return o.IssuerRef.Name != "" }

func (o Options) maySelfSign() bool { return o.Provider != certManager && !o.hasCustomIssuer() }

func (o Options) validate() error {
	switch {
	case !slices.Contains([]string{auto, certManager, selfSigned}, o.Provider):
		return fmt.Errorf("unknown certificate provider %q: use %s, %s or %s", o.Provider, auto, certManager, selfSigned)
	case o.Provider == selfSigned && o.hasCustomIssuer():
		return fmt.Errorf("the certificate provider %s cannot use the issuer %q: choose %s, or name no issuer", selfSigned, o.IssuerRef.Name, certManager)
	case !o.hasCustomIssuer() && o.IssuerRef.Kind+o.IssuerRef.Group != "":
		return errors.New("the certificate issuer has a kind or a group, but no name")
	}
	return nil
}

// Setup adds to the manager a controller that issues and renews the certificate on the leader, and a loop that
// loads it into server on every replica.
func Setup(mgr ctrl.Manager, server *Server) error {
	server.cache = mgr.GetCache()
	issuer, err := newIssuer(mgr, server)
	if err != nil {
		return err
	}
	return errors.Join(
		ctrl.NewControllerManagedBy(mgr).Named("certificates").
			Watches(&corev1.Secret{}, kube.EnqueueOne(), withNames(caName, servingName)).
			WatchesMetadata(&corev1.Service{}, kube.EnqueueOne(), withNames(kube.Name)).
			WithOptions(controller.Options{RateLimiter: kube.CappedBackoff(server.issueTimeout / 4)}).
			Complete(issuer),
		mgr.Add(manager.RunnableFunc(issuer.exitOnFatal)),
		mgr.Add(kube.OnEveryReplica(server.reloadLoop)),
		mgr.AddReadyzCheck("certificate", server.ready),
		server.Metrics.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "imagevault_certificate_expiry_timestamp_seconds",
			Help: "When the certificate that this replica serves expires, or 0 if it has none.",
		}, server.expiry)),
	)
}
