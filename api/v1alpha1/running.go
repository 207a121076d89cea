package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Running is the digest that a stored tag follows: normally the one that the newest pod runs under the tag.
type Running struct {
	// The digest that the node reports in the imageID of the newest pod with this tag. After a requested export,
	// the digest that was stored before the request.
	Digest string `json:"digest"`
	// The node's name for the image, if that is not this tag. The digest may then belong to that other name, so a
	// Job checks it against the store and the registry before the stored tag follows it.
	// +optional
	ReportedAs string `json:"reportedAs,omitempty"`
	// When the pod that runs this digest was created, or when the requested export began. Older pods do not move
	// the stored tag.
	Since metav1.Time `json:"since"`
	// Working state of the imagevault manager; do not rely on it. True once the digest has been passed to an
	// export Job or needs none, so that it starts only one export.
	// +optional
	Tried bool `json:"tried,omitempty"`
}

// ForeignDigest is a digest that a pod runs under a tag, but that its node reports as belonging to another
// repository.
type ForeignDigest struct {
	// The digest that the node reports in the pod's imageID.
	Digest string `json:"digest"`
	// The node's name for the image: the other repository, followed by @ and the digest.
	ReportedAs string `json:"reportedAs"`
	// The result of comparing the digest with the stored tag; empty until a Job has done so. Covered: the digest
	// gets no further backup, because the store has the same content under this tag or under reportedAs, or
	// because neither the store nor the tag's repository has the digest. Distinct: it is a different image, and
	// gets its own ClusterImage.
	// +optional
	Verdict DigestVerdict `json:"verdict,omitempty"`
	// The digest that the tag had in the store when the verdict was Covered. It counts as used while this digest
	// runs, even after the tag has moved.
	// +optional
	CoveredBy string `json:"coveredBy,omitempty"`
}

// DigestVerdict says whether a ForeignDigest needs a backup of its own.
// +kubebuilder:validation:Enum=Covered;Distinct
type DigestVerdict string

const (
	// DigestCovered means that the stored tag counts as the digest's backup.
	DigestCovered DigestVerdict = "Covered"
	// DigestDistinct means that the digest is another image, which gets its own ClusterImage.
	DigestDistinct DigestVerdict = "Distinct"
)

// Move is why an export may point a stored tag at another digest.
// +kubebuilder:validation:Enum=Requested;Running
type Move string

const (
	// MoveRequested points the tag at the digest that the registry has for it now.
	MoveRequested Move = "Requested"
	// MoveRunning points the tag at the digest that the newest pod runs.
	MoveRunning Move = "Running"
)

// Outrun reports whether the newest pod runs a digest that differs from the stored one and that has not been
// passed to a Job yet.
func (i *ClusterImage) Outrun() bool {
	running := i.Status.Running
	return running != nil && !running.Tried && running.Digest != i.Status.Digest
}
