package selection

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
)

// Forgotten returns the holds to release when a user forgets images. It fails unless every argument names
// a hold of the holder, so that a typo releases nothing.
func Forgotten(ctx context.Context, s *store.Store, holder string, args []string) (holds []store.Hold, err error) {
	var misses []error
	sel := newSelector(ctx, s)
	for _, arg := range args {
		chosen, err := sel.choose(ctx, []string{arg})
		if err != nil {
			return nil, err
		}
		own, miss := ownHolds(holder, arg, chosen)
		holds = append(holds, own...)
		misses = append(misses, miss)
	}
	if err := errors.Join(misses...); err != nil {
		return nil, fmt.Errorf("nothing was released: %w", err)
	}
	return distinctHolds(holds), nil
}

// ownHolds narrows the selection of one argument to the holder's holds, or explains why there are none.
func ownHolds(holder, arg string, chosen Selection) ([]store.Hold, error) {
	if len(chosen.Misses) > 0 {
		return nil, errors.Join(chosen.Misses[0], chosen.Damage)
	} else if len(chosen.Parents) > 0 {
		return nil, fmt.Errorf("%s is only a part of %s: forget that", arg, chosen.Parents[0].Reference)
	}
	named := slices.Clone(chosen.Holds)
	// Stored goes by the digest in TAG@DIGEST alone, but the holds of other tags must not be released.
	if ref, err := imageref.Parse(arg); err == nil && ref.Tag != "" {
		if named = slices.DeleteFunc(named, func(hold store.Hold) bool { return hold.Reference.Tag != ref.Tag }); len(named) == 0 {
			return nil, fmt.Errorf("%s is not held under that tag but as %s: forget that", arg, chosen.Holds[0].Reference)
		}
	}
	another := named[0].Holder
	if named = heldBy(holder, named); len(named) == 0 {
		return nil, fmt.Errorf("%s is not held by %q but by %q: name the holder with --holder", arg, holder, another)
	}
	return named, nil
}

// Expired returns the holds to release when a cluster no longer needs a reference: the holder's holds on
// it. For a digest, it adds the holder's tags that once pointed to it and have since moved.
//
// Unlike Forgotten, it accepts a reference that has no hold, so that a Job can be repeated. It skips
// damaged holds, which the next prune reports.
func Expired(ctx context.Context, index *store.HoldIndex, holder string, ref imageref.Ref) (expired []store.Hold, _ error) {
	holds, err := index.HeldBy(ctx, ref, holder)
	if err != nil {
		return nil, err
	}
	for _, hold := range holds {
		goes := hold.Reference == ref
		if !goes {
			if goes, err = index.IsSuperseded(ctx, hold); err != nil {
				return nil, err
			}
		}
		if goes {
			expired = append(expired, hold)
		}
	}
	return expired, nil
}

// heldBy filters holds in place.
func heldBy(holder string, holds []store.Hold) []store.Hold {
	return slices.DeleteFunc(holds, func(hold store.Hold) bool { return hold.Holder != holder })
}
