package exporter

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/keyring"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	// maxLoginBytes is one image's share of an order, so that no Secret can make a batch too large.
	maxLoginBytes = 32 << 10
	// secretLifetime is how long a pull secret is remembered, for the many images that share it.
	secretLifetime = 5 * time.Second
)

// pullSecret has no entries if it is missing or unusable, since another may do.
type pullSecret struct {
	entries []keyring.Entry
	version string
}

// secretsOf lists the Secrets that may open an image: its pods', its exports', and then the store's.
func secretsOf(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore) []v1alpha1.SecretReference {
	return slices.Concat(image.Status.ImagePullSecrets, image.Status.ExportPullSecrets, store.Spec.ImagePullSecrets)
}

// logins returns the entries of the Secrets that match an image, and no others. If they do not all fit
// in an order, each attempt gets the next share of them.
func (e *env) logins(ctx context.Context, ref imageref.Ref, secrets []v1alpha1.SecretReference, attempts int32) ([]work.Login, error) {
	var logins []work.Login
	for _, group := range byNamespace(secrets) {
		var entries []keyring.Entry
		for _, reference := range group {
			secret, err := e.pullSecret(ctx, reference)
			if err != nil {
				return nil, err
			}
			entries = append(entries, secret.entries...)
		}
		for _, login := range keyring.Lookup(entries, ref) {
			if !slices.Contains(logins, login) {
				logins = append(logins, login)
			}
		}
	}
	shares := shareOut(logins)
	return shares[int(max(attempts, 0))%len(shares)], nil
}

// shareOut puts each login in the first share that has room for it. There is at least one share.
func shareOut(logins []work.Login) [][]work.Login {
	shares, sizes := [][]work.Login{nil}, []int{0}
	for _, login := range logins {
		encoded, _ := json.Marshal(login) // plain data always encodes
		if len(encoded) > maxLoginBytes {
			continue
		}
		at := slices.IndexFunc(sizes, func(size int) bool { return size+len(encoded) <= maxLoginBytes })
		if at < 0 {
			at = len(shares)
			shares, sizes = append(shares, nil), append(sizes, 0)
		}
		shares[at] = append(shares[at], login)
		sizes[at] += len(encoded)
	}
	return shares
}

// meansOf is a fingerprint of all that an export of the image would be given. It takes the versions
// of Secrets, so that no credential is hashed into status.
func (e *env) meansOf(ctx context.Context, image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore) (string, error) {
	spec := store.Spec
	settings, _ := json.Marshal([]any{spec.Registries, spec.CloudIdentity, spec.Platforms, spec.Job, e.Options}) // plain data always encodes
	parts := []string{string(settings)}
	for _, reference := range secretsOf(image, store) {
		secret, err := e.pullSecret(ctx, reference)
		if err != nil {
			return "", err
		}
		parts = append(parts, secret.version)
	}
	return kube.Hash(parts...), nil
}

// byNamespace groups Secrets as the kubelet would meet them: one namespace's never hide another's.
func byNamespace(references []v1alpha1.SecretReference) (groups [][]v1alpha1.SecretReference) {
	position := map[string]int{}
	for _, reference := range references {
		if _, seen := position[reference.Namespace]; !seen {
			position[reference.Namespace] = len(groups)
			groups = append(groups, nil)
		}
		at := position[reference.Namespace]
		groups[at] = append(groups[at], reference)
	}
	return groups
}

func (e *env) pullSecret(ctx context.Context, reference v1alpha1.SecretReference) (pullSecret, error) {
	key := client.ObjectKey{Namespace: cmp.Or(reference.Namespace, e.Namespace), Name: reference.Name}
	if len(validation.IsDNS1123Subdomain(key.Name))+len(validation.IsDNS1123Label(key.Namespace)) > 0 {
		return pullSecret{}, nil
	}
	if known, ok := e.secrets.Get(key); ok {
		return known.(pullSecret), nil
	}
	var secret corev1.Secret
	if err := e.live.Get(ctx, key, &secret); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return pullSecret{}, fmt.Errorf("read pull secret %s: %w", key, err)
	}
	read := pullSecret{version: secret.ResourceVersion}
	read.entries, _ = keyring.Read(&secret)
	e.secrets.Set(key, read, secretLifetime)
	return read, nil
}
