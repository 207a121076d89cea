package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"

	cmv1 "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// managerAsIssuer goes in cert-manager's issuer annotation on the Secrets that the manager signs. Without it,
// cert-manager would keep such a certificate when it takes over, even if the user has asked for another issuer.
const managerAsIssuer = "imagevault-manager"

// selfSign keeps a long-lived CA, and a short-lived certificate that it signed.
func (i *issuer) selfSign(ctx context.Context) error {
	caSecret, err := i.renew(ctx, caName,
		func(ca *tls.Certificate) bool { return ca.Leaf.IsCA },
		func() (map[string][]byte, error) {
			return sign(&x509.Certificate{
				Subject: pkix.Name{CommonName: caName}, KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
			}, caLifetime, nil)
		})
	if err != nil {
		return ignoreRace(err)
	}
	ca, err := readKeyPair(caSecret)
	if err != nil {
		return err
	}
	_, err = i.renew(ctx, servingName,
		func(pair *tls.Certificate) bool {
			return verify(pair, i.dnsName(), caSecret.Data[corev1.TLSCertKey]) == nil
		},
		func() (map[string][]byte, error) {
			return sign(&x509.Certificate{
				DNSNames: []string{i.dnsName()}, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
			}, servingLifetime, ca)
		})
	return ignoreRace(err)
}

// renew issues a certificate into a Secret, unless the one there is valid and needs no renewal yet.
func (i *issuer) renew(ctx context.Context, name string, valid func(*tls.Certificate) bool, issue func() (map[string][]byte, error)) (*corev1.Secret, error) {
	secret := &corev1.Secret{ObjectMeta: i.named(name), Type: corev1.SecretTypeTLS}
	_, err := controllerutil.CreateOrUpdate(ctx, i.client, secret, func() error {
		if pair, err := readKeyPair(secret); err != nil || !valid(pair) || needsRenewal(pair.Leaf) {
			if secret.Data, err = issue(); err != nil {
				return err
			}
			metav1.SetMetaDataAnnotation(&secret.ObjectMeta, cmv1.IssuerNameAnnotationKey, managerAsIssuer)
		}
		return i.own(secret)
	})
	return secret, err
}
