package exporter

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
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// access is how a Job reaches the store, or why none could.
type access struct {
	store work.Store
	// oneNode says that the store is on a claim that only one node can mount at a time.
	oneNode bool
	// settings is a fingerprint of all that decides whether a Job can use the store.
	settings string
	fault    *work.Fault
}

func (p *pass) resolveAccess(ctx context.Context) (access, error) {
	if s3 := p.store.Spec.S3; s3 != nil {
		return p.bucketAccess(ctx, s3)
	}
	return p.volumeAccess(ctx, p.store.Spec.Volume)
}

func (p *pass) bucketAccess(ctx context.Context, s3 *v1alpha1.S3Store) (access, error) {
	bucket := &work.S3{
		Bucket: s3.Bucket, Prefix: s3.Prefix, Endpoint: s3.Endpoint, Region: s3.Region, Addressing: s3.Addressing,
		Identity: s3.Identity, Encryption: s3.Encryption, KMSKeyID: s3.KMSKeyID, StorageClass: s3.StorageClass,
	}
	if s3.Identity != "" {
		return access{store: work.Store{S3: bucket}, settings: p.fingerprint("")}, nil
	}
	var secret corev1.Secret
	key := client.ObjectKey{Namespace: p.Namespace, Name: s3.SecretName}
	if err := p.client.Get(ctx, key, &secret); apierrors.IsNotFound(err) {
		return noAccess("SecretNotFound", "Secret %s does not exist. Create it with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.", key), nil
	} else if err != nil {
		return access{}, err
	}
	// A key made from a file or with echo ends in a newline, which is never part of it.
	value := func(name string) string { return strings.TrimSpace(string(secret.Data[name])) }
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"} {
		if value(name) == "" {
			return noAccess("SecretKeyMissing", "Secret %s has no value for the key %s. Add it.", key, name), nil
		}
	}
	bucket.AccessKeyID, bucket.SecretAccessKey = value("AWS_ACCESS_KEY_ID"), value("AWS_SECRET_ACCESS_KEY")
	bucket.SessionToken = value("AWS_SESSION_TOKEN")
	return access{store: work.Store{S3: bucket}, settings: p.fingerprint(secret.ResourceVersion)}, nil
}

func (p *pass) volumeAccess(ctx context.Context, volume *v1alpha1.VolumeStore) (access, error) {
	var claim corev1.PersistentVolumeClaim
	key := client.ObjectKey{Namespace: p.Namespace, Name: volume.ClaimName}
	if err := p.client.Get(ctx, key, &claim); apierrors.IsNotFound(err) {
		return noAccess("ClaimNotFound", "PersistentVolumeClaim %s does not exist. Create it, or correct spec.volume.claimName.", key), nil
	} else if err != nil {
		return access{}, err
	}
	return access{
		store:    work.Store{Directory: work.VolumeDir},
		oneNode:  !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany),
		settings: p.fingerprint(string(claim.UID)),
	}, nil
}

func noAccess(reason, format string, arguments ...any) access {
	return access{fault: &work.Fault{Reason: reason, Message: fmt.Sprintf(format, arguments...)}}
}

// fingerprint takes the version of the store's Secret or claim, so that no credential is hashed into status.
func (p *pass) fingerprint(version string) string {
	spec := p.store.Spec
	settings, _ := json.Marshal([]any{spec.S3, spec.Volume, spec.Job, p.Options}) // plain data always encodes
	// With the UID in it, a status that was restored from a backup never passes for a probe.
	return kube.Hash(string(settings), string(p.store.UID), version, p.store.Annotations[v1alpha1.AnnotationRequestedAt])
}
