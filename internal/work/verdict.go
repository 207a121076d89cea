package work

import "strings"

// MaxVerifyImages is how many images an order may have if it is answered with Findings. Their verdicts
// leave most of a report to the messages.
const MaxVerifyImages = 256

// Findings is the result of the kinds of Job that give a verdict on each image.
type Findings struct {
	Verification Verification `json:"verification,omitzero"`
	// Faults explain the images that did not pass, as far as there is room.
	Faults []ImageFault `json:"answers,omitempty"`
}

// Verification has what is never left out of Findings.
type Verification struct {
	// Verdicts has a Verdict for each image, in the same sequence as the order.
	Verdicts    string `json:"verdicts"`
	HashedBytes int64  `json:"hashedBytes,omitempty"`
}

// ImageFault is the fault of the image at an index of the order.
type ImageFault struct {
	Index int    `json:"i"`
	Fault *Fault `json:"fault,omitempty"`
}

// Verdict is what was found of one image.
type Verdict byte

// The verdicts on a stored image.
const (
	Sound   Verdict = 's'
	Damaged Verdict = 'd'
	// Unreadable says that a store which otherwise works would not show all of the image.
	Unreadable Verdict = 'u'
	NotReached Verdict = '-'
)

// The verdicts on an image's source. NotReached also stands for a rate limit.
const (
	SourceHas     Verdict = 'h'
	SourceLacks   Verdict = 'l'
	SourceRefuses Verdict = 'r'
	// SourceLacksTag says that the source has the digest, but that the tag has been deleted.
	SourceLacksTag Verdict = 't'
	// SourceSilent says that the source gave no conclusive answer.
	SourceSilent Verdict = 'q'
)

// NewFindings starts each of a number of images as NotReached.
func NewFindings(images int) *Findings {
	return &Findings{Verification: Verification{Verdicts: strings.Repeat(string(NotReached), images)}}
}

// Set records the verdict on the image at an index of the order. The fault may be nil.
func (f *Findings) Set(index int, verdict Verdict, fault *Fault) {
	verdicts := f.Verification.Verdicts
	f.Verification.Verdicts = verdicts[:index] + string(verdict) + verdicts[index+1:]
	if fault != nil {
		f.Faults = append(f.Faults, ImageFault{Index: index, Fault: fault})
	}
}

// VerdictOn returns the verdict on the image at an index of the order.
func (f *Findings) VerdictOn(index int) Verdict {
	if index >= len(f.Verification.Verdicts) {
		return NotReached
	}
	return Verdict(f.Verification.Verdicts[index])
}

// FaultOn returns the fault of the image at an index of the order, or nil.
func (f *Findings) FaultOn(index int) *Fault {
	for _, each := range f.Faults {
		if each.Index == index {
			return each.Fault
		}
	}
	return nil
}

// Shrink implements Shrinker.
func (f *Findings) Shrink() bool {
	if len(f.Faults) == 0 {
		return false
	}
	f.Faults = f.Faults[:len(f.Faults)-1]
	return true
}
