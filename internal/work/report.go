package work

import (
	"encoding/json"
	"fmt"
	"strings"
)

const (
	// maxReportBytes is what the kubelet leaves of a termination message in a pod of four containers.
	maxReportBytes = 3072

	maxMessageBytes = 400
)

// Report is a Job's answer.
type Report struct {
	Version int    `json:"version"`
	StoreID string `json:"storeID,omitempty"`
	// Fault says that the store itself failed, and not any one image.
	Fault *Fault `json:"fault,omitempty"`
	// Failure says that a Job which succeeds or fails as a whole has failed, though the store works.
	Failure *Fault `json:"failure,omitempty"`
	Pause   *Pause `json:"pause,omitempty"`
	// Result is the struct that this kind of Job defines, or nil. Its fields are encoded beside those above.
	Result any `json:"-"`
}

// Shrinker is a Result that may be too long for a termination message.
type Shrinker interface {
	// Shrink leaves out what matters least, and returns false if nothing more can go.
	Shrink() bool
}

// Fault is a failure as it is published in a condition. It holds no credential.
type Fault struct {
	// Reason is one CamelCase word.
	Reason string `json:"reason"`
	// Message names the cause and, where there is one, the fix.
	Message string `json:"message"`
	// Final says that trying again with the same settings is of no use.
	Final bool `json:"final,omitempty"`
}

// The reasons that the manager acts on.
const (
	// StoreChanged is the fault that Order.StoreID describes.
	StoreChanged = "StoreChanged"
	// AttachmentFailed says that the image is stored, but maybe not all of its signatures.
	AttachmentFailed = "AttachmentFailed"
	// NotFound says that the registry does not have the image.
	NotFound = "NotFound"
	// NodeLocal says that the image's registry exists only on a node.
	NodeLocal = "NodeLocal"
	// NotOnNode says that a node does not have the image's manifest.
	NotOnNode = "NotOnNode"
	// LayersDiscarded says that a node has the manifest, but that neither it nor the store has all the layers.
	LayersDiscarded = "LayersDiscarded"
)

// Encode shrinks the result until the report fits into a termination message.
func (r Report) Encode() ([]byte, error) {
	r.Version = Version
	shrinker, shrinks := r.Result.(Shrinker)
	for {
		data, err := encodeTogether(r, r.Result)
		if err != nil || len(data) <= maxReportBytes || !shrinks || !shrinker.Shrink() {
			return data, err
		}
	}
}

// MarshalJSON shortens a long message. An error chain ends in its cause, so the middle is what can go.
func (f Fault) MarshalJSON() ([]byte, error) {
	if len(f.Message) > maxMessageBytes {
		const half = maxMessageBytes / 2
		f.Message = strings.ToValidUTF8(f.Message[:half]+" … "+f.Message[len(f.Message)-half:], "")
	}
	type plain Fault
	return json.Marshal(plain(f))
}

// DecodeReport reads what Encode wrote, but for the result.
func DecodeReport(data []byte) (Report, error) {
	var report Report
	if err := json.Unmarshal(data, &report); err != nil {
		return Report{}, fmt.Errorf("read the report: %w", err)
	}
	return report, checkVersion(report.Version)
}
