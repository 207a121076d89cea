package scan

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/keyring"
	"github.com/imagevault/imagevault/internal/workload"
)

// maxSecretCredentials bounds the credentials from pull secrets that are tried for one image.
const maxSecretCredentials = 8

// credentialFinder reads each Secret and service account once, and only when an image needs it.
type credentialFinder struct {
	cluster  client.Reader
	own      func(context.Context, imageref.Ref) []distribution.Credential
	secrets  once[client.ObjectKey, []keyring.Entry]
	accounts once[client.ObjectKey, []string]
}

// lookUp returns an image's credentials, and the first Secret or service account that may have one and cannot be read.
func (f *credentialFinder) lookUp(ctx context.Context, u *use) (credentials []distribution.Credential, unreadable string) {
	note := func(kind string, key client.ObjectKey, err error) {
		if client.IgnoreNotFound(err) != nil && unreadable == "" {
			unreadable = kind + " " + key.String()
		}
	}
	secrets := u.secrets.Clone()
	for _, key := range sorted(u.accounts) {
		names, err := f.accounts.get(key, func() ([]string, error) {
			account := &corev1.ServiceAccount{}
			err := f.cluster.Get(ctx, key, account)
			return workload.PullSecrets(account.ImagePullSecrets), err
		})
		for _, name := range names {
			secrets.Insert(client.ObjectKey{Namespace: key.Namespace, Name: name})
		}
		if len(u.pods) == 0 { // a pod has its account's pull secrets in its own spec
			note("ServiceAccount", key, err)
		}
	}
	for _, key := range sorted(secrets) {
		entries, err := f.secrets.get(key, func() ([]keyring.Entry, error) {
			secret := &corev1.Secret{}
			if err := f.cluster.Get(ctx, key, secret); err != nil {
				return nil, err
			}
			entries, _ := keyring.Read(secret) // the kubelet has no use for a malformed one either
			return entries, nil
		})
		note("Secret", key, err)
		for _, entry := range keyring.Lookup(entries, u.ref) {
			credential := distribution.Credential{Username: entry.Username, Password: entry.Password}
			if len(credentials) < maxSecretCredentials && !slices.Contains(credentials, credential) {
				credentials = append(credentials, credential)
			}
		}
	}
	return append(credentials, f.own(ctx, u.ref)...), unreadable
}

func sorted(keys sets.Set[client.ObjectKey]) []client.ObjectKey {
	return slices.SortedFunc(maps.Keys(keys), func(a, b client.ObjectKey) int { return strings.Compare(a.String(), b.String()) })
}

// once remembers a result for each key. Callers that ask at the same time share one load.
type once[K comparable, V any] struct{ loads sync.Map }

func (o *once[K, V]) get(key K, load func() (V, error)) (V, error) {
	first, _ := o.loads.LoadOrStore(key, sync.OnceValues(load))
	return first.(func() (V, error))()
}
