package store

import (
	"context"
	"errors"
	"slices"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
)

// Reasons for which a store fails although its back end works.
const (
	NotAStore       fault.Reason = "NotAStore"
	ForeignRegistry fault.Reason = "ForeignRegistry"
	NewerFormat     fault.Reason = "NewerFormat"
	Damaged         fault.Reason = "StoreDamaged"
	IdentityLost    fault.Reason = "StoreRecordLost"
)

// ErrNotFound means that the store works but does not have what was asked for.
var ErrNotFound = backend.ErrNotFound

// Cause returns the store's failure in an error's chain, or nil if something else failed.
func Cause(err error) error { return backend.Cause(err) }

// Lacks reports whether an error means that content is missing or damaged, as opposed to unreachable.
// Exporting the image again repairs that.
func Lacks(err error) bool {
	return errors.Is(err, ErrNotFound) || fault.ReasonOf(err) == Damaged
}

// ReadRecords calls read for each key, and skips the records that were deleted since they were listed.
// If some are damaged, it returns the others together with an error of the reason Damaged.
func ReadRecords[T any](ctx context.Context, keys []string, read func(context.Context, string) (T, error)) ([]T, error) {
	records := make([]T, len(keys))
	skipped := make([]error, len(keys))
	err := objects.Parallel(ctx, len(keys), func(ctx context.Context, i int) (err error) {
		if records[i], err = read(ctx, keys[i]); Lacks(err) {
			skipped[i] = err
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var valid []T
	for i, record := range records {
		if skipped[i] == nil {
			valid = append(valid, record)
		}
	}
	return valid, errors.Join(slices.DeleteFunc(skipped, func(err error) bool { return errors.Is(err, ErrNotFound) })...)
}
