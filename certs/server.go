package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	certutil "k8s.io/client-go/util/cert"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/kube"
)

// Server holds the certificate that this replica serves.
type Server struct {
	Options
	timing
	cache   client.Reader
	current atomic.Pointer[issued]
	// parsed caches the last version of the Secret that was parsed.
	parsed atomic.Pointer[issued]

	// pending tracks how long the webhook entries have trusted the certificate that is to be served next.
	pending changeTracker
	// newestCA tracks how long the certificate in the Secret has had its present CA.
	newestCA changeTracker
}

// issued is the content of the serving Secret.
type issued struct {
	*tls.Certificate
	roots   []*x509.Certificate
	version string
}

// NewServer checks the options. The server has no certificate until some time after [Setup].
func NewServer(options Options) (*Server, error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	return &Server{Options: options, timing: timing{check: time.Minute, issueTimeout: 20 * time.Second, settle: 3 * time.Second, overlap: time.Hour}}, nil
}

// Configure makes a TLS server use the current certificate for each new connection.
func (s *Server) Configure(config *tls.Config) {
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		if err := s.ready(nil); err != nil {
			return nil, err
		}
		return s.current.Load().Certificate, nil
	}
}

func (s *Server) ready(*http.Request) error {
	if s.current.Load() == nil {
		return errors.New("no serving certificate that the API server trusts has been issued yet")
	}
	return nil
}

func (s *Server) expiry() float64 {
	if current := s.current.Load(); current != nil {
		return float64(current.Leaf.NotAfter.Unix())
	}
	return 0
}

// reloadLoop loads each new certificate. It polls the informer cache, which costs the API server nothing.
func (s *Server) reloadLoop(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := s.load(ctx); err != nil {
			s.pending.age(nil) // restart the wait of timing.settle
			ctrl.Log.V(1).Info("Not loading the serving certificate yet", "reason", err)
		}
	}, 250*time.Millisecond)
	return nil
}

func (s *Server) load(ctx context.Context) error {
	current := s.current.Load()
	newest, err := s.newest(ctx)
	if err != nil || current != nil && current.Leaf.Equal(newest.Leaf) {
		return err
	}
	if err := s.trusted(ctx, newest.Certificate); err != nil {
		return err
	}
	if current == nil || s.pending.age(newest.Leaf.Raw) >= s.settle {
		s.current.Store(newest)
		ctrl.Log.Info("Serving a new certificate", "serial", newest.Leaf.SerialNumber.Text(16), "expires", newest.Leaf.NotAfter)
	}
	return nil
}

// newest returns the certificate in the Secret, or an error if it is not valid for the webhook's Service.
func (s *Server) newest(ctx context.Context) (*issued, error) {
	secret := &corev1.Secret{}
	if err := s.cache.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: servingName}, secret); err != nil {
		return nil, err
	}
	if parsed := s.parsed.Load(); parsed != nil && parsed.version == secret.ResourceVersion {
		return parsed, nil
	}
	pair, err := readKeyPair(secret)
	if err != nil {
		return nil, err
	}
	// The CA is taken from here and not from its own Secret: renewing a CA reissues nothing that it signed.
	roots, err := certutil.ParseCertsPEM(secret.Data[caKey])
	if err != nil { // some issuers do not name their root
		if roots, err = x509.ParseCertificates(pair.Certificate[len(pair.Certificate)-1]); err != nil {
			return nil, err
		}
	}
	if err := verify(pair, s.dnsName(), encode(roots...)); err != nil {
		return nil, fmt.Errorf("check Secret %s: %w", servingName, err)
	}
	newest := &issued{pair, roots, secret.ResourceVersion}
	s.parsed.Store(newest)
	return newest, nil
}

// trusted checks the certificate against every webhook entry.
func (s *Server) trusted(ctx context.Context, pair *tls.Certificate) error {
	var validating admissionv1.ValidatingWebhookConfiguration
	var mutating admissionv1.MutatingWebhookConfiguration
	key := client.ObjectKey{Name: kube.Name}
	err := errors.Join(client.IgnoreNotFound(s.cache.Get(ctx, key, &validating)), client.IgnoreNotFound(s.cache.Get(ctx, key, &mutating)))
	for _, entry := range validating.Webhooks {
		err = errors.Join(err, verify(pair, s.dnsName(), entry.ClientConfig.CABundle))
	}
	for _, entry := range mutating.Webhooks {
		err = errors.Join(err, verify(pair, s.dnsName(), entry.ClientConfig.CABundle))
	}
	return err
}
