package work

import (
	"fmt"

	"github.com/opencontainers/go-digest"
)

// An export's Image and Answer are defined here because package imagestate creates the Image and reads the Answer.

// Image is one image of an export Job's order.
type Image struct {
	Reference string `json:"reference"`
	// Digest, if set, is stored under the reference's tag, wherever the tag points in the registry by now.
	Digest string `json:"digest,omitempty"`
	// Running says that Digest is what a node reported for the tag. It may be that of one platform of the
	// image, or of another image with the same content.
	Running bool `json:"running,omitempty"`
	// OtherName is another reference that a running Digest may belong to. It names the Digest's repository.
	OtherName string `json:"otherName,omitempty"`
	// Foreign is a reference by digest, in another repository, that a node reported for the tag. The Job checks whether the tag covers it.
	Foreign string `json:"foreign,omitempty"`
	// Keep says whose existing hold on the tag takes precedence over Digest and over the registry.
	Keep Keep `json:"keep,omitempty"`
	// KeepAfter limits Keep to a hold that was written after this time, in seconds since 1970.
	KeepAfter int64 `json:"keepAfter,omitempty"`
	// WantsIDs asks for the answer's IDs.
	WantsIDs bool `json:"wantsIDs,omitempty"`
	// Credentials match this image and are tried in turn.
	Credentials []Credential `json:"logins,omitempty"`
	// LoginID names the Credentials in a Pause.
	LoginID string `json:"loginID,omitempty"`
}

// Keep chooses among the holds on a tag.
type Keep string

const (
	// KeepOwn is this cluster's newest hold.
	KeepOwn Keep = "own"
	// KeepAny is the hold that the stored tag points to, whoever wrote it.
	KeepAny Keep = "any"
)

// Answer is an export Job's outcome for one image.
type Answer struct {
	// Index is the image's position in the order; a reference would take too much room.
	Index     int      `json:"i"`
	Digest    string   `json:"digest,omitempty"`
	Size      int64    `json:"size,omitempty"`
	Platforms []string `json:"platforms,omitempty"`
	// Missing is nil if the store has all that was wanted.
	Missing *Missing `json:"missing,omitempty"`
	// IDs has the ShortID of each digest that a node may report for the stored image.
	IDs []string `json:"ids,omitempty"`
	// Public says that anyone could pull the image.
	Public bool `json:"public,omitempty"`
	// Fault is why the export failed. If Digest is set too, the image is stored: either its attachments failed, or
	// its source failed and the store already had it.
	Fault *Fault `json:"fault,omitempty"`
	// Checked is the digest of the order's Foreign image, if the Job could compare that with the tag.
	Checked string `json:"checked,omitempty"`
	// Distinct says that the checked digest needs a ClusterImage of its own.
	Distinct bool `json:"distinct,omitempty"`
	// Absent says that the store does not hold an image that failed, or not whole.
	Absent bool `json:"absent,omitempty"`
}

// Missing is what an image's index lists and its registry lacks.
type Missing struct {
	Platforms    []string `json:"platforms,omitempty"`
	Attestations int32    `json:"attestations,omitempty"`
	// Others counts the manifests that are neither attestations nor in Platforms.
	Others int32 `json:"others,omitempty"`
}

// ShortID abbreviates a valid digest to 12 hex digits, which tell builds apart and fit into a report.
func ShortID(d digest.Digest) string { return fmt.Sprintf("%.12s", d.Encoded()) }
