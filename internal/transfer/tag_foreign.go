package transfer

import (
	"context"
	"slices"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
)

// IsDistinct reports whether an image that a node runs under a tag, but reports by a digest of another
// repository, needs an export of its own. It does unless the stored tag has it or a twin, this holder
// has it under the node's name, or neither the store nor the tag's repository has it.
func (e *Exporter) IsDistinct(ctx context.Context, tag, reported imageref.Ref, logins []source.Login) (bool, error) {
	stored, err := storedGraph(ctx, e.Store, tag)
	if err != nil || stored != nil && stored.Has(reported.Digest) {
		return false, err
	}
	holds, err := e.Store.HoldsBeside(ctx, reported)
	if err != nil && !store.Lacks(err) {
		return false, err
	}
	ran, err := storedGraph(ctx, e.Store, reported)
	held := func(hold store.Hold) bool { return hold.Holder == e.Holder && hold.Digest == reported.Digest }
	if err != nil || ran != nil && slices.ContainsFunc(holds, held) {
		return false, err
	}
	if ran == nil {
		// The logins are for the tag's repository, so the image is looked for there, as a copy.
		ran, err = e.loadUpstream(ctx, tag.At(reported.Digest), logins)
	}
	return ran != nil && !areTwins(stored, ran), err
}
