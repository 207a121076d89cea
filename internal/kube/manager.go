// Package kube holds the Kubernetes helpers that the webhook, the exporter and certs share.
package kube

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

// Name is the name of the webhook configurations and of the webhook's Service. Names are fixed,
// because a cluster has one imagevault.
const Name = "imagevault"

// AnnotationStore has the name of the ImageStore that a pod works on.
const AnnotationStore = "imagevault.dev/store"

// AnnotationSettings has a hash of the settings that an object was made from. On a pod of `serve`, it is the store's
// status.probedSettings.
const AnnotationSettings = "imagevault.dev/settings"

// The Secret with the key that signs tickets, which the manager creates and `serve` mounts.
const (
	RescueKeySecret = Name + "-rescue"
	RescueKeyField  = "key"
)

// JobLabels mark the Jobs that the manager runs, and their pods.
func JobLabels() map[string]string {
	return map[string]string{"app.kubernetes.io/name": Name, "app.kubernetes.io/component": "job"}
}

// NewScheme knows every kind that imagevault reads or writes.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(v1alpha1.AddToScheme(scheme))
	return scheme
}

// CacheOptions limit the manager's cache to what the chart lets it watch.
func CacheOptions(namespace string) cache.Options {
	own := map[string]cache.Config{namespace: {}}
	jobs := cache.ByObject{Namespaces: own, Label: labels.SelectorFromSet(JobLabels())}
	ours := cache.ByObject{Field: fields.OneTermEqualSelector("metadata.name", Name)}
	return cache.Options{
		DefaultTransform: cache.TransformStripManagedFields(),
		NewInformer:      newPagingInformer,
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Secret{}:                {Namespaces: own, Field: fields.OneTermNotEqualSelector("type", "helm.sh/release.v1")},
			&corev1.PersistentVolumeClaim{}: {Namespaces: own},
			&corev1.Service{}:               {Namespaces: own},
			&corev1.Pod{}:                   jobs,
			&batchv1.Job{}:                  jobs,

			&admissionv1.ValidatingWebhookConfiguration{}: ours,
			&admissionv1.MutatingWebhookConfiguration{}:   ours,
		},
	}
}
