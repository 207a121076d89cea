package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"time"
)

// Certificate is a server's certificate. PEM and Roots are enough to trust it.
type Certificate struct {
	PEM   []byte
	Roots *x509.CertPool

	keyPEM []byte
}

// NewCertificate returns a certificate for 127.0.0.1 and these names, which is its own CA.
func NewCertificate(t T, names ...string) *Certificate {
	t.Helper()
	return newCertificate(t, nil, names)
}

// IssueCertificate is like [NewCertificate], but signed by the CA in these files.
func IssueCertificate(t T, caFile, caKeyFile string, names ...string) *Certificate {
	t.Helper()
	ca, err := tls.LoadX509KeyPair(caFile, caKeyFile)
	must(t, err)
	return newCertificate(t, &ca, names)
}

func newCertificate(t T, ca *tls.Certificate, names []string) *Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "lab"}, DNSNames: names, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	must(t, err)
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	c := &Certificate{
		PEM:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}),
		Roots:  x509.NewCertPool(),
		keyPEM: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey}),
	}
	c.Roots.AppendCertsFromPEM(c.PEM)
	return c
}

// KeyPair returns the certificate with its key, for a server.
func (c *Certificate) KeyPair(t T) tls.Certificate {
	t.Helper()
	pair, err := tls.X509KeyPair(c.PEM, c.keyPEM)
	must(t, err)
	return pair
}

// Serve serves a handler over TLS at a host that the certificate covers, and returns the host and port.
func (c *Certificate) Serve(t T, host string, handler http.Handler) string {
	t.Helper()
	listener, err := net.Listen("tcp", host+":0")
	must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}, TLS: &tls.Config{Certificates: []tls.Certificate{c.KeyPair(t)}}}
	server.StartTLS()
	t.Cleanup(server.Close)
	_, port, err := net.SplitHostPort(listener.Addr().String())
	must(t, err)
	return net.JoinHostPort(host, port)
}
