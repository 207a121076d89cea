package rescue

import (
	"context"
	"crypto/rand"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/ticket"
)

// signingKey returns the key that signs tickets, and creates it if there is none.
func signingKey(ctx context.Context, c client.Client, live client.Reader, namespace string) (ticket.Key, error) {
	secret := &corev1.Secret{}
	name := client.ObjectKey{Namespace: namespace, Name: kube.RescueKeySecret}
	if err := c.Get(ctx, name, secret); !apierrors.IsNotFound(err) {
		if err == nil && len(secret.Data[kube.RescueKeyField]) < ticket.MinKeyBytes {
			err = fmt.Errorf("the key in Secret %s is too short; delete it to get a new one", name)
		}
		return secret.Data[kube.RescueKeyField], err
	}
	secret = &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: kube.RescueKeySecret},
		Data:       map[string][]byte{kube.RescueKeyField: []byte(rand.Text() + rand.Text())},
	}
	err := createOwned(ctx, c, secret)
	if apierrors.IsAlreadyExists(err) {
		err = live.Get(ctx, name, secret)
	}
	return secret.Data[kube.RescueKeyField], err
}

// createOwned creates an object that the webhook's Service owns, so that an uninstall deletes it.
func createOwned(ctx context.Context, c client.Client, object client.Object) error {
	service := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}}
	if err := c.Get(ctx, client.ObjectKey{Namespace: object.GetNamespace(), Name: kube.Name}, service); err != nil {
		return err
	}
	object.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: service.Name, UID: service.UID}})
	return c.Create(ctx, object)
}
