package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/waiting"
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

// maxCRDPoll is the longest pause between two looks for a CRD.
const maxCRDPoll = 30 * time.Second

// AwaitCRD waits until a kind, such as "ImageRequest", can be listed, since `helm upgrade` installs no new CRD. It returns
// false if the context ends first.
func AwaitCRD(ctx context.Context, mgr ctrl.Manager, kind string) bool {
	const first = time.Second
	for pause := first; ; pause = min(2*pause, maxCRDPoll) {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(kind + "List"))
		err := mgr.GetAPIReader().List(ctx, list, client.Limit(1))
		if err == nil {
			return true
		}
		if pause == first && ctx.Err() == nil {
			mgr.GetLogger().Info("A kind is out of use until it can be listed; apply the chart's CRDs", "kind", kind, "reason", err.Error())
		}
		if waiting.Sleep(ctx, pause) != nil {
			return false
		}
	}
}
