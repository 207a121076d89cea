package work

// MaxVerifyImages is how many images an order to verify may have. Their verdicts leave most of a report
// to the messages.
const MaxVerifyImages = 256

// Verification answers CheckPresence, CheckContent, CheckSource and WriteSnapshot. The report's Answers
// add the Fault of images that did not pass, as far as there is room.
type Verification struct {
	// Verdicts has a Verdict for each image, in the order's order.
	Verdicts    string `json:"verdicts"`
	HashedBytes int64  `json:"hashedBytes,omitempty"`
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
	// SourceSilent says that no answer came that tells either way.
	SourceSilent Verdict = 'q'
)

// VerdictOn returns the verdict on the image at an index of the order. The report may be nil.
func (r *Report) VerdictOn(index int) Verdict {
	if r == nil || r.Verification == nil || index >= len(r.Verification.Verdicts) {
		return NotReached
	}
	return Verdict(r.Verification.Verdicts[index])
}
