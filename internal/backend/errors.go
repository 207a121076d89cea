package backend

import (
	"errors"

	"github.com/imagevault/imagevault/internal/fault"
)

// Reasons for which a back end fails. They appear in an ImageStore's conditions.
const (
	InvalidSettings   fault.Reason = "InvalidStoreSettings"
	InvalidAccessKey  fault.Reason = "InvalidAccessKey"
	InvalidSecretKey  fault.Reason = "InvalidSecretKey"
	IdentityFailed    fault.Reason = "StoreIdentityFailed"
	Archived          fault.Reason = "ObjectArchived"
	AccessDenied      fault.Reason = "AccessDenied"
	BucketNotFound    fault.Reason = "BucketNotFound"
	WrongRegion       fault.Reason = "WrongRegion"
	Unreachable       fault.Reason = "StoreUnreachable"
	Untrusted         fault.Reason = "StoreUntrusted"
	NotWritable       fault.Reason = "DirectoryNotWritable"
	Full              fault.Reason = "StoreFull"
	UnusableAnswer    fault.Reason = "StoreAnswerUnusable"
	UnexpectedFailure fault.Reason = "StoreFailed"
)

// ErrNotFound means that the storage works but does not have what was asked for.
var ErrNotFound = errors.New("not in the store")

// ErrChanged ends a stream that broke off and would go on with another version of its object. Reading the
// object again from its start may work.
var ErrChanged = errors.New("the object has changed or has no ETag")

type storageError struct{ error }

func (e storageError) Unwrap() error { return e.error }

// Errorf returns an error with a reason, and marks it as coming from the store so that Cause finds it.
func Errorf(reason fault.Reason, format string, args ...any) error {
	return storageError{reason.Errorf(format, args...)}
}

// Cause returns the store's failure in an error's chain, or nil if something else failed. A transfer
// uses it to tell a failure of the store from one of the registry at its other end.
func Cause(err error) error {
	if cause, ok := errors.AsType[storageError](err); ok {
		return cause
	}
	if errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}
