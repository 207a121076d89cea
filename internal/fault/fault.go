// Package fault gives errors a reason that a program can act on and a message that may be published.
package fault

import (
	"errors"
	"fmt"
)

// Reason is one CamelCase word, fit for a Kubernetes condition.
type Reason string

// Unknown is the reason of an error that was given none.
const Unknown Reason = "Failed"

type reasonError struct {
	error
	reason Reason
}

func (r reasonError) Unwrap() error { return r.error }

// Errorf is fmt.Errorf with a reason. The message should give the cause and, where there is one, the fix.
func (r Reason) Errorf(format string, args ...any) error {
	return reasonError{fmt.Errorf(format, args...), r}
}

// ReasonOf returns the outermost reason in the error's chain.
func ReasonOf(err error) Reason {
	if found, ok := errors.AsType[reasonError](err); ok {
		return found.reason
	}
	return Unknown
}
