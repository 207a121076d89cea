package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Platform is os/architecture[/variant], as in linux/amd64 or linux/arm/v7. Without a variant it selects all
// variants; with one, that variant and older ones. Aliases such as x86_64 for amd64 are not recognised.
// +kubebuilder:validation:Pattern=`^[a-z0-9]{1,20}(/[a-z0-9_.]{1,20}){1,2}$`
type Platform string

// Registry says how Jobs reach one registry.
type Registry struct {
	// The registry's host, with its port if it has one, as written in full image names: docker.io, or
	// registry.internal:5000.
	// +kubebuilder:validation:MaxLength=300
	// +kubebuilder:validation:Pattern=`^([A-Za-z0-9._-]+|\[[0-9a-fA-F:]+\])(:[0-9]+)?$`
	Host string `json:"host"`
	// If true, Jobs may connect to this host over HTTP, without TLS.
	// +optional
	PlainHTTP bool `json:"plainHTTP,omitempty"`
	// Registries to try, in order, before this host, each written as http(s)://host[:port][/prefix]. Their
	// credentials come only from the store's spec.imagePullSecrets. Images are stored under their original names.
	// +kubebuilder:validation:MaxItems=4
	// +kubebuilder:validation:items:MaxLength=500
	// +kubebuilder:validation:items:Pattern=`^https?://([A-Za-z0-9._-]+|\[[0-9a-fA-F:]+\])(:[0-9]+)?(/[a-z0-9][a-z0-9._-]*)*/?$`
	// +optional
	Mirrors []string `json:"mirrors,omitempty"`
}

// PausedRegistry is a registry that is not asked with some credentials for now, because of its rate limit or pull quota.
type PausedRegistry struct {
	// The registry's host, as written in full image names, such as docker.io.
	Host string `json:"host"`
	// Which of the registry's images are paused. "anonymous": those that no pull secret matches. Any other value
	// stands for the credentials that match an image, and is made from the names and versions of their Secrets, not from
	// their content. Absent: all of them.
	// +optional
	Login string `json:"login,omitempty"`
	// When their exports resume.
	Until metav1.Time `json:"until"`
}
