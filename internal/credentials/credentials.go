// Package credentials reads pull secrets, and gives each Job only the registry credentials that its images need.
package credentials

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/keyring"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	// maxBytesPerImage is one image's share of an order, so that no Secret can make a batch too large.
	maxBytesPerImage = 32 << 10
	// secretLifetime is how old a pull secret may be when it goes into an order. Many images share it.
	secretLifetime = 5 * time.Second
)

// Reader caches pull secrets briefly. They may be in any namespace, so they cannot be watched.
type Reader struct {
	live client.Reader
	// namespace is that of the Secrets that name none.
	namespace string
	clock     clock.PassiveClock
	secrets   *cache.Expiring
	// logins has the content of each login, by its ID.
	logins *cache.Expiring
	kept   keeper
}

// NewReader reads Secrets straight from the API server.
func NewReader(live client.Reader, namespace string, clock clock.Clock) *Reader {
	return &Reader{
		live: live, namespace: namespace, clock: clock, secrets: cache.NewExpiringWithClock(clock), logins: cache.NewExpiringWithClock(clock),
		kept: keeper{images: map[string]*waitingImage{}, byRef: map[imageref.Ref][]*waitingImage{}, bytesOf: map[string]int{}},
	}
}

// pullSecret has no entries if it is missing or unusable, since another Secret may do.
type pullSecret struct {
	entries []keyring.Entry
	version string
	readAt  time.Time
}

// origins returns the origin of each credential, as a match has it.
func (s pullSecret) origins(reference v1alpha1.SecretReference) map[work.Credential]string {
	origins := map[work.Credential]string{}
	for i, entry := range s.entries {
		origins[entry.Credential()] = fmt.Sprintf("%s/%s %s %d", reference.Namespace, reference.Name, s.version, i)
	}
	return origins
}

// SecretsOf lists the Secrets that may give access to an image: its pods', its snapshots', and then the store's.
func SecretsOf(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore) []v1alpha1.SecretReference {
	return slices.Concat(image.Status.ImagePullSecrets, image.Status.ExportPullSecrets, store.Spec.ImagePullSecrets)
}

// For returns the entries of the Secrets that match a reference. If they do not all fit in an order,
// each attempt gets the next share of them.
func (r *Reader) For(ctx context.Context, store string, ref imageref.Ref, secrets []v1alpha1.SecretReference, attempts int32) ([]work.Credential, error) {
	matches, err := r.match(ctx, store, ref, secrets, secretLifetime)
	if err != nil {
		return nil, err
	}
	var matching []work.Credential
	for _, m := range matches {
		matching = append(matching, m.Credential)
	}
	shares := shareOut(matching)
	return shares[int(max(attempts, 0))%len(shares)], nil
}

// match is a credential for an image.
type match struct {
	work.Credential
	// origin names the Secret that has it, that Secret's version, and the entry in it.
	origin string
}

// match returns the distinct credentials for a reference, from Secrets that were read at most maxAge ago. The copies of
// Secrets that are gone come last.
func (r *Reader) match(ctx context.Context, store string, ref imageref.Ref, secrets []v1alpha1.SecretReference, maxAge time.Duration) (matches []match, _ error) {
	add := func(found match) {
		if !slices.ContainsFunc(matches, func(m match) bool { return m.Credential == found.Credential }) {
			matches = append(matches, found)
		}
	}
	existing := map[v1alpha1.SecretReference]bool{}
	for _, group := range byNamespace(secrets) {
		var entries []keyring.Entry
		origins := map[work.Credential]string{}
		for _, reference := range group {
			secret, err := r.read(ctx, reference, maxAge)
			if err != nil {
				return nil, err
			}
			entries = append(entries, secret.entries...)
			maps.Copy(origins, secret.origins(reference))
			existing[reference] = secret.version != ""
		}
		for _, credential := range keyring.Lookup(entries, ref) {
			add(match{credential, origins[credential]})
		}
	}
	for _, copied := range r.kept.matchesFor(store, ref, existing, r.clock.Now()) {
		add(copied)
	}
	return matches, nil
}

