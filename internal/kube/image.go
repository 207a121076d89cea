package kube

import (
	"cmp"
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
)

// Images creates and updates ClusterImages, which several writers share.
type Images struct {
	Client client.Client
	// Live reads from the API server.
	Live client.Reader
}

// Ensure returns the ClusterImage of a reference in a store, creating it if there is none. A new one is labelled
// as first seen in namespace, unless that is empty.
func (i Images) Ensure(ctx context.Context, store string, ref imageref.Ref, namespace string) (*v1alpha1.ClusterImage, error) {
	image := &v1alpha1.ClusterImage{
		ObjectMeta: metav1.ObjectMeta{Name: ImageName(store, ref)},
		Spec:       v1alpha1.ClusterImageSpec{Image: ref.String(), Store: store},
	}
	if namespace != "" {
		image.Labels = map[string]string{v1alpha1.LabelFirstSeenIn: namespace}
	}
	err := i.Client.Create(ctx, image)
	if apierrors.IsAlreadyExists(err) { // another writer was first, or the caller's cache is behind
		key := client.ObjectKeyFromObject(image)
		image = &v1alpha1.ClusterImage{}
		err = i.Live.Get(ctx, key, image)
	}
	return image, err
}

// Update applies change to a copy of known, which may be stale, and writes the status. After a conflict it reads
// the image from the API server and calls change again. It returns the image from before and after the write.
func (i Images) Update(ctx context.Context, known *v1alpha1.ClusterImage, change func(*v1alpha1.ClusterImage) error) (before, after *v1alpha1.ClusterImage, err error) {
	before = known
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		after = before.DeepCopy()
		if err := change(after); err != nil {
			return err
		}
		err := PatchStatus(ctx, i.Client, before, after)
		if apierrors.IsConflict(err) {
			before = &v1alpha1.ClusterImage{}
			return cmp.Or(i.Live.Get(ctx, client.ObjectKeyFromObject(known), before), err)
		}
		return err
	})
	return before, after, err
}
