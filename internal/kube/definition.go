package kube

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

// CRDDeleting reports whether the CRD of a resource, such as "imagestores", is being deleted or is gone. Its
// objects are then deleted too, which must not be taken as a request to delete their data.
func CRDDeleting(ctx context.Context, live client.Reader, plural string) (bool, error) {
	definition := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"}}
	err := live.Get(ctx, client.ObjectKey{Name: plural + "." + v1alpha1.GroupVersion.Group}, definition)
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	return definition.DeletionTimestamp != nil, err
}
