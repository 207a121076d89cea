package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// clockSkew backdates a certificate for API servers whose clocks are behind.
const clockSkew = 5 * time.Minute

func readKeyPair(secret *corev1.Secret) (*tls.Certificate, error) {
	pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return nil, fmt.Errorf("read Secret %s: %w", secret.Name, err)
	}
	return &pair, nil
}

// needsRenewal is true in the last third of a certificate's life, as in cert-manager. That leaves time to notice
// if renewal fails.
func needsRenewal(certificate *x509.Certificate) bool {
	return time.Until(certificate.NotAfter) < certificate.NotAfter.Sub(certificate.NotBefore)/3
}

func encode(certificates ...*x509.Certificate) (text []byte) {
	for _, certificate := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: certificate.Raw})...)
	}
	return text
}

// sign generates a key and a certificate for it, and returns them as a Secret's data. With a nil CA, the
// certificate is self-signed.
func sign(template *x509.Certificate, lifetime time.Duration, ca *tls.Certificate) (map[string][]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.NotBefore = time.Now().Add(-clockSkew)
	template.NotAfter = time.Now().Add(lifetime)
	parent := template
	signer := crypto.PrivateKey(key)
	if ca != nil {
		parent = ca.Leaf
		signer = ca.PrivateKey
	}
	template.Raw, err = x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return nil, err
	}
	data := map[string][]byte{corev1.TLSCertKey: encode(template), caKey: encode(parent)}
	data[corev1.TLSPrivateKeyKey], err = keyutil.MarshalPrivateKeyToPEM(key)
	return data, err
}

// verify checks a serving certificate as the API server would.
func verify(pair *tls.Certificate, dnsName string, bundle []byte) error {
	options := x509.VerifyOptions{DNSName: dnsName, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AppendCertsFromPEM(bundle)
	for _, der := range pair.Certificate[1:] {
		if intermediate, err := x509.ParseCertificate(der); err == nil {
			options.Intermediates.AddCert(intermediate)
		}
	}
	_, err := pair.Leaf.Verify(options)
	return err
}
