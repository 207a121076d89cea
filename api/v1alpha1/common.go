package v1alpha1

const (
	// ConditionReady is set on every kind. When it is not true, its message gives the cause and the fix.
	ConditionReady = "Ready"

	// AnnotationRequestedAt requests another export of a ClusterImage, or another probe of an ImageStore, each
	// time its value changes.
	AnnotationRequestedAt = "imagevault.dev/requested-at"

	// LabelFirstSeenIn names the namespace whose pod caused a ClusterImage to be created.
	LabelFirstSeenIn = "imagevault.dev/first-seen-in"
)

// Phase is how far an export has come.
// +kubebuilder:validation:Enum=Pending;Exporting;Exported;Failed
type Phase string

// The phases.
const (
	PhasePending   Phase = "Pending"
	PhaseExporting Phase = "Exporting"
	PhaseExported  Phase = "Exported"
	PhaseFailed    Phase = "Failed"
)

// SecretReference names a Secret.
type SecretReference struct {
	// The namespace of the Secret. Empty means the namespace that imagevault is installed in.
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// The name of the Secret, which must be of type kubernetes.io/dockerconfigjson or kubernetes.io/dockercfg.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
}

// Glob is a pattern for image names, such as "docker.io/library/nginx*", "ghcr.io/acme/*" or "*:latest". It starts
// with a registry host or with "*", and is matched against the full name (nginx is
// docker.io/library/nginx:latest), with and without the tag and digest. "*" stands for any text and "?" for one
// character; in a host they do not match "/".
// +kubebuilder:validation:MaxLength=512
// +kubebuilder:validation:XValidation:rule=`self.matches('^(\\[[0-9a-fA-F:*]+\\])?[A-Za-z0-9._:/@*?-]+$')`,message="a glob may hold only the characters of an image name, * and ?"
// +kubebuilder:validation:XValidation:rule="self.startsWith('*') || (self.matches('^(localhost|[^/]*[.:*?A-Z][^/]*)/') && !self.startsWith('index.docker.io/'))",message="a glob starts with a host, as in docker.io/library/nginx*, or with *"
type Glob string