// Versions returns the resource version of each Secret, which is empty for a missing one.
func (r *Reader) Versions(ctx context.Context, secrets []v1alpha1.SecretReference) (versions []string, _ error) {
	for _, reference := range secrets {
		secret, err := r.read(ctx, reference, secretLifetime)
		if err != nil {
			return nil, err
		}
		versions = append(versions, secret.version)
	}
	return versions, nil
}

// Registries returns the store's registry settings, with the mirrors of a reference's registry and their credentials.
func (r *Reader) Registries(ctx context.Context, store *v1alpha1.ImageStore, ref imageref.Ref) (work.Registries, error) {
	hosts := map[string]work.Registry{}
	var mirrors []string
	for _, registry := range store.Spec.Registries {
		hosts[registry.Host] = work.Registry{PlainHTTP: registry.PlainHTTP}
		if registry.Host == ref.Host {
			mirrors = registry.Mirrors
		}
	}
	for _, address := range mirrors {
		scheme, rest, _ := strings.Cut(strings.TrimSuffix(address, "/"), "://")
		var mirror work.Mirror
		mirror.Host, mirror.Prefix, _ = strings.Cut(rest, "/")
		var err error
		if mirror.Credentials, err = r.For(ctx, store.Name, imageref.Ref{Host: mirror.Host, Path: mirror.Prefix}, store.Spec.ImagePullSecrets, 0); err != nil {
			return work.Registries{}, err
		}
		if scheme == "http" {
			hosts[mirror.Host] = work.Registry{PlainHTTP: true}
		}
		own := hosts[ref.Host]
		own.Mirrors = append(own.Mirrors, mirror)
		hosts[ref.Host] = own
	}
	return work.Registries{Hosts: hosts, CloudIdentity: store.Spec.CloudIdentity}, nil
}

// shareOut puts each entry in the first share that has room for it. There is at least one share.
func shareOut(entries []work.Credential) [][]work.Credential {
	shares := [][]work.Credential{nil}
	sizes := []int{0}
	for _, entry := range entries {
		encoded, _ := json.Marshal(entry) // plain data always encodes
		if len(encoded) > maxBytesPerImage {
			continue
		}
		at := slices.IndexFunc(sizes, func(size int) bool { return size+len(encoded) <= maxBytesPerImage })
		if at < 0 {
			at = len(shares)
			shares = append(shares, nil)
			sizes = append(sizes, 0)
		}
		shares[at] = append(shares[at], entry)
		sizes[at] += len(encoded)
	}
	return shares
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

func (r *Reader) read(ctx context.Context, reference v1alpha1.SecretReference, maxAge time.Duration) (pullSecret, error) {
	key := r.keyOf(reference)
	if known, ok := r.secrets.Get(key); ok && r.clock.Since(known.(pullSecret).readAt) < maxAge {
		return known.(pullSecret), nil
	}
	read, err := r.fetch(ctx, key)
	if err == nil {
		r.secrets.Set(key, read, PauseRecheck)
	}
	return read, err
}

func (r *Reader) keyOf(reference v1alpha1.SecretReference) client.ObjectKey {
	return client.ObjectKey{Namespace: cmp.Or(reference.Namespace, r.namespace), Name: reference.Name}
}

func (r *Reader) fetch(ctx context.Context, key client.ObjectKey) (pullSecret, error) {
	if len(validation.IsDNS1123Subdomain(key.Name))+len(validation.IsDNS1123Label(key.Namespace)) > 0 {
		return pullSecret{}, nil
	}
	var secret corev1.Secret
	if err := r.live.Get(ctx, key, &secret); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return pullSecret{}, fmt.Errorf("read pull secret %s: %w", key, err)
	}
	read := pullSecret{version: secret.ResourceVersion, readAt: r.clock.Now()}
	read.entries, _ = keyring.Read(&secret)
	return read, nil
}
