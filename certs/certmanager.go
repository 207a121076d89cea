package certs

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	cmv1 "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	cmmeta "github.com/cert-manager/cert-manager/pkg/apis/meta/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// rootIssuer signs the CA. The other Issuer and the Certificates are named after their Secrets.
const rootIssuer = "imagevault-selfsigned"

// maxCommonName is the most that X.509 allows.
const maxCommonName = 64

var errNoCertManager = errors.New("cert-manager is not installed: install it, or choose the provider auto or self-signed and name no issuer")

// syncCertManager makes the Issuers and Certificates that the options call for, and removes the others.
func (i *issuer) syncCertManager(ctx context.Context) error {
	err := i.live.List(ctx, &cmv1.CertificateList{}, client.InNamespace(i.Namespace), client.Limit(1))
	if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		return errNoCertManager
	} else if err != nil {
		return fmt.Errorf("look for cert-manager: %w", err)
	}
	root := &cmv1.Issuer{ObjectMeta: i.named(rootIssuer)}
	signer := &cmv1.Issuer{ObjectMeta: i.named(caName)}
	ca := &cmv1.Certificate{ObjectMeta: i.named(caName)}
	serving := &cmv1.Certificate{ObjectMeta: i.named(servingName)}
	wanted := i.Provider != selfSigned
	ownCA := wanted && !i.hasCustomIssuer()
	return errors.Join(
		i.sync(ctx, root, ownCA, func() { root.Spec.IssuerConfig = cmv1.IssuerConfig{SelfSigned: &cmv1.SelfSignedIssuer{}} }),
		i.sync(ctx, ca, ownCA, func() { ca.Spec = caSpec() }),
		i.sync(ctx, signer, ownCA, func() { signer.Spec.IssuerConfig = cmv1.IssuerConfig{CA: &cmv1.CAIssuer{SecretName: caName}} }),
		i.sync(ctx, serving, wanted, func() { serving.Spec = i.servingSpec() }),
	)
}

func (i *issuer) sync(ctx context.Context, object client.Object, wanted bool, setSpec func()) (err error) {
	if wanted {
		_, err = controllerutil.CreateOrUpdate(ctx, i.live, object, func() error {
			setSpec()
			return i.own(object)
		})
	} else {
		err = i.remove(ctx, i.live, object)
	}
	if err != nil {
		return fmt.Errorf("configure cert-manager: %w", err)
	}
	return nil
}

// remove deletes an object, unless it is one of the same name that the user made.
func (i *issuer) remove(ctx context.Context, c client.Client, object client.Object) error {
	if err := c.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil || !i.owns(object) {
		return client.IgnoreNotFound(err)
	}
	return client.IgnoreNotFound(c.Delete(ctx, object))
}

func caSpec() cmv1.CertificateSpec {
	return cmv1.CertificateSpec{
		SecretName: caName, CommonName: caName, IsCA: true,
		Duration:   &metav1.Duration{Duration: caLifetime},
		PrivateKey: &cmv1.CertificatePrivateKey{Algorithm: cmv1.ECDSAKeyAlgorithm, RotationPolicy: cmv1.RotationPolicyAlways},
		IssuerRef:  cmmeta.IssuerReference{Name: rootIssuer, Kind: cmv1.IssuerKind, Group: cmv1.SchemeGroupVersion.Group},
	}
}

// servingSpec leaves the key's algorithm at cert-manager's default, RSA, which every issuer signs.
func (o Options) servingSpec() cmv1.CertificateSpec {
	spec := cmv1.CertificateSpec{
		SecretName: servingName, DNSNames: []string{o.dnsName()},
		Duration:   &metav1.Duration{Duration: servingLifetime},
		Usages:     []cmv1.KeyUsage{cmv1.UsageDigitalSignature, cmv1.UsageKeyEncipherment, cmv1.UsageServerAuth},
		PrivateKey: &cmv1.CertificatePrivateKey{RotationPolicy: cmv1.RotationPolicyAlways},
		IssuerRef: cmmeta.IssuerReference{
			Name:  cmp.Or(o.IssuerRef.Name, caName),
			Kind:  cmp.Or(o.IssuerRef.Kind, cmv1.IssuerKind),
			Group: cmp.Or(o.IssuerRef.Group, cmv1.SchemeGroupVersion.Group),
		},
	}
	if len(o.dnsName()) <= maxCommonName {
		spec.CommonName = o.dnsName() // some issuers insist on one
	}
	return spec
}

// adoptOrRemoveSecrets makes sure that no private key outlives its use, since cert-manager never deletes a Secret.
// Secrets in use get an owner, so that an uninstall deletes them, and the CA's is deleted if the user has an
// issuer.
func (i *issuer) adoptOrRemoveSecrets(ctx context.Context) error {
	if i.hasCustomIssuer() {
		return errors.Join(i.adopt(ctx, servingName), i.remove(ctx, i.client, &corev1.Secret{ObjectMeta: i.named(caName)}))
	}
	return errors.Join(i.adopt(ctx, servingName), i.adopt(ctx, caName))
}

func (i *issuer) adopt(ctx context.Context, name string) error {
	secret := &corev1.Secret{ObjectMeta: i.named(name)}
	if err := i.client.Get(ctx, client.ObjectKeyFromObject(secret), secret); err != nil || i.owns(secret) {
		return client.IgnoreNotFound(err)
	}
	if err := i.own(secret); err != nil {
		return err
	}
	return ignoreRace(i.client.Update(ctx, secret))
}
