package request

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/workload"
)

// access is the means to pull an image, as they were when the request came.
type access struct {
	secrets []string
	// hasSecret is true if one of them exists.
	hasSecret bool
	// missing has sentences about what does not exist.
	missing string
}

// accessReader reads each Secret and service account of a namespace once. It asks the API server, because a pipeline may
// have created them a moment ago.
type accessReader struct {
	live      client.Reader
	namespace string
	secrets   map[string]bool
	// accounts has nil for one that does not exist.
	accounts map[string]*[]corev1.LocalObjectReference
}

func newAccessReader(live client.Reader, namespace string) *accessReader {
	return &accessReader{live, namespace, map[string]bool{}, map[string]*[]corev1.LocalObjectReference{}}
}

func (r *accessReader) read(ctx context.Context, uses []v1alpha1.RequestedImage) (found access, _ error) {
	var listed []corev1.LocalObjectReference
	for _, use := range uses {
		account := cmp.Or(use.ServiceAccountName, "default")
		ofAccount, err := r.secretsOf(ctx, account)
		if err != nil {
			return found, err
		}
		for _, name := range use.ImagePullSecrets {
			listed = append(listed, corev1.LocalObjectReference{Name: name})
		}
		if ofAccount != nil {
			listed = append(listed, *ofAccount...)
		} else if account != "default" && len(use.ImagePullSecrets) == 0 {
			found.missing = fmt.Sprintf("Namespace %s has no ServiceAccount %q yet.", r.namespace, account)
		}
	}
	found.secrets = slices.Compact(slices.Sorted(slices.Values(workload.PullSecrets(listed))))
	var absent []string
	for _, name := range found.secrets {
		exists, err := r.hasSecret(ctx, name)
		if err != nil {
			return found, err
		}
		if found.hasSecret = found.hasSecret || exists; !exists {
			absent = append(absent, fmt.Sprintf("%q", name))
		}
	}
	if len(absent) > 0 {
		found.missing = fmt.Sprintf("Namespace %s has no pull secret %.300s yet: create it first, even if the manifests have it.", r.namespace, strings.Join(absent, " or "))
	}
	return found, nil
}

func (r *accessReader) secretsOf(ctx context.Context, account string) (*[]corev1.LocalObjectReference, error) {
	if _, known := r.accounts[account]; !known {
		var whole corev1.ServiceAccount
		exists, err := r.get(ctx, account, &whole)
		if err != nil {
			return nil, err
		}
		if r.accounts[account] = nil; exists {
			r.accounts[account] = new(slices.Clone(whole.ImagePullSecrets[:min(len(whole.ImagePullSecrets), v1alpha1.MaxImagePullSecrets)]))
		}
	}
	return r.accounts[account], nil
}

func (r *accessReader) hasSecret(ctx context.Context, name string) (exists bool, err error) {
	exists, known := r.secrets[name]
	if !known {
		if exists, err = r.get(ctx, name, &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}); err == nil {
			r.secrets[name] = exists
		}
	}
	return exists, err
}

func (r *accessReader) get(ctx context.Context, name string, object client.Object) (exists bool, _ error) {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return false, nil
	}
	err := r.live.Get(ctx, client.ObjectKey{Namespace: r.namespace, Name: name}, object)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return false, nil
	}
	return err == nil, err
}
