package jobs

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// Access is how a Job reaches a store, or why none could.
type Access struct {
	location backend.Location
	// oneNode says that the store is on a claim that only one node can mount at a time.
	oneNode bool
	// OnePod says that it is on a claim that only one pod can mount at a time.
	OnePod bool
	// Fingerprint covers all the settings that decide whether a Job can use the store.
	Fingerprint string
	Fault       *work.Fault
}

// Access reads the Secret or the claim that a store names.
func (c *Client) Access(ctx context.Context, store *v1alpha1.ImageStore) (Access, error) {
	switch {
	case store.Spec.S3 != nil:
		return c.bucketAccess(ctx, store)
	case store.Spec.Azure != nil:
		return c.containerAccess(ctx, store)
	}
	return c.volumeAccess(ctx, store)
}

func (c *Client) bucketAccess(ctx context.Context, store *v1alpha1.ImageStore) (Access, error) {
	s3 := store.Spec.S3
	bucket := &backend.S3{
		Bucket: s3.Bucket, Prefix: s3.Prefix, Endpoint: s3.Endpoint, Region: s3.Region, Addressing: s3.Addressing,
		Identity: s3.Identity, Encryption: s3.Encryption, KMSKeyID: s3.KMSKeyID, StorageClass: s3.StorageClass,
	}
	if s3.Identity != "" {
		return Access{location: backend.Location{S3: bucket}, Fingerprint: c.fingerprint(store, "")}, nil
	}
	var secret corev1.Secret
	key := client.ObjectKey{Namespace: c.Namespace, Name: s3.SecretName}
	if err := c.API.Get(ctx, key, &secret); apierrors.IsNotFound(err) {
		return noAccess("SecretNotFound", "Secret %s does not exist. Create it with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.", key), nil
	} else if err != nil {
		return Access{}, err
	}
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"} {
		if credential(&secret, name) == "" {
			return noAccess("SecretKeyMissing", "Secret %s has no value for the key %s. Add it.", key, name), nil
		}
	}
	bucket.AccessKeyID = credential(&secret, "AWS_ACCESS_KEY_ID")
	bucket.SecretAccessKey = credential(&secret, "AWS_SECRET_ACCESS_KEY")
	bucket.SessionToken = credential(&secret, "AWS_SESSION_TOKEN")
	return Access{location: backend.Location{S3: bucket}, Fingerprint: c.fingerprint(store, secret.ResourceVersion)}, nil
}

func (c *Client) containerAccess(ctx context.Context, store *v1alpha1.ImageStore) (Access, error) {
	const keyName, sasName = "AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN"
	azure := store.Spec.Azure
	container := &backend.Azure{
		Account: azure.Account, Container: azure.Container, Prefix: azure.Prefix, Endpoint: azure.Endpoint, Identity: azure.Identity,
	}
	if azure.Identity != "" {
		return Access{location: backend.Location{Azure: container}, Fingerprint: c.fingerprint(store, "")}, nil
	}
	var secret corev1.Secret
	key := client.ObjectKey{Namespace: c.Namespace, Name: azure.SecretName}
	if err := c.API.Get(ctx, key, &secret); apierrors.IsNotFound(err) {
		return noAccess("SecretNotFound", "Secret %s does not exist. Create it with the key %s or %s.", key, keyName, sasName), nil
	} else if err != nil {
		return Access{}, err
	}
	container.Key = credential(&secret, keyName)
	container.SAS = credential(&secret, sasName)
	if container.Key == "" && container.SAS == "" {
		return noAccess("SecretKeyMissing", "Secret %s has no value for the key %s or %s. Add one.", key, keyName, sasName), nil
	}
	return Access{location: backend.Location{Azure: container}, Fingerprint: c.fingerprint(store, secret.ResourceVersion)}, nil
}

// credential reads one value. A key made from a file or with echo ends in a newline, which is never part of it.
func credential(secret *corev1.Secret, name string) string {
	return strings.TrimSpace(string(secret.Data[name]))
}

func (c *Client) volumeAccess(ctx context.Context, store *v1alpha1.ImageStore) (Access, error) {
	var claim corev1.PersistentVolumeClaim
	key := client.ObjectKey{Namespace: c.Namespace, Name: store.Spec.Volume.ClaimName}
	if err := c.API.Get(ctx, key, &claim); apierrors.IsNotFound(err) {
		return noAccess("ClaimNotFound", "PersistentVolumeClaim %s does not exist. Create it, or correct spec.volume.claimName.", key), nil
	} else if err != nil {
		return Access{}, err
	}
	if claim.DeletionTimestamp != nil {
		return noAccess("ClaimNotFound", "PersistentVolumeClaim %s is being deleted, so no Job can mount it. It goes, with its images, "+
			"when the last pod that has it ends, which may be one of serve.", key), nil
	}
	return Access{
		location:    backend.Location{Directory: work.VolumeDir},
		oneNode:     !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany),
		OnePod:      slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod),
		Fingerprint: c.fingerprint(store, string(claim.UID)),
	}, nil
}

func noAccess(reason, format string, arguments ...any) Access {
	return Access{Fault: &work.Fault{Reason: reason, Message: fmt.Sprintf(format, arguments...)}}
}

// fingerprint takes the version of the store's Secret or claim, so that no credential is hashed into status.
func (c *Client) fingerprint(store *v1alpha1.ImageStore, version string) string {
	spec := store.Spec
	settings, _ := json.Marshal([]any{spec.S3, spec.Azure, spec.Volume, spec.Job, c.Installation}) // plain data always encodes
	// With the UID in it, a status that was restored from a backup never passes for a probe.
	return kube.Hash(string(settings), string(store.UID), version, store.Annotations[v1alpha1.AnnotationRequestedAt])
}
