package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backends"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/webhookconfig"
)

// clusterStore is an ImageStore, with the means to read what it refers to.
type clusterStore struct {
	*v1alpha1.ImageStore
	client client.Client
	// namespace is imagevault's own, or "" if the user cannot find that out.
	namespace string
}

// backendOfImageStore opens the store of --imagestore. Other flags override its settings, but the environment does not.
func (f *storeFlags) backendOfImageStore(ctx context.Context) (backend.Backend, error) {
	if f.location != "" {
		return nil, fmt.Errorf("both a location and --%simagestore say which store is meant: keep one", f.flagPrefix)
	}
	found, err := f.readImageStore(ctx)
	if err != nil {
		return nil, err
	}
	location, err := f.locate(ctx, found)
	if err != nil {
		return nil, err
	}
	ca, caErr := found.trustedCA(ctx)
	roots, err := f.roots(ca)
	if err != nil {
		return nil, err
	}
	storage, err := backends.Open(location, roots)
	if err != nil {
		return nil, err
	}
	// An address that only pods can reach must not cost the minute for which a store that is down is tried.
	kind := "s3"
	if location.Azure != nil {
		kind = "azure"
	}
	switch _, err := store.OpenForReading(backend.WithPatience(ctx, backend.Brief), storage); {
	case fault.ReasonOf(err) == backend.Unreachable:
		return nil, fmt.Errorf("ImageStore %s: %w. If its endpoint is inside the cluster, run kubectl port-forward to that Service, "+
			"and give the local address in --%s%s-endpoint", found.Name, err, f.flagPrefix, kind)
	case fault.ReasonOf(err) == backend.Untrusted && caErr != nil:
		return nil, fmt.Errorf("%w, with --%s%s-trusted-ca, since the cluster's CA cannot be read: %w", err, f.flagPrefix, kind, caErr)
	}
	return storage, nil
}

func (f *storeFlags) readImageStore(ctx context.Context) (clusterStore, error) {
	c, err := f.cluster.connect()
	if err != nil {
		return clusterStore{}, err
	}
	found := clusterStore{ImageStore: &v1alpha1.ImageStore{}, client: c}
	switch err := c.Get(ctx, client.ObjectKey{Name: f.imageStore}, found.ImageStore); {
	case meta.IsNoMatchError(err):
		return found, errors.New("imagevault is not installed in this cluster: check the context, or give the store's location")
	case apierrors.IsNotFound(err):
		return found, fmt.Errorf("the cluster has no ImageStore %q: kubectl get imagestores lists them", f.imageStore)
	case err != nil:
		return found, fmt.Errorf("read ImageStore %q: %w", f.imageStore, err)
	}
	var configuration admissionv1.ValidatingWebhookConfiguration
	if err := c.Get(ctx, client.ObjectKey{Name: kube.Name}, &configuration); client.IgnoreNotFound(err) != nil && !apierrors.IsForbidden(err) {
		return found, fmt.Errorf("find imagevault's namespace: %w", err)
	}
	found.namespace = cmp.Or(webhookconfig.Namespace(&configuration), found.Annotations["meta.helm.sh/release-namespace"])
	return found, nil
}

// locate leaves out the ImageStore's identity, which only its Jobs have.
func (f *storeFlags) locate(ctx context.Context, found clusterStore) (backend.Location, error) {
	switch spec := found.Spec; {
	case spec.Volume != nil:
		return backend.Location{}, fmt.Errorf("ImageStore %s is on the PersistentVolumeClaim %s, which only a pod can mount: "+
			"run imagevault in such a pod and give it the directory, or use a replica in a bucket", found.Name, spec.Volume.ClaimName)
	case spec.S3 != nil && !f.forAzure():
		location := backend.Location{S3: f.bucketOf(spec.S3)}
		if f.s3.Identity+f.s3.Profile != "" {
			return location, nil
		}
		return location, f.findKeys(ctx, found, location, spec.S3.SecretName,
			fmt.Sprintf("set %[1]sAWS_ACCESS_KEY_ID and %[1]sAWS_SECRET_ACCESS_KEY, or use --%[2]ss3-profile or --%[2]ss3-identity", f.variablePrefix, f.flagPrefix))
	case spec.Azure != nil && !f.forS3():
		location := backend.Location{Azure: &backend.Azure{
			Account: spec.Azure.Account, Container: spec.Azure.Container, Prefix: spec.Azure.Prefix,
			Endpoint: cmp.Or(f.azure.Endpoint, spec.Azure.Endpoint), Identity: f.azure.Identity,
		}}
		if f.azure.Identity != "" {
			return location, nil
		}
		return location, f.findKeys(ctx, found, location, spec.Azure.SecretName,
			fmt.Sprintf("set %[1]sAZURE_STORAGE_KEY or %[1]sAZURE_STORAGE_SAS_TOKEN, or use --%[2]sazure-identity", f.variablePrefix, f.flagPrefix))
	}
	return backend.Location{}, fmt.Errorf("ImageStore %s is given flags for another kind of store: remove them", found.Name)
}

func (f *storeFlags) bucketOf(spec *v1alpha1.S3Store) *backend.S3 {
	bucket := f.s3
	bucket.Bucket = spec.Bucket
	bucket.Prefix = spec.Prefix
	bucket.Endpoint = cmp.Or(bucket.Endpoint, spec.Endpoint)
	if spec.Identity == "Google" {
		bucket.Endpoint = cmp.Or(bucket.Endpoint, "https://storage.googleapis.com")
	}
	bucket.Region = cmp.Or(bucket.Region, spec.Region)
	bucket.Addressing = cmp.Or(bucket.Addressing, spec.Addressing)
	bucket.StorageClass = cmp.Or(bucket.StorageClass, spec.StorageClass)
	if bucket.Encryption == "" {
		bucket.Encryption = spec.Encryption
		bucket.KMSKeyID = cmp.Or(bucket.KMSKeyID, spec.KMSKeyID)
	}
	return &bucket
}

// findKeys prefers the store's Secret to the environment, whose keys may be meant for another service.
func (f *storeFlags) findKeys(ctx context.Context, found clusterStore, location backend.Location, secretName, advice string) error {
	var secret corev1.Secret
	lack := errors.New("its Jobs use a cloud identity")
	if secretName != "" {
		lack = cmp.Or(found.get(ctx, secretName, &secret), fmt.Errorf("its Secret %s has none", secretName))
	}
	if setKeys(location, func(name string) string { return strings.TrimSpace(string(secret.Data[name])) }) || setKeys(location, f.variable) {
		return nil
	}
	return fmt.Errorf("there are no keys for ImageStore %s (%w): %s", found.Name, lack, advice)
}

// trustedCA returns the chart's value of that name, as PEM.
func (s clusterStore) trustedCA(ctx context.Context) (string, error) {
	var ca corev1.ConfigMap
	err := s.get(ctx, kube.Name+"-trusted-ca", &ca)
	return ca.Data["ca.crt"], client.IgnoreNotFound(err)
}

// get reads an object in imagevault's namespace.
func (s clusterStore) get(ctx context.Context, name string, object client.Object) error {
	if s.namespace == "" {
		return fmt.Errorf("imagevault's namespace is unknown, because the ValidatingWebhookConfiguration %s is empty or may not be read", kube.Name)
	}
	return s.client.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: name}, object)
}
