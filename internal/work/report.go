package work

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

const (
	// maxReportBytes is what the kubelet leaves of a termination message in a pod of four containers.
	maxReportBytes = 3072

	maxMessageBytes = 400
	maxPlatforms    = 32
)

// Report is a Job's answer.
type Report struct {
	Version int    `json:"version"`
	StoreID string `json:"storeID,omitempty"`
	// Fault says that the store itself failed. It is no image's fault.
	Fault *Fault `json:"fault,omitempty"`
	// Failure says that a task with no answers of its own failed, though the store works.
	Failure    *Fault `json:"failure,omitempty"`
	FreedBytes int64  `json:"freedBytes,omitempty"`
	Pause      *Pause `json:"pause,omitempty"`
	// MovedBytes were downloaded by an export, and SavedBytes did not have to be.
	MovedBytes int64 `json:"movedBytes,omitempty"`
	SavedBytes int64 `json:"savedBytes,omitempty"`

	Verification *Verification `json:"verification,omitempty"`
	// Answers are in any order. An image that has none stays pending.
	Answers []Answer `json:"answers,omitempty"`
}

// Answer is the outcome for one image of the order.
type Answer struct {
	// Index is the image's position in the order; a reference would take too much room.
	Index     int      `json:"i"`
	Digest    string   `json:"digest,omitempty"`
	Size      int64    `json:"size,omitempty"`
	Platforms []string `json:"platforms,omitempty"`
	// Public says that anyone could pull the image.
	Public bool `json:"public,omitempty"`
	// Fault beside a Digest is AttachmentFailed, or else says that the source failed and the store had the image.
	Fault *Fault `json:"fault,omitempty"`
	// Checked is the digest of the order's Foreign image, if the Job could compare that with the tag.
	Checked string `json:"checked,omitempty"`
	// Distinct says that the checked digest needs a ClusterImage of its own.
	Distinct bool `json:"distinct,omitempty"`
	// Absent says that the store does not hold an image that failed, or not whole.
	Absent bool `json:"absent,omitempty"`
}

// Fault is a failure as it is published in a condition. It holds no credential.
type Fault struct {
	// Reason is one CamelCase word.
	Reason string `json:"reason"`
	// Message names the cause and, where there is one, the cure.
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
)

// Encode fits the report into maxReportBytes by shortening messages and leaving out the last answers.
func (r Report) Encode() ([]byte, error) {
	r.Version = Version
	r.Fault, r.Failure = r.Fault.shortened(), r.Failure.shortened()
	r.Answers = slices.Clone(r.Answers)
	for i := range r.Answers {
		answer := &r.Answers[i]
		answer.Fault = answer.Fault.shortened()
		answer.Platforms = answer.Platforms[:min(len(answer.Platforms), maxPlatforms)]
	}
	for {
		data, err := json.Marshal(r)
		if err != nil || len(data) <= maxReportBytes || len(r.Answers) == 0 {
			return data, err
		}
		if len(r.Answers) == 1 && r.Answers[0].Platforms != nil {
			r.Answers[0].Platforms = nil // one answer must always fit, or its image would never finish
		} else {
			r.Answers = r.Answers[:len(r.Answers)-1]
		}
	}
}

func (f *Fault) shortened() *Fault {
	if f == nil || len(f.Message) <= maxMessageBytes {
		return f
	}
	// An error chain ends in its cause, so the middle is what can go.
	const half = maxMessageBytes / 2
	message := f.Message[:half] + " … " + f.Message[len(f.Message)-half:]
	return &Fault{Reason: f.Reason, Message: strings.ToValidUTF8(message, ""), Final: f.Final}
}

// DecodeReport reads what Encode wrote.
func DecodeReport(data []byte) (Report, error) {
	var report Report
	if err := json.Unmarshal(data, &report); err != nil {
		return Report{}, fmt.Errorf("read the report: %w", err)
	}
	return report, checkVersion(report.Version)
}
