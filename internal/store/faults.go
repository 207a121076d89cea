package store

import (
	"errors"

	"github.com/imagevault/imagevault/internal/fault"
)

// Reasons for which a store fails.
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
	NotAStore         fault.Reason = "NotAStore"
	ForeignRegistry   fault.Reason = "ForeignRegistry"
	NewerFormat       fault.Reason = "NewerFormat"
	Damaged           fault.Reason = "StoreDamaged"
	IdentityLost      fault.Reason = "StoreRecordLost"
	HoldsLost         fault.Reason = "HoldsLost"
	LeaseLapsed       fault.Reason = "LeaseLapsed"
	Busy              fault.Reason = "StoreBusy"
	UnexpectedFailure fault.Reason = "StoreFailed"
)

// ErrNotFound says that the store works but lacks what was asked for.
var ErrNotFound = errors.New("not in the store")

type storeError struct{ error }

func (e storeError) Unwrap() error { return e.error }

func failure(reason fault.Reason, format string, args ...any) error {
	return storeError{reason.Errorf(format, args...)}
}

// Cause returns the store's own failure within an error, or nil if something else failed.
func Cause(err error) error {
	if cause, ok := errors.AsType[storeError](err); ok {
		return cause
	}
	if errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}

// Lacks reports whether an error means that content is missing or damaged, which an export repairs.
func Lacks(err error) bool {
	return errors.Is(err, ErrNotFound) || fault.ReasonOf(err) == Damaged
}
