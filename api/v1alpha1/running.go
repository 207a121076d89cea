package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Running is what the newest pod with a tag runs, once that has differed from what the store has.
type Running struct {
	Digest string `json:"digest"`
	// ReportedAs is set if the node knows the image by another tag or repository. The digest may then
	// belong to that name, so it moves the tag only if the registry confirms it.
	// +optional
	ReportedAs string `json:"reportedAs,omitempty"`
	// Since is when that pod was created.
	Since metav1.Time `json:"since"`
	// Tried says that a Job has been given this digest.
	// +optional
	Tried bool `json:"tried,omitempty"`
}

// ForeignDigest is a digest that a node runs under a tag, but reports under another repository.
type ForeignDigest struct {
	Digest string `json:"digest"`
	// ReportedAs is the node's name for the image.
	ReportedAs string `json:"reportedAs"`
	// Verdict is empty until a Job has compared the digest with the stored tag.
	// +optional
	Verdict DigestVerdict `json:"verdict,omitempty"`
}

// DigestVerdict says whether a ForeignDigest needs a backup of its own.
// +kubebuilder:validation:Enum=Covered;Distinct
type DigestVerdict string

const (
	// DigestCovered means that the stored tag stands for the digest.
	DigestCovered DigestVerdict = "Covered"
	// DigestDistinct means that the digest is another image, which gets its own ClusterImage.
	DigestDistinct DigestVerdict = "Distinct"
)

// Move is why the stored tag is being moved.
// +kubebuilder:validation:Enum=Requested;Running
type Move string

const (
	// MoveRequested follows the registry's tag.
	MoveRequested Move = "Requested"
	// MoveRunning follows the newest pod.
	MoveRunning Move = "Running"
)

// Outrun reports whether a pod runs another digest than the stored tag has, and no Job has been given it.
func (i *ClusterImage) Outrun() bool {
	running := i.Status.Running
	return running != nil && !running.Tried && running.Digest != i.Status.Digest
}
